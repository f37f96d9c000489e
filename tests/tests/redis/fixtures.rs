//! The fixtures do what the other tests rely on.

use std::net::{SocketAddr, TcpStream};

use testbed::{Child, Parent, Proxy, RedisServer, concurrently, eventually, eventually_blocking};

#[tokio::test]
async fn a_server_dies_with_the_test_that_started_it() {
    if let Some(parent) = Parent::of_rerun() {
        let server = RedisServer::start();
        server.freeze();
        parent.say(server.addr());
        parent.say(server.dir().display());
        parent.hear();
    }
    let mut child = Child::rerun(&[]);
    let addr: SocketAddr = child.hear().await.parse().unwrap();
    let dir = child.hear().await;
    assert!(TcpStream::connect(addr).is_ok());
    child.kill();
    eventually("the server is gone", || TcpStream::connect(addr).is_err()).await;
    std::fs::remove_dir_all(dir).unwrap();
}

#[test]
fn a_server_restarts_empty_on_its_port() {
    let mut server = RedisServer::start_with(&["--requirepass", "secret"]);
    server.run(&["SET", "stock", "1"]);
    assert_eq!(server.calls("SET"), 1);
    server.stop();
    assert!(TcpStream::connect(server.addr()).is_err());
    server.restart();
    assert!(server.keys().is_empty());
}

#[test]
fn the_proxy_loses_holds_and_refuses() {
    let server = RedisServer::start();
    let proxy = Proxy::start(server.addr());
    let connect = || redis::Client::open(proxy.url()).unwrap().get_connection();
    let count = redis::cmd("INCR").arg("count").clone();
    let counted = || server.query::<u32>(&["GET", "count"]);

    let mut link = connect().unwrap();
    proxy.lose_next_reply();
    assert!(count.exec(&mut link).is_err());
    assert_eq!(counted(), 1);

    let mut link = connect().unwrap();
    proxy.hold_replies();
    link.send_packed_command(&count.get_packed_command()).unwrap();
    eventually_blocking("the reply is caught", || proxy.replies_caught() == 2);
    proxy.heal();
    assert_eq!(link.recv_response().unwrap(), redis::Value::Int(2));

    proxy.blackhole_existing();
    link.send_packed_command(&count.get_packed_command()).unwrap();
    assert_eq!(count.query(&mut connect().unwrap()), Ok(3));
    proxy.heal();
    assert_eq!(link.recv_response().unwrap(), redis::Value::Int(4));

    proxy.refuse();
    assert!(count.exec(&mut link).is_err());
    assert!(connect().is_err());
    proxy.heal();
    assert_eq!(count.query(&mut connect().unwrap()), Ok(5));
}

#[test]
fn a_mistyped_case_fails_the_run() {
    async fn the_only_case() {}

    if Parent::of_rerun().is_some() {
        return concurrently![the_only_case];
    }
    for (case, passes) in [("only_case", true), ("olny_case", false)] {
        let mut child = Child::rerun(&[("CASE", case)]);
        eventually_blocking("the child exits", || child.exit_status().is_some());
        assert_eq!(child.exit_status().unwrap().success(), passes, "CASE={case}");
    }
}
