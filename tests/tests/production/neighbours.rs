//! Sharing keys with other lock libraries.

use std::process::Command;

use crate::rig::*;

#[test]
fn other_libraries_exclude_and_are_excluded() {
    concurrently![rslock, redis_py];
}

/// `try_lock` takes the key with the other library, for the given number of seconds.
async fn assert_mutual_exclusion(server: &RedisServer, try_lock: impl AsyncFn(u64) -> bool) {
    let client = connected(at(server.url())).await;
    for (rule, holders) in [(Rule::Plain, 1), (Rule::Shared, 1), (Rule::Shared, 2)] {
        let guards =
            try_join_all((0..holders).map(|_| rule.on(&client, "key").acquire())).await.unwrap();
        assert!(!try_lock(60).await, "it entered beside {rule:?}");
        try_join_all(guards.into_iter().map(|guard| guard.release())).await.unwrap();
    }

    let start = Instant::now();
    assert!(try_lock(2).await);
    let waiters = [Rule::Plain, Rule::Shared]
        .map(|rule| rule.on(&client, "key").run(async { start.elapsed() }));
    assert!(try_join_all(waiters).await.unwrap().iter().all(|&waited| waited >= ms(1990)));
}

async fn rslock() {
    let server = RedisServer::start();
    let manager = rslock::LockManager::new(vec![server.url()]);
    assert_mutual_exclusion(&server, async |seconds| {
        manager.lock(STORED.as_bytes(), secs(seconds)).await.is_ok()
    })
    .await;
}

async fn redis_py() {
    const TRY_LOCK: &str = "import redis, sys
_, url, key, seconds = sys.argv
print(redis.from_url(url).lock(key, timeout=int(seconds)).acquire(blocking=False))";
    let server = RedisServer::start();
    assert_mutual_exclusion(&server, async |seconds| {
        let python = Command::new("/usr/bin/python3")
            .args(["-c", TRY_LOCK, &server.url(), STORED, &seconds.to_string()])
            .output();
        let output = python.expect("Python");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout.starts_with(b"True")
    })
    .await;
}
