//! What a `metrics` recorder hears.

use std::cell::RefCell;
use std::future::pending;

use cluster_lock::OnUnavailable;
use metrics::{
    Counter, Gauge, Histogram, Key, KeyName, Metadata, NoopRecorder, Recorder, SharedString, Unit,
};
use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};
use testbed::{RedisServer, assert_error, client, isolated, secs};
use tokio::time::sleep;

/// A sorted line for each series, with its labels and its count or its samples.
fn series(snapshotter: &Snapshotter) -> Vec<String> {
    let mut lines = Vec::new();
    for (key, _, _, value) in snapshotter.snapshot().into_vec() {
        let name = key.key().name().strip_prefix("cluster_lock_").unwrap();
        let labels = key.key().labels();
        let labels: String = labels.map(|l| format!(" {}={}", l.key(), l.value())).collect();
        lines.push(match value {
            DebugValue::Counter(count) => format!("{name}{labels} {count}"),
            DebugValue::Histogram(samples) => format!("{name}{labels} {samples:.0?}"),
            DebugValue::Gauge(level) => format!("{name}{labels} {level}"),
        });
    }
    lines.sort();
    lines
}

#[tokio::test(start_paused = true)]
async fn waits_holds_and_outcomes_go_by_name() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let client = isolated();

    let lock = |key| client.lock(key).name("job");
    let (first, second, third) = tokio::join!(
        biased;
        lock("a").run(sleep(secs(5))),
        lock("a").timeout(2).run(async {}),
        lock("a").duration(7).run(pending::<()>()),
    );
    first.unwrap();
    assert_error!(second, Busy);
    assert_error!(third, Expired);
    lock("b").run(async {}).await.unwrap();

    let limit = || client.concurrency_limit("a", 1).name("pdf").acquire();
    let permit = limit().await.unwrap();
    assert_error!(limit().await, AtCapacity);
    drop(permit);

    let rate = || client.rate_limit("a", 1, 60).name("sms").check();
    rate().await.unwrap();
    assert_error!(rate().await, RateLimited);

    assert_eq!(
        series(&recorder.snapshotter()),
        [
            "calls_total name=job outcome=admitted 3",
            "calls_total name=job outcome=busy 1",
            "calls_total name=pdf outcome=admitted 1",
            "calls_total name=pdf outcome=at_capacity 1",
            "calls_total name=sms outcome=admitted 1",
            "calls_total name=sms outcome=rate_limited 1",
            "hold_seconds name=job [5, 7, 0]",
            "hold_seconds name=pdf [0]",
            "stopped_total name=job outcome=expired 1",
            "wait_seconds name=job [0, 2, 5, 0]",
            "wait_seconds name=pdf [0, 0]",
            "wait_seconds name=sms [0, 0]",
        ]
    );
}

/// A release is given up on the library's own thread, so this recorder is global.
#[tokio::test]
async fn faults_are_counted() {
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    let mut redis = RedisServer::start();
    let client = client(redis.url());

    let lock = || client.lock("key").name("faulty").timeout(5).lease(4);
    assert_error!(lock().run(async { redis.run(&["FLUSHALL"]) }).await, Lost);
    lock().run(async { redis.stop() }).await.unwrap();
    client.flush().await;
    assert_error!(lock().timeout(0).acquire().await, Unavailable);
    let rate = client.rate_limit("key", 1, 60).name("faulty");
    let open = rate.on_unavailable(OnUnavailable::Run).check();
    open.await.unwrap();

    // The failed release is counted on a thread of its own, and each snapshot resets the counters.
    let mut counts = std::collections::BTreeSet::new();
    testbed::eventually("the failed release is counted", || {
        let is_news = |line: &String| line.contains("_total name=faulty") && !line.ends_with(" 0");
        counts.extend(series(&snapshotter).into_iter().filter(is_news));
        counts.iter().any(|line| line.starts_with("failed_releases"))
    })
    .await;
    let counts = Vec::from_iter(counts);
    assert_eq!(
        counts,
        [
            "calls_total name=faulty outcome=admitted 3",
            "calls_total name=faulty outcome=unavailable 1",
            "failed_releases_total name=faulty 1",
            "stopped_total name=faulty outcome=lost 1",
            "unguarded_total name=faulty 1",
        ]
    );
}

thread_local! {
    static LABELLED: RefCell<Vec<String>> = RefCell::default();
}

/// A recorder without state of its own, like the one that stands in when none is installed.
struct Stateless<const LISTENS: bool>;

impl<const LISTENS: bool> Stateless<LISTENS> {
    fn register<T>(key: &Key, metric: impl FnOnce(&dyn Recorder) -> T) -> T {
        if key.labels().next().is_some() {
            LABELLED.with_borrow_mut(|names| names.push(key.name().to_owned()));
        }
        if LISTENS { metric(&DebuggingRecorder::new()) } else { metric(&NoopRecorder) }
    }
}

impl<const LISTENS: bool> Recorder for Stateless<LISTENS> {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        Self::register(key, |inner| inner.register_counter(key, metadata))
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        Self::register(key, |inner| inner.register_gauge(key, metadata))
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        Self::register(key, |inner| inner.register_histogram(key, metadata))
    }
}

#[tokio::test]
async fn labels_are_made_only_for_a_recorder_that_listens() {
    let recorders: [(&dyn Recorder, _); 2] = [(&Stateless::<false>, 0), (&Stateless::<true>, 3)];
    for (recorder, series) in recorders {
        let _installed = metrics::set_default_local_recorder(recorder);
        isolated().lock("key").run(async {}).await.unwrap();
        assert_eq!(LABELLED.take().len(), series);
    }
}
