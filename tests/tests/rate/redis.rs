//! What rate limits keep in Redis, and how processes share it.

use cluster_lock::{Algorithm, Error, rate_limit};
use futures_util::FutureExt;
use futures_util::future::join_all;
use testbed::{Child, Parent, Proxy, RedisServer, client, eventually, ms, secs};
use tokio::time::{Instant, sleep};

use crate::{ALGORITHMS, admitted};

#[rate_limit("user", limit = 2, per = 30)]
async fn qr_code(user: &str) -> Result<(), Error> {
    Ok(())
}

#[tokio::test]
async fn ten_calls_from_two_processes_admit_two_for_each_user() {
    if let Some(parent) = Parent::of_rerun() {
        for _ in 0..2 {
            let user = parent.hear();
            for outcome in join_all((0..5).map(|_| qr_code(&user))).await {
                parent.say(outcome.map_or_else(|error| error.to_string(), |()| user.clone()));
            }
        }
        return;
    }
    let server = RedisServer::start();
    let children = [(); 2].map(|()| Child::rerun(&[("CLUSTER_LOCK_URL", &server.url())]));
    for user in ["ann", "bob"] {
        children.iter().for_each(|child| child.say(user));
    }
    let lines = join_all(children.map(Child::finish)).await.concat();
    let count = |start| lines.iter().filter(|line| line.starts_with(start)).count();
    assert_eq!(["ann", "bob", "the rate limit"].map(count), [2, 2, 16], "{lines:?}");
}

#[tokio::test]
async fn calls_made_together_share_round_trips_and_writes() {
    let server = RedisServer::start();
    let client = client(server.url());
    for algorithm in ALGORITHMS {
        let limit = || client.rate_limit("ann", 1000, 600).algorithm(algorithm);
        limit().check().await.unwrap();
        server.reset_counts();
        limit().check().await.unwrap();
        assert_eq!(server.script_calls(), 1);

        assert_eq!(admitted(100, limit).await, 100);
        let writes = server.calls("set") + server.calls("setrange");
        assert!(server.script_calls() < 20, "{} scripts", server.script_calls());
        assert!(writes < 50, "{writes} writes");
    }
}

#[tokio::test]
async fn a_sliding_key_stays_small_at_a_limit_of_a_million() {
    let server = RedisServer::start();
    let limit = client(server.url()).rate_limit("ann", 1_000_000, 1);
    let mut largest = 0;
    let start = Instant::now();
    while start.elapsed() < ms(2500) {
        limit.clone().cost(100).check().await.unwrap();
        for key in server.query::<Vec<Vec<u8>>>(&["KEYS", "*"]) {
            let usage = server.send(::redis::cmd("MEMORY").arg("USAGE").arg(key));
            largest = largest.max(usage.unwrap_or(0));
        }
        sleep(ms(1)).await;
    }
    assert!((200..2000).contains(&largest), "{largest} bytes");
}

#[tokio::test]
async fn every_key_has_the_prefix_and_expires() {
    let server = RedisServer::start();
    let client = client(server.url());
    // Over several windows, so that keys are rewritten at their edges.
    for round in 0..150 {
        for algorithm in ALGORITHMS {
            admitted(2, || client.rate_limit(round % 3, 4, "50ms").algorithm(algorithm)).await;
        }
        for (key, ttl) in server.keys() {
            assert!(key.starts_with("cluster-lock:\\xff"), "{key}");
            assert!((0..=52).contains(&ttl), "{key} has {ttl} ms left");
        }
        sleep(ms(1)).await;
    }
    eventually("all keys expire", || server.keys().is_empty()).await;
}

#[tokio::test]
async fn the_stored_format_is_the_documented_one() {
    let server = RedisServer::start();
    let limit = client(server.url()).rate_limit("ann", 10, 30).name("qr").cost(3);
    limit.algorithm(Algorithm::Fixed).check().await.unwrap();

    let keys: Vec<Vec<u8>> = server.query(&["KEYS", "*"]);
    assert_eq!(
        keys[0].escape_ascii().to_string(),
        r"cluster-lock:\xffrate:fixed:30000000:qr\xffann"
    );
    let value: Vec<u8> = server.send(::redis::cmd("GET").arg(&keys[0])).unwrap();
    let head: Vec<_> = value.as_chunks().0.iter().map(|&bytes| f64::from_be_bytes(bytes)).collect();
    let (now, _): (f64, f64) = server.query(&["TIME"]);
    assert!((10.0..31.0).contains(&(head[0] / 1e6 - now)), "{head:?} at {now}");
    assert_eq!(head[1..], [3.0, 3.0]);
}

#[tokio::test]
async fn a_flood_on_one_key_is_counted_exactly_in_a_few_requests() {
    let server = RedisServer::start();
    let client = client(server.url());
    client.rate_limit("warm-up", 1, 1).check().await.unwrap();
    for algorithm in ALGORITHMS {
        server.reset_counts();
        let check = |_| client.rate_limit("ann", 3001, "300d").algorithm(algorithm).cost(3).check();
        let outcomes = join_all((0..5000).map(check)).await;

        let (admitted, refused): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
        let mut remaining: Vec<_> =
            admitted.into_iter().map(|quota| quota.unwrap().remaining).collect();
        remaining.sort_unstable();
        assert!(remaining.into_iter().eq((1..3001).step_by(3)));
        assert!(refused.into_iter().map(crate::retry_after).all(|wait| wait > secs(3600)));
        let (reads, writes) =
            (server.calls("getrange"), server.calls("set") + server.calls("setrange"));
        assert!(writes <= reads && reads < 500, "{reads} reads, {writes} writes");
    }
}

#[tokio::test]
async fn a_flood_on_a_bucket_that_refills_within_a_round_trip_is_refused() {
    let server = RedisServer::start();
    let proxy = Proxy::start(server.addr());
    let limit = client(proxy.url()).rate_limit("ann", 100, 1).algorithm(Algorithm::Bucket).burst(5);
    limit.clone().check().await.unwrap();
    proxy.delay(ms(20));

    // Waiting for the refills would take half a minute, and end in `Unavailable`.
    let admitted = admitted(3000, || limit.clone()).await;
    assert!((1..500).contains(&admitted), "{admitted} admitted");
}

#[tokio::test]
async fn checks_that_are_dropped_before_they_leave_spend_nothing() {
    let server = RedisServer::start();
    let limit = client(server.url()).rate_limit("ann", 1000, 600);
    limit.clone().check().await.unwrap();

    // All but the first few wait for the request before them.
    let mut checks: Vec<_> = (0..100).map(|_| Box::pin(limit.clone().check())).collect();
    checks.iter_mut().for_each(|check| assert!(check.now_or_never().is_none()));
    checks.truncate(20);
    assert!(join_all(checks).await.iter().all(Result::is_ok));
    assert_eq!(limit.check().await.unwrap().remaining, 1000 - 22);
}
