//! Bad arguments and dead backends get one line and a status.

use testbed::{RedisServer, concurrently};

use crate::rig::Rig;

const ACTIONS: [&[&str]; 5] = [
    &["list", "--json"],
    &["show", "job"],
    &["revoke", "job"],
    &["check"],
    &["run", "job", "--", "echo", "ran"],
];

#[test]
fn bad_input() {
    concurrently![
        arguments,
        a_url_with_a_password_is_not_repeated,
        a_stray_argument_is_not_repeated,
        other_urls_are_keys,
        variables,
        a_stopped_server,
        a_silent_server,
        a_wrong_password,
        help_needs_no_backend,
    ];
}

async fn every_action_fails(rig: &Rig, status: i32, words: &str) {
    for mut cli in ACTIONS.map(|args| rig.start(args)) {
        let output = cli.end().await.failed(status, words);
        assert!(output.out.is_empty(), "{output:#?}");
        assert!(!output.err.contains("hunter2"), "{output:#?}");
    }
}

async fn arguments() {
    let rig = Rig::new();
    let long = format!("show {}", "k".repeat(1025));
    for (line, words) in [
        ("lst", "'list'"),
        ("list --jsn", "--json"),
        ("show", "<KEY>"),
        ("show ", "invalid key"),
        (&long, "invalid key"),
        ("run job", "<COMMAND>"),
        ("run job echo ran", "-- <COMMAND>"),
        ("run job --timeout soon -- echo ran", "invalid --timeout"),
        ("run job --duration 0 -- echo ran", "invalid --duration"),
        ("run job --at-least -5 -- echo ran", "invalid --at-least"),
    ] {
        let output = rig.cli(&line.split(' ').collect::<Vec<_>>()).await;
        assert_eq!(output.failed(64, words).out, "");
    }
}

async fn a_url_with_a_password_is_not_repeated() {
    let rig = Rig::new().with("CLUSTER_LOCK_URL", "memory://");
    for url in [
        "redis://user:hunter2@cache:6379",
        "REDISS://:hunter2/=@cache",
        "redis+sentinel://user:hunter2@a,b/main",
        "zookeeper://user:hunter2@a",
        "unix:///redis.sock?db=1&pass=hunter2",
        "cache:6380,password=hunter2,ssl=True",
        "Host=cache;Pwd=hunter2",
        "\"redis://:hunter2@cache\"",
    ] {
        for line in [
            "URL",
            "check URL",
            "list URL",
            "show -- URL",
            "revoke URL",
            "--url URL check",
            "check --url=URL",
            "check CLUSTER_LOCK_URL=URL",
            "run URL -- echo ran",
            "run job --name=URL -- echo ran",
        ] {
            let line = line.rsplit_once("URL").map(|(a, b)| [a, url, b].concat()).unwrap();
            let output = rig.cli(&line.split(' ').collect::<Vec<_>>()).await;
            assert!(!format!("{output:?}").contains("hunter2"), "{output:#?}");
            assert_eq!(output.failed(64, "set CLUSTER_LOCK_URL").out, "");
        }
    }
}

async fn a_stray_argument_is_not_repeated() {
    let rig = Rig::new().with("CLUSTER_LOCK_URL", "memory://");
    for line in [
        "hunter2",
        "check hunter2",
        "check default:hunter2@cache:6379",
        "check postgres://ann:hunter2@db",
        "check -a hunter2",
        "show job hunter2",
        "show --auth:hunter2",
        "list --json=hunter2",
        "run job --on-unconfirmed hunter2 -- echo ran",
    ] {
        let output = rig.cli(&line.split(' ').collect::<Vec<_>>()).await;
        assert!(!format!("{output:?}").contains("hunter2"), "{output:#?}");
        assert_eq!(output.status.code(), Some(64), "{output:#?}");
    }
}

async fn other_urls_are_keys() {
    let rig = Rig::new().with("CLUSTER_LOCK_URL", "memory://");
    for key in ["https://ann:x@shop/7", "redis://cache:6379", "redis:user:ann@shop", "bypass=1"] {
        assert!(rig.cli(&["show", key]).await.ok().contains("not held"));
    }
    let url = "redis://user:hunter2@cache";
    assert_eq!(rig.cli(&["run", "job", "--", "echo", url]).await.out.trim(), url);
}

async fn variables() {
    for (variable, value) in
        [("CLUSTER_LOCK_URL", "mysql://root:hunter2@db"), ("CLUSTER_LOCK_LEASE", "soon")]
    {
        every_action_fails(&Rig::new().with(variable, value), 78, variable).await;
    }
}

async fn a_stopped_server() {
    let mut rig = Rig::new();
    rig.redis.stop();
    every_action_fails(&rig, 69, &rig.redis.addr().to_string()).await;
}

async fn a_silent_server() {
    let rig = Rig::new();
    rig.redis.freeze();
    every_action_fails(&rig, 69, "unavailable").await;
}

async fn a_wrong_password() {
    let rig = Rig::on(RedisServer::start_with(&["--requirepass", "right"]));
    let url = format!("redis://:hunter2@{}", rig.redis.addr());
    every_action_fails(&rig.with("CLUSTER_LOCK_URL", url), 78, "password").await;
}

async fn help_needs_no_backend() {
    let rig = Rig::new().with("CLUSTER_LOCK_URL", "nonsense");
    assert!(rig.cli(&["--help"]).await.ok().contains("CLUSTER_LOCK_URL"));
    assert!(rig.cli(&["run", "--help"]).await.ok().contains("75"));
    let bare = rig.cli(&[]).await;
    assert!(bare.status.code() == Some(64) && bare.err.contains("Usage"));
}
