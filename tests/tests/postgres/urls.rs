//! URLs as people type them, and as providers hand them out.

use crate::rig::*;

#[tokio::test]
async fn each_spelling_reaches_the_same_lock() {
    let (server, nowhere) = (PostgresServer::start(), Port::reserve());
    server.sql("CREATE ROLE \"a@b\" LOGIN SUPERUSER PASSWORD 'p@ss:w/rd?#% +é'");
    server.sql("CREATE ROLE shop LOGIN SUPERUSER PASSWORD 'secret'");
    server.sql("CREATE DATABASE shop");
    server.authenticate(&["host all all 127.0.0.1/32 scram-sha-256"]);
    let (addr, port, dead) = (server.addr(), server.addr().port(), nowhere.addr());
    let dir = server.socket_dir().to_str().unwrap();
    let escaped_dir = dir.replace('/', "%2F");

    let _guard = take(&client(format!("postgres://shop:secret@{addr}/shop")), "key").await;
    for url in [
        format!("postgresql://shop:secret@{addr}/shop"),
        format!("POSTGRES://shop:secret@{addr}/shop"),
        format!(" postgres://shop:secret@{addr}/shop\r\n"),
        format!("postgres://shop:secret@localhost:{port}/shop"),
        // The database is named after the user.
        format!("postgres://shop:secret@{addr}"),
        format!("postgres://shop:secret@{addr}/"),
        format!("postgres://shop:secret@{addr}?sslmode=disable"),
        format!("postgres://shop:secret@{addr}/sho%70?"),
        format!("postgres://a%40b:p%40ss%3Aw%2Frd%3F%23%25%20+%C3%A9@{addr}/shop"),
        format!("postgres://{addr}?user=shop&password=secret&dbname=shop"),
        format!("postgres://{addr}/shop?user=a@b&password=p@ss:w/rd?%23%25%20+%C3%A9"),
        format!("postgres://shop:secret@/shop?host=127.0.0.1&port={port}"),
        format!("postgres://shop:secret@{dead},{addr}/shop"),
        format!("postgres://shop:secret@{addr},{dead}/shop?target_session_attrs=read-write"),
        format!("postgres://shop:secret@{addr}/shop?connect_timeout=10&channel_binding=disable"),
        format!("postgres:///shop?host={dir}&port={port}&user=shop"),
        format!("postgres://shop@{escaped_dir}:{port}/shop"),
        format!("postgres://shop@localhost:{port}/shop?host={dir}"),
        format!("postgres://shop:secret@{dead}/shop?port={port}"),
    ] {
        let outcome = client(&url).lock("key").timeout(0).run(forbidden()).await;
        assert!(matches!(outcome, Err(Error::Busy { .. })), "{url}: {outcome:?}");
    }
}

#[tokio::test]
async fn the_application_name_and_options_reach_the_server() {
    let server = PostgresServer::start_with(&["log_line_prefix=[%a] "]);
    let query = "application_name=my%20shop&options=-c%20log_statement%3Dall";
    connected(unpaused(format!("{}?{query}", server.url()))).await;
    assert!(server.log().contains("[my shop] LOG:  execute"), "{}", server.log());
}

/// These clients are only built. They never connect.
#[test]
fn a_url_that_would_not_do_what_it_says_is_told_the_fix() {
    for (rest, fix) in [
        ("127.0.0.1:1/shop?sslmode=on", "verify-full"),
        ("127.0.0.1:1/shop?ssl_mode=require", "ssl_mode"),
        ("127.0.0.1:1/shop?ssl=true", "sslmode"),
        ("127.0.0.1:1/shop?application_name=a?sslmode=require", "joined with &"),
        ("127.0.0.1:1/shop?channel_binding=require", "verify-full"),
        ("127.0.0.1:port/shop", "port"),
        ("127.0.0.1:99999/shop", "port"),
    ] {
        let url = format!("postgres://app:secret@{rest}");
        let error = assert_error!(at(&url).build(), Config);
        let message = format!("{error} {error:?}");
        assert!(message.contains(fix) && !message.contains("secret"), "{url}: {message}");
    }
}

/// These too are only built.
#[test]
fn no_part_of_a_badly_escaped_password_is_shown() {
    for url in [
        "postgres://app:secret/secret@127.0.0.1:1/shop",
        "postgres://app:secret?secret@127.0.0.1:1/shop",
        "postgres://app:secret?secret=secret@127.0.0.1:1/shop",
        "postgres://app:secret#secret@127.0.0.1:1/shop",
        "postgres://app:secret@secret@127.0.0.1:1/shop",
        "postgres://app:secret%ffsecret@127.0.0.1:1/shop",
        "postgres://app:12/secret@127.0.0.1:1/shop",
        "postgres://app@127.0.0.1:1/shop?password=secret&secret",
        "jdbc:postgresql://127.0.0.1:1/shop?user=app&password=secret",
        "postgresql+asyncpg://app:secret@127.0.0.1:1/shop",
        "host=127.0.0.1 port=1 user=app password=secret",
    ] {
        let shown = format!("{:?} {:?}", at(url), at(url).build());
        assert!(!shown.contains("secret"), "{url}: {shown}");
    }
}
