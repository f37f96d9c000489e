//! Credentials work, and are never shown.

use std::fmt::Debug;
use std::fs::{self, File};

use crate::rig::*;

const PASSWORD: &str = "hunter2";

#[track_caller]
fn assert_discreet(value: &impl Debug) {
    let shown = format!("{value:?} {value:#?}");
    assert!(!shown.contains(PASSWORD), "{shown}");
}

#[track_caller]
fn assert_error_is_discreet(error: Error) {
    assert_discreet(&(error.to_string(), &error, std::error::Error::source(&error)));
}

/// These clients are only built. They never connect.
#[test]
fn no_url_shows_its_password() {
    let urls = [
        "redis://:PW@127.0.0.1:1",
        "redis://user:PW@127.0.0.1:1/2",
        "rediss://user:PW@127.0.0.1:1",
        "redis://PW@127.0.0.1:1",
        "unix:///tmp/redis.sock?pass=PW",
        "redis://127.0.0.1:1?password=PW",
        "redis+sentinel://user:PW@127.0.0.1:1,127.0.0.1:2/main",
        "redis+cluster://:PW@127.0.0.1:1,127.0.0.1:2",
        "zookeeper://user:PW@127.0.0.1:1",
        "memory://:PW@",
        // Mistyped, so that the password stands where something else is expected.
        "redis://:PW@127.0.0.1:port",
        "redis://:PW@127.0.0.1:1/db",
        "redis://user:PW",
        "redis://user:PW/x@127.0.0.1:1",
        "redis://user:12/PW@127.0.0.1:1",
        "redis://PW:12#x@127.0.0.1:1",
        "redis://:x@PW#y@127.0.0.1:1",
        "redis://:x@PW?y@127.0.0.1:1",
        "redis://127.0.0.1:1?protocol=PW",
        "redis:/:PW@127.0.0.1:1",
        "reddis://:PW@127.0.0.1:1",
        "PW:x@127.0.0.1:1",
        "redis://localhost,password=PW,ssl=True",
        "redis+cluster://127.0.0.1:1,password=PW",
        "redis+sentinel://127.0.0.1:1,password=PW/main",
        "redis+sentinel://127.0.0.1:1/main&sentinel_password=PW",
        "redis+sentinel://127.0.0.1:1/main,password=PW",
        "unix:///tmp/redis.sock&pass=PW",
        "redis+unix:///tmp/redis.sock;pass=PW?db=1",
        "zookeeper://127.0.0.1:1,password=PW",
        "zookeeper://127.0.0.1:1/app&password=PW",
        "redis://127.0.0.1:1?db=PW",
        "unix:///user:PW@127.0.0.1",
        "unix:///user%3APW%40127.0.0.1",
        "unix://user:PW@localhost/tmp/redis.sock",
        "127.0.0.1:1,password=PW,ssl=True",
        "rediss://127.0.0.1:1#PW",
    ];
    for url in urls.map(|url| url.replace("PW", PASSWORD)) {
        let config = deadpool_redis::Config::from_url(&url);
        for builder in [Client::builder().url(url), Client::builder().deadpool_config(&config)] {
            assert_discreet(&builder);
            match builder.build() {
                Ok(client) => assert_discreet(&(
                    client.lock("key"),
                    client.concurrency_limit("key", 1),
                    client,
                )),
                Err(error) => assert_error_is_discreet(error),
            }
        }
    }
}

#[tokio::test]
async fn credentials_are_used_and_a_rejection_is_a_config_error() {
    let server = RedisServer::start_with(&["--requirepass", "p@ss/w:rd"]);
    server.run(&["ACL", "SETUSER", "app", "on", ">hunter2", "~*", "&*", "+@all"]);
    let as_user = |user: &str| client(format!("redis://{user}{}", server.addr()));
    for user in [":p%40ss%2Fw%3Ard@", "default:p%40ss%2Fw%3Ard@", "app:hunter2@"] {
        assert!(
            as_user(user).lock("key").run(async { server.exists(STORED) }).await.unwrap(),
            "{user}"
        );
    }
    let start = Instant::now();
    for user in ["", ":hunter2@", "app:hunter22@", "nobody:hunter2@"] {
        assert_error_is_discreet(assert_error!(
            as_user(user).lock("key").run(forbidden()).await,
            Config
        ));
        // Wrong credentials are no outage, so they admit nobody.
        let lenient = as_user(user)
            .concurrency_limit("key", 1)
            .on_unavailable(cluster_lock::OnUnavailable::Run);
        assert_error!(lenient.run(forbidden()).await, Config);
    }
    assert_took(start, ms(0), ms(0));
}

#[tokio::test]
async fn a_database_that_cannot_be_selected_is_no_outage() {
    let server = RedisServer::start_with(&["--requirepass", PASSWORD]);
    server.run(&["ACL", "SETUSER", "app", "on", ">hunter2", "~*", "&*", "+@all", "-select"]);
    let cluster = Cluster::start();
    let sentinel = RedisServer::start_with(&["--sentinel"]);
    for (url, explanation) in [
        (server.url(), "password"),
        (format!("redis://app:hunter2@{}", server.addr()), "denies the user"),
        (cluster.nodes[0].url(), "redis+cluster://"),
        (sentinel.url(), "no such database"),
    ] {
        let lenient = client(format!("{url}/1"))
            .concurrency_limit("key", 1)
            .on_unavailable(cluster_lock::OnUnavailable::Run);
        let error = assert_error!(lenient.run(forbidden()).await, Config);
        assert!(error.to_string().contains(explanation), "{error}");
        assert_error_is_discreet(error);
    }
}

/// Runs in a process of its own, to collect the log lines of every thread.
#[tokio::test]
async fn no_failure_shows_the_password_in_an_error_or_a_log() {
    if Parent::of_rerun().is_none() {
        Child::rerun(&[]).finish().await;
        return;
    }
    let server = RedisServer::start_with(&["--requirepass", PASSWORD]);
    let log = server.dir().join("trace.log");
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(File::create(&log).unwrap())
        .init();

    // A server that does not know a command repeats its arguments in the error.
    let parrot =
        RedisServer::start_with(&["--rename-command", "AUTH", "", "--rename-command", "HELLO", ""]);
    let proxy = Proxy::start(server.addr());
    let [a, b] = [proxy.addr(), parrot.addr()]
        .map(|address| client(format!("redis://:{PASSWORD}@{address}")));

    let guard = a.lock("key").lease(2).acquire().await.unwrap();
    assert_discreet(&guard);
    proxy.refuse();
    let (lost, down, parroted) = join!(
        guard.lost(),
        a.lock("other").timeout(0).run(forbidden()),
        b.lock("key").timeout(0).run(forbidden())
    );
    for error in [lost, down.unwrap_err(), parroted.unwrap_err()] {
        assert_error_is_discreet(error);
    }
    client(format!("redis://{PASSWORD}@127.0.0.1:1?password={PASSWORD}&{PASSWORD}"));
    let warnings = ["option `password`", "a malformed option", "a user name without a password"];
    eventually("ignored parts of a URL are logged", || {
        warnings.iter().all(|warning| fs::read_to_string(&log).unwrap().contains(warning))
    })
    .await;
    let log = fs::read_to_string(log).unwrap();
    assert!(log.contains("WARN"), "nothing was logged");
    assert_discreet(&log);
}
