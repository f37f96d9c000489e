//! `check`.

use testbed::{Imitation, RedisServer, Service, concurrently, eventually};

use crate::rig::Rig;

#[test]
fn check() {
    concurrently![
        a_sound_server_passes,
        eviction_is_a_problem,
        a_missing_permission_is_named,
        denied_channels_are_only_a_warning,
        a_server_that_grants_no_lock_fails,
        what_a_service_lacks_is_found,
        memory_gets_a_warning_here_and_from_run,
    ];
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(squeezed.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

/// A user who may do everything, but for `rule`.
fn restricted(rule: &str) -> Rig {
    let rig = Rig::new();
    let user = ["ACL", "SETUSER", "app", "on", ">hunter2", "~*", "&*", "+@all"];
    rig.redis.run(&[&user[..], &[rule]].concat());
    let url = format!("redis://app:hunter2@{}", rig.redis.addr());
    rig.with("CLUSTER_LOCK_URL", url)
}

async fn a_sound_server_passes() {
    let rig = Rig::new().with("CLUSTER_LOCK_PREFIX", "shop");
    assert_says(
        &rig.cli(&["check"]).await.ok(),
        &[
            &rig.redis.addr().to_string(),
            "prefix shop:",
            "topology",
            "replicas 0",
            "eviction policy noeviction",
            "taken and freed",
            "round trip",
            "renewal works shared lock works fencing token works hand-over",
            "rate limit works",
            "no problems found",
        ],
    );
    assert!(rig.redis.calls("publish") > 2 && rig.redis.calls("getrange") > 2);
    eventually("nothing is left", || rig.redis.leftovers("shop").is_empty()).await;
}

async fn eviction_is_a_problem() {
    let settings = ["--maxmemory", "50mb", "--maxmemory-policy", "volatile-lru"];
    let rig = Rig::on(RedisServer::start_with(&settings));
    let output = rig.cli(&["check"]).await.failed(1, "can fail or be lost");
    assert_says(&output.out, &["problem:", "volatile-lru", "fix:", "noeviction"]);
}

async fn a_missing_permission_is_named() {
    for (rule, fix) in [("-zadd", "+zadd"), ("-evalsha", "+evalsha")] {
        let output = restricted(rule).cli(&["check"]).await;
        assert!(!output.status.success(), "{output:#?}");
        assert_says(&output.out, &["problem:", "fix:", fix]);
        assert!(!format!("{output:?}").contains("hunter2"));
    }
}

async fn denied_channels_are_only_a_warning() {
    let text = restricted("resetchannels").cli(&["check"]).await.ok();
    assert_says(&text, &["taken and freed", "warning:", "channels", "fix:"]);
}

async fn a_server_that_grants_no_lock_fails() {
    let rig = Rig::on(RedisServer::start_with(&["--min-replicas-to-write", "1"]));
    let output = rig.cli(&["check"]).await.failed(69, "NOREPLICAS");
    assert_says(&output.out, &["trial lock failed", "problem:", "fix:", "min-replicas-to-write"]);
}

async fn what_a_service_lacks_is_found() {
    let on = async |service| {
        let service = Imitation::start(service);
        Rig::new().with("CLUSTER_LOCK_URL", service.url()).cli(&["check"]).await
    };
    assert_says(&on(Service::ENTERPRISE).await.ok(), &["several shards", "no WAIT"]);
    assert_says(&on(Service::ELASTICACHE_SERVERLESS).await.ok(), &["waiters poll", "no WAIT"]);
    let in_scripts = Some("c[1] == 'GETRANGE' and 'ERR syntax error'");
    let output = on(Service { in_scripts, ..Service::REDIS }).await;
    assert!(!output.status.success(), "{output:#?}");
    assert_says(&output.out, &["rate limit failed", "syntax error", "will not help"]);
}

async fn memory_gets_a_warning_here_and_from_run() {
    let direct = Rig::new().with("CLUSTER_LOCK_URL", "memory://");
    let fallback = Rig::new().with("CLUSTER_LOCK_URL", "").with("REDIS_URL", "Memory://");
    for rig in [direct, fallback] {
        let text = rig.cli(&["check"]).await.ok();
        assert_says(&text, &["warning:", "no other process", "fix:"]);
        assert!(!text.contains("no problems"), "{text}");
        let output = rig.job(&[], "echo ran").end().await;
        assert_eq!(output.failed(0, "no other process").out, "ran\n");
    }
}
