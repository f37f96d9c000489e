//! What each algorithm admits, and whose quota a call spends.

use std::time::Duration;

use cluster_lock::{Algorithm, Error, RateLimit};
use futures_util::future::join_all;
use testbed::{isolated, ms, secs};
use tokio::time::{advance, sleep};

use crate::{ALGORITHMS, DAY, admitted, on_both_backends, retry_after};

#[tokio::test]
async fn simultaneous_calls_are_each_counted() {
    on_both_backends(async |client, algorithm| {
        let limit = || client.rate_limit("ann", 10, DAY).algorithm(algorithm);
        assert_eq!(admitted(200, limit).await, 10);
    })
    .await;
}

#[tokio::test]
async fn a_refused_call_spends_nothing() {
    on_both_backends(async |client, algorithm| {
        let spend = |cost| client.rate_limit("ann", 10, DAY).algorithm(algorithm).cost(cost);
        let quota = spend(7).check().await.unwrap();
        assert_eq!((quota.limit, quota.remaining), (10, 3));
        assert_eq!(admitted(5, || spend(4)).await, 0);
        assert_eq!(spend(3).check().await.unwrap().remaining, 0);
    })
    .await;
}

#[tokio::test]
async fn a_changed_limit_applies_to_what_is_spent() {
    on_both_backends(async |client, algorithm| {
        let at_most = |limit| client.rate_limit("ann", limit, DAY).algorithm(algorithm);
        assert_eq!(admitted(9, || at_most(5)).await, 5);
        assert_eq!(admitted(9, || at_most(8)).await, 3);
        assert!(retry_after(at_most(2).check().await) <= DAY);

        let together = join_all([9, 9, 11].map(|limit| at_most(limit).check())).await;
        let left = together.iter().map(|outcome| Some(outcome.as_ref().ok()?.remaining));
        assert_eq!(left.collect::<Vec<_>>(), [Some(0), None, Some(1)]);
    })
    .await;
}

#[tokio::test]
async fn the_largest_settings_are_counted_exactly() {
    on_both_backends(async |client, algorithm| {
        let limit = client.rate_limit("ann", u32::MAX, DAY * 3650).algorithm(algorithm);
        let quota = limit.clone().cost(u32::MAX).check().await.unwrap();
        assert_eq!((quota.remaining, quota.reset_after), (0, DAY * 3650));
        assert!(retry_after(limit.cost(u32::MAX).check().await) > DAY * 3649);
    })
    .await;
}

#[tokio::test]
async fn keys_names_periods_and_locks_do_not_interfere() {
    on_both_backends(async |client, algorithm| {
        let lock = client.lock("ann").timeout(0).acquire().await.unwrap();
        let permit = client.concurrency_limit("ann", 1).acquire().await.unwrap();
        let limits = [
            ("", "ann", DAY),
            ("", "bob", DAY),
            ("", "ann", DAY * 2),
            ("sms", "ann", DAY),
            ("sms", "ann:x", DAY),
            ("sms:ann", "x", DAY),
            ("{sms}", "}\r\n\0 {}", DAY),
        ];
        for (name, key, per) in limits {
            let limit = || client.rate_limit(key, 1, per).name(name).algorithm(algorithm);
            assert_eq!(admitted(2, limit).await, 1, "{name:?} {key:?} {per:?}");
        }
        permit.release().await.unwrap();
        lock.release().await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn only_a_fixed_window_starts_afresh_at_its_edge() {
    let client = isolated();
    for (algorithm, after_the_edge) in ALGORITHMS.into_iter().zip([1, 10, 2]) {
        let limit = || client.rate_limit("ann", 10, 10).algorithm(algorithm);
        assert_eq!(admitted(1, limit).await, 1);
        advance(secs(9)).await;
        assert_eq!(admitted(9, limit).await, 9);
        advance(secs(1)).await;
        assert_eq!(admitted(20, limit).await, after_the_edge, "{algorithm:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_drained_bucket_admits_its_plain_rate() {
    let client = isolated();
    let limit = || client.rate_limit("ann", 30, 1).algorithm(Algorithm::Bucket).burst(5);
    assert_eq!(admitted(9, limit).await, 5);
    let mut sustained = 0;
    for _ in 0..1000 {
        sleep(ms(10)).await;
        sustained += admitted(2, limit).await;
    }
    assert_eq!(sustained, 300);
}

#[tokio::test]
async fn the_body_runs_only_when_admitted() {
    let limit = isolated().rate_limit("ann", 1, DAY);
    assert_eq!(limit.clone().run(async { 7 }).await.unwrap(), 7);
    let refusal = limit.run(async { panic!("the body ran") }).await.unwrap_err();
    assert!(matches!(refusal, Error::RateLimited { .. }) && !refusal.body_started());
    assert!(refusal.to_string().contains("ann"), "{refusal}");
}

#[tokio::test]
async fn a_nested_call_is_charged_too() {
    let limit = isolated().rate_limit("ann", 2, DAY);
    let nested = limit.clone().run(admitted(3, || limit.clone()));
    assert_eq!(nested.await.unwrap(), 1);
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let client = isolated();
    let ten = || client.rate_limit("ann", 10, 1);
    let bucket = || ten().algorithm(Algorithm::Bucket);
    let cases: [(RateLimit, &str); 12] = [
        (client.rate_limit("ann", -1, 1), "limit"),
        (client.rate_limit("ann", 1, 0), "per"),
        (client.rate_limit("ann", 1, "10us"), "per"),
        (client.rate_limit("ann", 1, "forever"), "per"),
        (client.rate_limit("ann", 1, Duration::MAX), "per"),
        (ten().cost(-1), "cost"),
        (ten().cost(11), "cost"),
        (ten().burst(5), "burst"),
        (ten().timeout("soon"), "timeout"),
        (bucket().burst(0), "burst"),
        (bucket().burst(u32::MAX), "burst"),
        (bucket().burst(2).cost(3), "cost"),
    ];
    for (limit, name) in cases {
        let error = limit.check().await.unwrap_err();
        assert!(
            matches!(error, Error::Config { setting, .. } if setting == name),
            "{name}: {error}"
        );
    }
    assert!(bucket().burst(20).cost(20).check().await.is_ok());
    let empty = client.rate_limit("", 1, 1).check().await;
    assert!(matches!(empty, Err(Error::Key { .. })));
}

#[tokio::test]
async fn an_empty_batch_is_admitted_and_spends_nothing() {
    let limit = isolated().rate_limit("ann", 1, 60);
    for cost in [0, 1, 0] {
        assert_eq!(limit.clone().cost(cost).check().await.unwrap().counted, cost > 0);
    }
}
