//! What no URL can show: no test can give a name several addresses.

use std::net::{SocketAddr, TcpListener};

use redis::IntoConnectionInfo;
use redis::aio::{MultiplexedConnection, PubSub};
use testbed::{Port, RedisServer, eventually, soon};

use super::direct::{Direct, Session};
use super::info::Info;

async fn open<S: Session>(addresses: &[SocketAddr]) -> S {
    let direct = Direct::new(&("name", 1).into_connection_info().unwrap(), None);
    soon("a socket opens", direct.open_any("name", addresses, &direct.login)).await.unwrap()
}

async fn finds_a_replica(addresses: &[SocketAddr]) -> bool {
    let mut socket: MultiplexedConnection = open(addresses).await;
    Info(redis::cmd("INFO").query_async(&mut socket).await.unwrap()).is_replica()
}

#[tokio::test]
async fn of_several_addresses_the_primary_is_taken() {
    let (primary, closed) = (RedisServer::start(), Port::reserve());
    let replica = primary.start_replica();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses = [replica.addr(), closed.addr(), silent.local_addr().unwrap(), primary.addr()];
    for _ in 0..20 {
        assert!(!finds_a_replica(&addresses).await);
    }
    let mut subscriber: PubSub = open(&addresses).await;
    subscriber.subscribe("inbox").await.unwrap();
    assert_eq!(primary.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]), ["inbox"]);
    assert!(finds_a_replica(&addresses[..3]).await);
}

#[tokio::test]
async fn a_dropped_socket_closes_although_a_reply_is_due() {
    let server = RedisServer::start();
    let mut socket: MultiplexedConnection = open(&[server.addr()]).await;
    let pop = redis::cmd("BLPOP").arg("nothing").arg(0).take();
    tokio::select! {
        reply = pop.exec_async(&mut socket) => panic!("{reply:?}"),
        () = eventually("it waits", || server.info("blocked_clients") == Some(1)) => {}
    }
    drop(socket);
    let tasks = tokio::runtime::Handle::current().metrics();
    eventually("its task ends", || tasks.num_alive_tasks() == 0).await;
    eventually("it is closed", || server.info("blocked_clients") == Some(0)).await;
}
