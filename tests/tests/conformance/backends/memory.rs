//! `memory://`, also as applications' own tests use it: on a paused clock, and one runtime a test.

use std::future::pending;

use cluster_lock::Client;
use testbed::{Rule, assert_error, elsewhere, forbidden, isolated, ms, secs};
use tokio::join;
use tokio::time::{Instant, advance, sleep};

use super::Backend;
use crate::suite;

#[test]
fn conforms() {
    suite::run(|| Memory);
}

struct Memory;

impl Backend for Memory {
    fn url(&self) -> String {
        "memory://".to_owned()
    }

    /// Its state is private. The `growth` test measures the heap instead.
    fn leftovers(&self, _prefix: &str) -> Vec<String> {
        Vec::new()
    }

    fn variables(&self) -> Option<Vec<(&'static str, String)>> {
        None
    }
}

/// A key that is freed by expiry may be noticed as much as 750 ms later.
#[track_caller]
fn assert_at(start: Instant, seconds: u64) {
    let now = start.elapsed();
    assert!((secs(seconds)..secs(seconds) + ms(750)).contains(&now), "at {now:?}, not {seconds} s");
}

#[tokio::test(start_paused = true)]
async fn by_default_a_call_waits_two_minutes_and_holds_five() {
    let (a, b, start) = (isolated(), isolated(), Instant::now());
    let holder = async {
        assert_error!(a.lock("key").run(pending::<()>()).await, Expired);
        assert_at(start, 300);
    };
    let waiter = async {
        assert_error!(
            b.concurrency_limit("key", 1)
                .run(a.concurrency_limit("key", 1).run(forbidden()))
                .await
                .unwrap(),
            AtCapacity
        );
        assert_error!(b.lock("key").at_least(1).run(forbidden()).await, Busy);
        assert_at(start, 0);
        assert_error!(b.lock("key").run(forbidden()).await, Busy);
        assert_at(start, 120);
        b.lock("key").timeout("1h").run(async {}).await.unwrap();
        assert_at(start, 301);
    };
    join!(biased; holder, waiter);
}

#[tokio::test(start_paused = true)]
async fn a_hold_survives_any_leap_of_the_clock() {
    let (a, b) = (isolated(), isolated());
    let call = a.lock("key").duration("forever").run(async {
        sleep(secs(3600)).await;
        advance(secs(86_400 * 365)).await;
        Rule::Plain.on(&b, "key").is_free().await
    });
    assert!(!call.await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn at_least_and_leaked_guards_end_on_the_paused_clock() {
    let (a, b, start) = (isolated(), isolated(), Instant::now());
    a.lock("job").at_least("1h").run(async {}).await.unwrap();
    std::mem::forget(a.lock("leaked").duration("10m").acquire().await.unwrap());
    std::mem::forget(a.lock("leaked here").duration("20m").acquire().await.unwrap());
    for (client, key, seconds) in
        [(&b, "leaked", 600), (&a, "leaked here", 1200), (&b, "job", 3600)]
    {
        client.lock(key).timeout("2h").run(async {}).await.unwrap();
        assert_at(start, seconds);
    }
}

#[tokio::test]
async fn isolation_keeps_runtimes_apart() {
    let shared = Client::builder().url("memory://").prefix("isolation").build().unwrap();
    for (client, apart) in [(isolated(), true), (shared, false)] {
        for rule in [Rule::Plain, Rule::Permit(1)] {
            let _guard = rule.on(&client, "key").acquire().await.unwrap();
            assert!(!tokio::spawn(rule.on(&client, "key").is_free()).await.unwrap());
            let there = client.clone();
            assert_eq!(
                elsewhere(async move { rule.on(&there, "key").is_free().await }).await,
                apart
            );
        }
    }
}
