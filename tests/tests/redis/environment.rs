//! The global client, which each process builds once from its environment.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cluster_lock::{ClientBuilder, init};

use crate::rig::*;

/// The keys and TTLs in `server` while a process with these variables holds "key".
async fn stored_by(server: &RedisServer, variables: &[(&str, &str)]) -> Vec<(String, i64)> {
    server.run(&["FLUSHALL"]);
    let mut actor = actor!([variables, &[("CLUSTER_LOCK_RESTART_PAUSE", "off")]].concat());
    actor.hold(Rule::Plain, "key").await;
    let stored = server.keys().into_iter().filter(|(key, _)| !key.contains(r"\xff")).collect();
    actor.leave().await;
    stored
}

#[tokio::test]
async fn the_prefix_and_lease_work_as_people_type_them() {
    let server = RedisServer::start();
    let url = ("CLUSTER_LOCK_URL", &*server.url());
    let prefixes = [
        ("app", "app:key"),
        ("app:", "app:key"),
        (" App\r\n", "App:key"),
        ("a:b", "a:b:key"),
        ("", "key"),
    ];
    for (prefix, expected) in prefixes {
        let stored = stored_by(&server, &[url, ("CLUSTER_LOCK_PREFIX", prefix)]).await;
        assert!(matches!(&stored[..], [(key, _)] if key == expected), "{prefix:?} gave {stored:?}");
    }
    let leases = [
        "120",
        "120s",
        " 120 ",
        "120 s",
        "120S",
        "2m",
        "2 min",
        "2 Minutes",
        "120000ms",
        "120.0",
        "1m 60s",
    ];
    for (lease, seconds) in
        leases.map(|lease| (lease, 120)).into_iter().chain([("", 30), (" ", 30)])
    {
        let stored = stored_by(&server, &[url, ("CLUSTER_LOCK_LEASE", lease)]).await;
        let fresh = seconds * 500..=seconds * 1000;
        assert!(
            matches!(&stored[..], [(key, ttl)] if key == STORED && fresh.contains(ttl)),
            "{lease:?} gave {stored:?}"
        );
    }
}

#[tokio::test]
async fn redis_url_is_the_second_choice() {
    let (server, nobody) = (RedisServer::start(), Port::reserve());
    let (url, wrong) = (&*server.url(), &*format!("redis://{}", nobody.addr()));
    for (first, second) in [(url, wrong), ("", url), (" ", url)] {
        let stored =
            stored_by(&server, &[("CLUSTER_LOCK_URL", first), ("REDIS_URL", second)]).await;
        assert_eq!(stored.len(), 1, "with {first:?} and {second:?}");
    }
}

/// The child only prints its settings. It never connects.
#[tokio::test]
async fn the_default_is_redis_on_this_host() {
    if let Some(parent) = Parent::of_rerun() {
        return parent.say(format_args!("{:?}", ClientBuilder::from_env()));
    }
    let settings = Child::rerun(&[("CLUSTER_LOCK_URL", ""), ("REDIS_URL", "")]).hear().await;
    assert!(settings.contains("127.0.0.1:6379"), "{settings}");
}

#[tokio::test]
async fn a_bad_variable_is_named_on_every_call() {
    let server = RedisServer::start();
    let bad: [(&str, &[u8]); 11] = [
        ("CLUSTER_LOCK_URL", b"redis://:hunter2@127.0.0.1:port"),
        ("CLUSTER_LOCK_URL", b"hunter2\xff"),
        ("REDIS_URL", b"127.0.0.1:1"),
        ("CLUSTER_LOCK_PREFIX", b"two words"),
        ("CLUSTER_LOCK_PREFIX", b"\xff"),
        ("CLUSTER_LOCK_PREFIX", b"\"shop\""),
        ("CLUSTER_LOCK_PREFIX", b"'shop:'\r"),
        ("CLUSTER_LOCK_PREFIX", b"\"\""),
        ("CLUSTER_LOCK_LEASE", b"soon"),
        ("CLUSTER_LOCK_LEASE", b"0"),
        ("CLUSTER_LOCK_LEASE", b"-30"),
    ];
    let url = server.url();
    for (name, value) in bad {
        let mut actor = actor!([("REDIS_URL", OsStr::new(&url)), (name, OsStr::from_bytes(value))]);
        for _ in 0..2 {
            actor.call(Rule::Plain, "key");
            let error = actor.hear().await;
            assert!(
                error.starts_with("Config") && error.contains(name) && !error.contains("hunter2"),
                "{error}"
            );
            assert_eq!(error.contains("in quotes"), b"\"'".contains(&value[0]), "{error}");
        }
    }
    assert_eq!(server.script_calls(), 0);
}

