//! `cooldown`, `on_drop` and `shutdown`, timed exactly on a paused clock.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cluster_lock::{Client, Error, cluster_lock, concurrency_limit, rate_limit};
use futures_util::FutureExt;
use testbed::{assert_error, isolated, ms, secs};
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use crate::{Log, use_memory};

/// Drops `call` after a second, and tells when `key` is next free, in milliseconds from the start.
async fn free_after_drop(key: &str, call: impl Future) -> u128 {
    let start = Instant::now();
    assert!(timeout(secs(1), call).await.is_err());
    use_memory().lock(key).timeout("1h").run(async {}).await.unwrap();
    start.elapsed().as_millis()
}

#[tokio::test(start_paused = true)]
async fn the_cooldown_is_a_second_unless_it_is_set() {
    macro_rules! call {
        ($($options:tt)*) => {{
            #[cluster_lock("'key'" $($options)*)]
            async fn call() -> Result<(), Error> {
                pending().await
            }
            free_after_drop("key", call()).await
        }};
    }

    use_memory();
    assert_eq!(call!(), 2000);
    assert_eq!(call!(, on_drop = "cancel", cooldown = 0), 1000);
    assert_eq!(call!(, cooldown = "250ms"), 1250);
    assert_eq!(call!(, shared), 1000);
    assert_eq!(call!(, shared, cooldown = 3), 4000);
    assert_eq!(call!(, at_least = 10), 10_000);
    assert_eq!(call!(, at_least = 1.5), 2000);
}

#[tokio::test(start_paused = true)]
async fn during_a_cooldown_the_key_shows_as_finished_and_one_try_is_busy() {
    let client = isolated();
    assert!(timeout(secs(1), client.lock("key").run(pending::<()>())).await.is_err());
    let start = Instant::now();
    client.flush().await;
    assert_error!(client.lock("key").timeout(0).run(async {}).await, Busy);
    let holding = client.inspect("key").await.unwrap().unwrap().holders.remove(0);
    assert_eq!((holding.finished, holding.expires_in), (true, Some(secs(1))));
    assert_eq!(start.elapsed(), ms(0));

    assert!(matches!(client.revoke("key").await, Ok(cluster_lock::Revocation::Freed(_))));
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test]
async fn a_cooldown_that_is_no_time_is_a_config_error() {
    for cooldown in ["-1", "soon", "forever"] {
        let error = assert_error!(isolated().lock("k").cooldown(cooldown).acquire().await, Config);
        assert!(error.to_string().contains("cooldown"), "{error}");
        assert_error!(Client::builder().cooldown(cooldown).build(), Config);
    }
}

#[derive(Default)]
struct Ledger {
    done: AtomicBool,
}

impl Ledger {
    #[rate_limit(limit = 100, per = 1)]
    #[cluster_lock("outer:{id}")]
    #[cluster_lock("inner:{id}", on_drop = "finish", when = guarded, fallback = |_| Ok(id.len()))]
    #[concurrency_limit(max = 1)]
    async fn post(self: Arc<Self>, id: &str, guarded: bool) -> Result<usize, Error> {
        sleep(secs(5)).await;
        self.done.store(true, SeqCst);
        Ok(0)
    }
}

