//! URLs, credentials, and what ZooKeeper cannot do.

use cluster_lock::Client;
use testbed::*;

use crate::scene::{LONG, Scene, add, take};

pub fn add_all<'a>(cases: &mut Cases<'a>, server: &'a ZooKeeperServer) {
    add!(cases, server:
        credentials_keep_strangers_out,
        any_prefix_and_an_untidy_url_work,
        at_least_and_rate_limits_are_refused_with_a_reason,
        a_paused_clock_times_nothing_out,
    );
}

#[test]
fn a_bad_url_is_explained_without_its_password() {
    for (url, explanation) in [
        ("zookeeper:127.0.0.1", "malformed"),
        ("zookeeper://", "host or a port"),
        ("zookeeper://127.0.0.1:0", "host or a port"),
        ("zookeeper://127.0.0.1,,127.0.0.1", "host or a port"),
        ("zookeeper://ann:hunter2", "host or a port"),
        ("zookeeper://ann:hunter2@[::1", "host or a port"),
        ("zookeeper://hunter2@127.0.0.1", "a user and a password"),
        ("zookeeper://ann:1/hunter2@127.0.0.1", "percent-encoded"),
        ("zookeeper://127.0.0.1/a//b", "chroot"),
        ("zookeeper://127.0.0.1/a/..", "chroot"),
        ("zookeeper://127.0.0.1/app,127.0.0.2/app", "after the last host"),
        ("zookeeper://127.0.0.1/app;127.0.0.2", "after the last host"),
        ("zookeeper://127.0.0.1/app 127.0.0.2/app", "after the last host"),
        ("zookeeper://127.0.0.1,zookeeper://127.0.0.2", "chroot"),
        ("zookeeper://127.0.0.1/my%2Dapp", "space or %"),
        ("zookeeper://ann:hunter2@127.0.0.1,ann:hunter2@127.0.0.2", "before the first host"),
        ("zookeeper://127.0.0.1:2181,ann:hunter2@127.0.0.2", "before the first host"),
        ("zookeeper://127.0.0.1?password=hunter2", "no options"),
        ("zookeeper://127.0.0.1/app&password=hunter2", "no options"),
        ("zookeeper://127.0.0.1,password=hunter2", "host or a port"),
    ] {
        let message = assert_error!(Client::builder().url(url).build(), Config).to_string();
        assert!(message.contains(explanation) && !message.contains("hunter2"), "{url}: {message}");
    }
    let defaults = Client::builder().url("zookeeper://[::1],[::1]:2182,localhost/");
    assert!(format!("{:?}", defaults.build().unwrap()).contains("[::1]:2182,localhost:2181"));
}

async fn credentials_keep_strangers_out(scene: &Scene<'_>) {
    let as_user = |login| {
        let url = format!("zookeeper://{login}{}/private", scene.server.addr());
        scene.client_at(&url, LONG)
    };
    let _guard = take(&as_user("ann:p%40ss%2F@")).await;
    let colleague = as_user("ann:p@ss%2f@");
    assert_error!(colleague.lock("key").timeout(0).run(forbidden()).await, Busy);

    for stranger in [as_user("ann:hunter2@"), as_user("")] {
        for key in ["key", "other"] {
            let message =
                assert_error!(stranger.lock(key).run(forbidden()).await, Config).to_string();
            assert!(message.contains("denies access") && !message.contains("hunter2"));
        }
        let problems = stranger.diagnose().await.unwrap().problems;
        assert!(problems.iter().any(|problem| problem.serious && problem.fix.contains("/private")));
    }
}

async fn any_prefix_and_an_untidy_url_work(scene: &Scene<'_>) {
    let url = format!(" ZooKeeper://{0}, {0}/ ", scene.server.addr());
    let mut guards = Vec::new();
    for prefix in ["", ".", "..", "a/b", "lock:key", "zookeeper", "😀"] {
        let client = Client::builder().url(&url).prefix(prefix).build().unwrap();
        guards.push(take(&client).await);
    }
    // Long enough for a renewal.
    tokio::time::sleep(ms(1500)).await;
    for guard in guards {
        guard.release().await.unwrap();
    }
}

async fn at_least_and_rate_limits_are_refused_with_a_reason(scene: &Scene<'_>) {
    let client = scene.client();
    let error = assert_error!(client.lock("key").at_least(5).run(forbidden()).await, Config);
    assert!(error.to_string().contains("session ends"), "{error}");
    let error = assert_error!(client.rate_limit("key", 2, 30).run(forbidden()).await, Config);
    assert!(error.to_string().contains("cannot keep a rate limit"), "{error}");
    assert_error!(client.rate_limit("key", 2, 30).peek().await, Config);
    assert_error!(client.rate_limit("key", 2, 30).reset().await, Config);
}

async fn a_paused_clock_times_nothing_out(scene: &Scene<'_>) {
    let client = scene.client();
    elsewhere(async move {
        tokio::time::pause();
        let body = tokio::time::sleep(secs(3600));
        client.lock("key").timeout(0).run(body).await.unwrap();
    })
    .await;
}