#[tokio::test]
async fn init_replaces_the_environment_once() {
    let server = || std::env::var("SERVER").unwrap();
    if Parent::of_rerun().is_some() {
        init(client(server())).unwrap();
        assert_error!(init(client("memory://")), Config);
        return Client::global().unwrap().lock("key").at_least(60).run(async {}).await.unwrap();
    }
    let server = RedisServer::start();
    Child::rerun(&[("SERVER", &server.url()), ("CLUSTER_LOCK_URL", "nonsense")]).finish().await;
    assert!(server.exists(STORED));
}

#[tokio::test]
async fn init_after_first_use_is_refused() {
    if let Some(parent) = Parent::of_rerun() {
        Client::global().unwrap();
        return parent.say(format_args!("{:?}", init(client("memory://"))));
    }
    let late = Child::rerun(&[("CLUSTER_LOCK_URL", "memory://")]).hear().await;
    assert!(late.starts_with("Err(Config"), "{late}");
}

#[tokio::test]
async fn the_global_client_serves_many_runtimes_and_closes_their_connections() {
    if let Some(parent) = Parent::of_rerun() {
        let room = Room::default();
        for _ in 0..10 {
            let workers = [(); 4].map(|()| {
                let room = room.clone();
                elsewhere(async move { Client::global()?.lock("key").run(room.stay(ms(2))).await })
            });
            try_join_all(workers).await.unwrap();
        }
        parent.say(format_args!("{} visits, {} at once", room.visits(), room.peak()));
        parent.hear();
    }
    let server = RedisServer::start();
    let mut child = Child::rerun(&[("CLUSTER_LOCK_URL", &server.url())]);
    assert_eq!(child.hear().await, "40 visits, 1 at once");
    eventually("few connections remain", || server.info::<u32>("connected_clients").unwrap() <= 4)
        .await;
}

/// The child only prints its settings. It never connects.
#[tokio::test]
async fn spaces_and_case_are_ignored_and_quotes_are_named() {
    if let Some(parent) = Parent::of_rerun() {
        return parent.say(format_args!("{:?}", ClientBuilder::from_env()));
    }
    let read = async |name: &str, value: &str| {
        Child::rerun(&[("REDIS_URL", "memory://"), (name, value)]).hear().await
    };
    for (name, value) in [
        ("CLUSTER_LOCK_URL", "redis://127.0.0.1:1"),
        ("CLUSTER_LOCK_PREFIX", "7"),
        ("CLUSTER_LOCK_LEASE", "90s"),
        ("CLUSTER_LOCK_COOLDOWN", "none"),
        ("CLUSTER_LOCK_REPLICAS", "auto"),
        ("CLUSTER_LOCK_RESTART_PAUSE", "off"),
    ] {
        let untidy = format!(" {}\t\r\n", value.to_uppercase());
        assert_eq!(read(name, &untidy).await, read(name, value).await);
        for quoted in [format!("\"{value}\""), format!(" '{value}"), format!("“{value}”")] {
            let settings = read(name, &quoted).await;
            assert!(settings.contains(name) && settings.contains("in quotes"), "{settings}");
        }
    }
    let settings = read("CLUSTER_LOCK_PREFIX", "\u{feff}shop").await;
    assert!(settings.contains("invisible"), "{settings}");
}