#[tokio::test(start_paused = true)]
async fn a_finishing_body_keeps_every_lock_of_its_stack() {
    use_memory();
    for key in ["outer:7", "inner:7"] {
        let ledger = Arc::<Ledger>::default();
        assert_eq!(free_after_drop(key, ledger.clone().post("7", true)).await, 5000);
        assert!(ledger.done.load(SeqCst));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unguarded_body_keeps_the_locks_around_it() {
    use_memory();
    let ledger = Arc::<Ledger>::default();
    assert_eq!(free_after_drop("outer:7", ledger.clone().post("7", false)).await, 5000);
    assert!(ledger.done.load(SeqCst));
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_is_evicted_under_a_nested_body_cools_down() {
    let (client, start) = (use_memory(), Instant::now());
    let mut parked = Box::pin(client.lock("inner").run_to_end(pending::<()>()));
    let outer = client.lock("outer").duration(5).run(timeout(secs(1), &mut parked));
    outer.await.unwrap().unwrap_err();
    client.lock("outer").run(async {}).await.unwrap();
    assert!(start.elapsed() >= secs(6), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_would_outlive_a_hold_that_has_ended_does_not_start() {
    let client = isolated();
    let mut nested = None;
    let outer = client.lock("outer").duration(5).run(async {
        // The clock moves at the first poll of `advance`, so this poll outlasts the hold.
        tokio::time::advance(secs(6)).now_or_never();
        assert_error!(cluster_lock::confirmed_blocking(), Expired);
        nested = client.lock("inner").run_to_end(async {}).now_or_never();
    });
    assert_error!(outer.await, Expired);
    assert!(!assert_error!(nested.unwrap(), Lost).body_started());
}

#[tokio::test(start_paused = true)]
async fn an_unguarded_body_finishes_too() {
    use_memory();
    let ledger = Arc::<Ledger>::default();
    assert_eq!(free_after_drop("inner:7", ledger.clone().post("7", false)).await, 1000);
    sleep(secs(5)).await;
    assert!(ledger.done.load(SeqCst));
}

#[tokio::test(start_paused = true)]
async fn the_duration_of_an_enclosing_hold_stops_a_finishing_body() {
    let client = use_memory();
    let call =
        client.lock("outer").duration(5).run(client.lock("inner").run_to_end(pending::<()>()));
    assert_eq!(free_after_drop("outer", call).await, 6000);
}

#[cluster_lock("'key'", on_drop = "finish")]
async fn fails_late() -> Result<(), Error> {
    sleep(secs(2)).await;
    tracing::info!("still here");
    panic!("out of ink");
}

#[tokio::test(start_paused = true)]
async fn a_finishing_body_keeps_its_span_and_its_panic_is_logged() {
    use_memory();
    let log = Log::capture();
    let call = fails_late().instrument(tracing::info_span!("request"));
    assert_eq!(free_after_drop("key", call).await, 3000);
    for text in ["still here", "out of ink"] {
        assert!(matches!(&log.lines_with(text)[..], [line] if line.contains("request")), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_still_waits_gets_the_panic() {
    use_memory();
    let panic = tokio::spawn(fails_late()).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"out of ink"));
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_waits_at_once_and_bodies_at_the_end_of_the_grace() {
    let (client, start) = (use_memory(), Instant::now());
    let quota = || client.rate_limit("key", 1, "1h").timeout("2h").check();
    quota().await.unwrap();
    let at = async |call: tokio::task::JoinHandle<_>| (call.await.unwrap(), start.elapsed());
    let (body, waiter, rate_waiter, ()) = tokio::join!(
        at(tokio::spawn(client.lock("key").run_to_end(pending::<()>()))),
        at(tokio::spawn(client.lock("key").run(async {}))),
        at(tokio::spawn(async move { quota().await.map(drop) })),
        async {
            sleep(ms(100)).await;
            cluster_lock::shutdown("10s").await;
        }
    );
    assert!(matches!(body, (Err(Error::Lost { .. }), at) if at == ms(10_100)), "{body:?}");
    for refused in [waiter, rate_waiter] {
        assert!(matches!(refused, (Err(Error::ShuttingDown), at) if at == ms(100)), "{refused:?}");
    }
    assert!(start.elapsed() < ms(10_120));
    isolated().lock("key").run(async {}).await.unwrap();
    assert_eq!(start.elapsed(), ms(11_100));
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_no_more_than_a_second_for_a_guard() {
    let (client, start) = (isolated(), Instant::now());
    let _guard = client.lock("key").acquire().await.unwrap();
    client.shutdown(10).await;
    assert!((secs(10)..=secs(11)).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_grace_that_is_no_time_is_logged_and_counts_as_none() {
    use_memory();
    let (client, log) = (isolated(), Log::capture());
    client.shutdown("soon").await;
    assert_eq!(log.lines_with("invalid grace").len(), 1);
    assert_error!(client.lock("key").acquire().await, ShuttingDown);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_goes_on_when_it_is_dropped() {
    fn sendable<F: Send>(future: F) -> F {
        future
    }

    let body = tokio::spawn(use_memory().lock("key").run(pending::<()>()));
    sleep(ms(100)).await;
    timeout(secs(1), sendable(cluster_lock::shutdown(10))).await.unwrap_err();
    assert_error!(timeout(secs(10), body).await.unwrap().unwrap(), Lost);
}
