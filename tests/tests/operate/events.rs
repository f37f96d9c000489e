//! What tracing hears. Some events come from the library's own thread, so the subscriber is global.

use std::future::pending;
use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use cluster_lock::{OnLost, OnUnavailable, Release};
use testbed::{
    RedisServer, assert_error, client, concurrently, eventually, eventually_blocking, isolated, ms,
    secs,
};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

static LOG: Mutex<String> = Mutex::new(String::new());

/// The subscriber is blocked, until this is cleared.
static STUCK: AtomicBool = AtomicBool::new(false);

struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if String::from_utf8_lossy(line).contains("retrying name=\"stuck\"") {
            STUCK.store(true, SeqCst);
            let start = Instant::now();
            eventually_blocking("it is let go", || {
                !STUCK.load(SeqCst) || start.elapsed() > secs(15)
            });
            STUCK.store(false, SeqCst);
        }
        *LOG.lock().unwrap() += &String::from_utf8_lossy(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn events() {
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Log);
    tracing_subscriber::registry()
        .with(lines.without_time().with_target(false).with_ansi(false))
        .with(Targets::new().with_target("cluster_lock", Level::DEBUG))
        .init();
    concurrently![
        a_healthy_call_says_nothing_above_debug,
        an_overrun_is_a_warning,
        a_lost_lease_is_a_warning,
        a_loss_that_a_background_release_finds_is_a_warning,
        a_failed_release_is_a_warning,
        a_forbidden_release_is_a_warning,
        running_without_a_limit_is_a_warning,
        eviction_is_warned_of_once,
    ];
    // It holds up the warnings of other cases.
    testbed::runtime().block_on(a_subscriber_that_blocks_stalls_no_call());
}

fn lines_with(text: &str) -> Vec<String> {
    let log = LOG.lock().unwrap();
    let lines = log.lines().filter(|line| line.contains(text));
    lines.map(|line| line.trim().to_owned()).collect()
}

/// The level and message of each event of the calls called `name`.
fn story(name: &str) -> Vec<String> {
    let field = format!(" name={name:?}");
    let start = |line: &String| line.split(&field).next().unwrap().to_owned();
    lines_with(&field).iter().map(start).collect()
}

fn warnings(name: &str) -> Vec<String> {
    let story = story(name);
    let warnings = story.iter().filter_map(|line| line.strip_prefix("WARN "));
    warnings.map(str::to_owned).collect()
}

async fn a_healthy_call_says_nothing_above_debug() {
    let redis = RedisServer::start();
    let lock = client(redis.url()).lock("two\nlines");
    let guard = lock.clone().name("healthy").acquire().await.unwrap();
    assert_error!(lock.name("refused").timeout(0).acquire().await, Busy);
    guard.release().await.unwrap();
    assert_eq!(story("healthy"), ["DEBUG waiting", "DEBUG acquired", "DEBUG releasing"]);
    assert_eq!(story("refused"), ["DEBUG waiting", "DEBUG not admitted"]);
    assert_eq!(lines_with(r#""two\nlines""#).len(), 5);
}

async fn an_overrun_is_a_warning() {
    let lock = isolated().lock("key").duration(1).cooldown(0);
    let cancelled = lock.clone().name("cancelled").run(pending::<()>());
    let message = assert_error!(cancelled.await, Expired).to_string();
    assert!(message.contains("was stopped") && message.contains(r#"`duration = "forever"`"#));
    let finished = lock.name("finished").on_lost(OnLost::Finish);
    finished.run(tokio::time::sleep(ms(1100))).await.unwrap();
    for name in ["cancelled", "finished"] {
        assert_eq!(warnings(name), ["the body outran its duration"]);
    }
}

async fn a_lost_lease_is_a_warning() {
    let redis = RedisServer::start();
    let lock = client(redis.url()).lock("key");
    let running = lock.clone().name("lost").run(async {
        redis.run(&["FLUSHALL"]);
        pending::<()>().await;
    });
    assert_error!(running.await, Lost);
    let returning = lock.name("lost late").run(async { redis.run(&["FLUSHALL"]) });
    assert_error!(returning.await, Lost);
    for name in ["lost", "lost late"] {
        assert_eq!(warnings(name), ["the lease was lost"]);
    }
}

async fn a_loss_that_a_background_release_finds_is_a_warning() {
    let redis = RedisServer::start();
    let lock = client(redis.url()).lock("key").name("unheard").release(Release::Background);
    // A blocking call shares the keeper's connection, so no repeat can overtake its release.
    let guard = lock.acquire().await.unwrap();
    redis.run(&["FLUSHALL"]);
    _ = guard.release_blocking();
    eventually("the release is answered", || warnings("unheard") == ["the lease was lost"]).await;
}

async fn a_failed_release_is_a_warning() {
    let mut redis = RedisServer::start();
    let lock = client(redis.url()).lock("key").name("stranded").lease(4);
    lock.run(async { redis.stop() }).await.unwrap();
    eventually("it gives up", || warnings("stranded").len() == 2).await;
    assert_eq!(
        warnings("stranded"),
        ["release failed; retrying", "release failed; the key is left to expire"]
    );
}

async fn a_subscriber_that_blocks_stalls_no_call() {
    let (mut redis, healthy) = (RedisServer::start(), RedisServer::start());
    let lock = client(redis.url()).lock("key").name("stuck").timeout(0);
    let stop = async { redis.stop() };
    tokio::join!(lock.clone().run(stop), eventually("it blocks", || STUCK.load(SeqCst))).0.unwrap();

    assert_error!(lock.run(async {}).await, Unavailable);
    let renewed = client(healthy.url()).lock("key").lease(3).run(tokio::time::sleep(ms(3500)));
    renewed.await.unwrap();
    assert!(STUCK.swap(false, SeqCst), "the calls waited for the subscriber");
}

async fn a_forbidden_release_is_a_warning() {
    let redis = RedisServer::start();
    let forbid = async { redis.run(&["ACL", "SETUSER", "default", "-@scripting"]) };
    let lock = client(redis.url()).lock("key").name("forbidden");
    lock.lease(600).run(forbid).await.unwrap();
    eventually("a warning", || !warnings("forbidden").is_empty()).await;
    assert_eq!(warnings("forbidden"), ["release failed; retrying"]);
    redis.run(&["ACL", "SETUSER", "default", "+@scripting"]);
    eventually("the key is freed", || !redis.exists(testbed::STORED)).await;
}

async fn running_without_a_limit_is_a_warning() {
    let nowhere = testbed::Port::reserve();
    let client = client(format!("redis://{}", nowhere.addr()));
    let limit = client.concurrency_limit("key", 1).name("open");
    let limit = limit.on_unavailable(OnUnavailable::Run);
    limit.run(async {}).await.unwrap();
    assert_eq!(warnings("open"), ["running without the limit"]);
}

async fn eviction_is_warned_of_once() {
    for (policy, expected) in [("allkeys-lfu", 1), ("noeviction", 0)] {
        let redis = RedisServer::start_with(&["--maxmemory", "50mb", "--maxmemory-policy", policy]);
        let client = client(redis.url());
        for _ in 0..2 {
            client.lock("key").run(async {}).await.unwrap();
            redis.run(&["CLIENT", "KILL", "TYPE", "normal"]);
        }
        let mut lines = lines_with(&format!("policy {policy}"));
        lines.retain(|line| line.starts_with("WARN"));
        assert_eq!(lines.len(), expected, "{lines:?}");
    }
}
