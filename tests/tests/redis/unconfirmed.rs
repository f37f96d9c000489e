//! A body runs only on a fresh confirmation of its lease.
//!
//! Each call is a task of its own, so that only the library's wake-ups can resume it.

use std::convert::Infallible;
use std::io::{Read, Seek};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::routing::get;
use cluster_lock::http::{KeyBy, LockLayer};
use cluster_lock::{OnLost, OnUnavailable, OnUnconfirmed, cluster_lock};
use futures_util::{FutureExt, stream};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tokio::spawn;
use tokio::task::JoinHandle;
use tower::ServiceExt;

use crate::rig::*;

/// How long a confirmation lasts on Redis.
const WINDOW: Duration = secs(2);
/// How long after a loss a successor may start. The time of a poll is read a little after the poll
/// begins, so polls are held to this bound and not to [`WINDOW`].
const SUCCESSOR_STARTS: Duration = ms(2500);
const OUTAGE: Duration = secs(6);

#[test]
fn a_body_runs_only_on_a_fresh_confirmation() {
    concurrently![
        locks_and_permits_pause_and_keep_their_keys,
        a_paused_body_is_lost_if_its_key_is_gone,
        a_paused_body_is_lost_when_its_lease_ends,
        duration_ends_a_paused_body,
        nested_calls_pause,
        a_nested_call_pauses_inside_one_that_runs_on,
        a_key_list_pauses,
        the_layer_pauses_a_handler_and_a_streaming_response,
        the_attribute_pauses_unless_it_opts_out,
        the_opt_outs_run_on,
        a_body_that_runs_on_is_still_stopped_when_it_is_lost,
        confirmed_wakes_every_task_that_waits,
        confirmed_fails_in_every_task_if_the_key_is_gone,
        a_link_too_slow_for_the_window_says_so,
        zookeeper_and_memory_never_pause,
    ];
}

/// A body that wants to be polled all the time, and notes when it was. Clones share the notes.
#[derive(Clone, Default)]
struct Work(Arc<Mutex<Progress>>);

#[derive(Default)]
struct Progress {
    last_poll: Option<Instant>,
    may_finish: bool,
}

impl Work {
    fn body(&self) -> impl Future<Output = ()> + use<> {
        let work = self.clone();
        async move {
            while !work.note_poll() {
                sleep(ms(10)).await;
            }
        }
    }

    /// Returns whether the body may finish.
    fn note_poll(&self) -> bool {
        let mut progress = self.0.lock().unwrap();
        progress.last_poll = Some(Instant::now());
        progress.may_finish
    }

    fn last_poll(&self) -> Option<Instant> {
        self.0.lock().unwrap().last_poll
    }

    async fn until_polled(&self) {
        let before = self.last_poll();
        eventually("the body is polled", || self.last_poll() > before).await;
    }

    #[track_caller]
    fn assert_paused(&self, cut: Instant) {
        let ran_for = self.last_poll().unwrap().saturating_duration_since(cut);
        assert!(ran_for < SUCCESSOR_STARTS, "the body ran for {ran_for:?} of the outage");
    }

    fn finish(&self) {
        self.0.lock().unwrap().may_finish = true;
    }
}

type Call<T = ()> = JoinHandle<Result<T, Error>>;

/// Starts the call that `call` makes of a body.
fn start<F>(call: impl FnOnce(Work) -> F) -> (Work, JoinHandle<F::Output>)
where
    F: Future<Output: Send> + Send + 'static,
{
    let work = Work::default();
    (work.clone(), spawn(call(work)))
}

async fn outcome<T>(call: JoinHandle<T>) -> T {
    soon("the call ends", call).await.unwrap()
}

/// Cuts the link once the body runs, and returns when that was.
async fn cut_off(proxy: &Proxy, work: &Work) -> Instant {
    work.until_polled().await;
    proxy.blackhole_all();
    Instant::now()
}

/// Asserts that the body is paused by an outage, and that its call succeeds afterwards.
async fn assert_pauses<T>(proxy: &Proxy, (work, call): (Work, Call<T>)) -> T {
    let cut = cut_off(proxy, &work).await;
    sleep(OUTAGE).await;
    work.assert_paused(cut);
    proxy.heal();
    work.finish();
    outcome(call).await.unwrap()
}

/// Asserts that the body is still polled late in an outage, and that its call succeeds afterwards.
async fn assert_runs_on(proxy: &Proxy, (work, call): (Work, Call)) {
    cut_off(proxy, &work).await;
    sleep(WINDOW * 2).await;
    work.until_polled().await;
    proxy.heal();
    work.finish();
    outcome(call).await.unwrap();
}

async fn locks_and_permits_pause_and_keep_their_keys() {
    join_all(RULES.map(async |rule| {
        let rig = Rig::start().await;
        let (work, call) = start(|work| rule.on(&rig.a, "key").run(work.body()));
        // The second outage finds the state that the first has left.
        for _ in 0..2 {
            let cut = cut_off(&rig.proxy, &work).await;
            sleep(OUTAGE).await;
            work.assert_paused(cut);
            assert!(!rival_of(rule).on(&rig.b, "key").is_free().await, "{rule:?}");
            rig.proxy.heal();
        }
        work.finish();
        outcome(call).await.unwrap();
        rig.assert_clean().await;
    }))
    .await;
}

async fn a_paused_body_is_lost_if_its_key_is_gone() {
    let rig = Rig::start().await;
    let (work, call) = start(|work| rig.a.lock("key").run(work.body()));
    let cut = cut_off(&rig.proxy, &work).await;
    sleep(OUTAGE).await;
    rig.server.run(&["FLUSHALL"]);
    rig.proxy.heal();
    assert!(assert_error!(outcome(call).await, Lost).body_started());
    work.assert_paused(cut);
}

async fn a_paused_body_is_lost_when_its_lease_ends() {
    let rig = Rig::start().await;
    let (work, call) = start(|work| rig.a.lock("key").lease(8).run(work.body()));
    let cut = cut_off(&rig.proxy, &work).await;
    assert_error!(outcome(call).await, Lost);
    assert_took(cut, secs(4), secs(8));
    work.assert_paused(cut);
}

async fn duration_ends_a_paused_body() {
    let rig = Rig::start().await;
    let (work, call) = start(|work| rig.a.lock("key").duration(10).run(work.body()));
    // A lease is no longer than `duration`, so only renewals make it outlast that.
    let began = Instant::now();
    sleep(secs(4)).await;
    let cut = cut_off(&rig.proxy, &work).await;
    assert_error!(outcome(call).await, Expired);
    // The call then waits up to a second for its release.
    assert_took(began, secs(9), secs(11));
    work.assert_paused(cut);
}

async fn nested_calls_pause() {
    join_all(["outer", "inner"].map(async |key| {
        let rig = Rig::start().await;
        let nested = |work: Work| rig.a.lock("outer").run(rig.a.lock(key).run(work.body()));
        assert_pauses(&rig.proxy, start(nested)).await.unwrap();
    }))
    .await;
}

async fn a_nested_call_pauses_inside_one_that_runs_on() {
    join_all(["outer", "inner"].map(async |key| {
        let rig = Rig::start().await;
        let outer = rig.a.lock("outer").on_unconfirmed(OnUnconfirmed::Run);
        let nested = |work: Work| outer.run(rig.a.lock(key).run(work.body()));
        assert_pauses(&rig.proxy, start(nested)).await.unwrap();
    }))
    .await;
}

async fn a_key_list_pauses() {
    let rig = Rig::start().await;
    let call = start(|work| rig.a.lock_all(["x", "y", "z"]).run(work.body()));
    assert_pauses(&rig.proxy, call).await;
}

async fn the_layer_pauses_a_handler_and_a_streaming_response() {
    join_all(["/handler", "/stream"].map(async |path| {
        let rig = Rig::start().await;
        let layer = LockLayer::new("report", KeyBy::nothing()).client(&rig.a);
        let call = start(async move |work| {
            let text = move || work.body().map(|()| Ok::<_, Infallible>("whole"));
            let app = Router::new()
                .route("/handler", get(text.clone()))
                .route("/stream", get(async move || Body::from_stream(stream::once(text()))));
            let request = Request::get(path).body(Body::empty()).unwrap();
            let response = app.layer(layer).oneshot(request).await.unwrap();
            Ok(to_bytes(response.into_body(), 100).await.unwrap())
        });
        assert_eq!(assert_pauses(&rig.proxy, call).await, "whole");
    }))
    .await;
}

async fn the_attribute_pauses_unless_it_opts_out() {
    #[cluster_lock("'key'", client = client)]
    async fn by_default(client: Client, work: Work) -> Result<(), Error> {
        work.body().await;
        Ok(())
    }

    #[cluster_lock("'key'", client = client, on_unconfirmed = "run")]
    async fn opted_out(client: Client, work: Work) -> Result<(), Error> {
        work.body().await;
        Ok(())
    }

    let (one, other) = join!(Rig::start(), Rig::start());
    join!(
        assert_pauses(&one.proxy, start(|work| by_default(one.a.clone(), work))),
        assert_runs_on(&other.proxy, start(|work| opted_out(other.a.clone(), work))),
    );
}

async fn the_opt_outs_run_on() {
    let opt_outs: [fn(&Client) -> Hold; 4] = [
        |client| Hold::Lock(client.lock("key").on_unconfirmed(OnUnconfirmed::Run)),
        |client| Hold::Lock(client.lock("key").on_lost(OnLost::Finish)),
        |client| Hold::Limit(client.concurrency_limit("key", 1).on_unconfirmed(OnUnconfirmed::Run)),
        |client| Hold::Limit(client.concurrency_limit("key", 1).on_unavailable(OnUnavailable::Run)),
    ];
    join_all(opt_outs.map(async |hold| {
        let rig = Rig::start().await;
        assert_runs_on(&rig.proxy, start(|work| hold(&rig.a).run(work.body()))).await;
    }))
    .await;
}

async fn a_body_that_runs_on_is_still_stopped_when_it_is_lost() {
    let rig = Rig::start().await;
    let lock = rig.a.lock("key").lease(10).on_unconfirmed(OnUnconfirmed::Run);
    let (work, call) = start(|work| lock.run(work.body()));
    let cut = cut_off(&rig.proxy, &work).await;
    assert_error!(outcome(call).await, Lost);
    assert_took(cut, secs(6), secs(10));
    assert!(work.last_poll().unwrap() > cut + WINDOW * 2, "the body was paused");
}

/// Takes a guard, cuts it off, and leaves three tasks waiting in `confirmed`.
async fn await_confirmation(rig: &Rig) -> (Arc<cluster_lock::Guard>, [Call; 3]) {
    let guard = Arc::new(rig.a.lock("key").acquire().await.unwrap());
    assert!(guard.confirmed_for() <= WINDOW);
    eventually("it needs no wait", || matches!(guard.confirmed().now_or_never(), Some(Ok(()))))
        .await;

    rig.proxy.blackhole_all();
    sleep(WINDOW).await;
    assert_eq!(guard.confirmed_for(), Duration::ZERO);
    assert!(guard.expires_in() > secs(10));
    let tasks = [(); 3].map(|()| guard.clone());
    let tasks = tasks.map(|guard| spawn(async move { guard.confirmed().await }));
    sleep(secs(1)).await;
    assert!(!tasks.iter().any(Call::is_finished));
    (guard, tasks)
}

async fn confirmed_wakes_every_task_that_waits() {
    let rig = Rig::start().await;
    let (guard, tasks) = await_confirmation(&rig).await;
    rig.proxy.heal();
    for task in tasks {
        outcome(task).await.unwrap();
    }
    eventually("a confirmation lasts a while", || guard.confirmed_for() > WINDOW / 2).await;
}

async fn confirmed_fails_in_every_task_if_the_key_is_gone() {
    let rig = Rig::start().await;
    let (guard, tasks) = await_confirmation(&rig).await;
    rig.server.run(&["FLUSHALL"]);
    rig.proxy.heal();
    for task in tasks {
        assert_error!(outcome(task).await, Lost);
    }
    assert_eq!(guard.confirmed_for(), Duration::ZERO);
}

async fn a_link_too_slow_for_the_window_says_so() {
    let rig = Rig::start().await;
    // A grant would leave the body 0.3 s of its window.
    rig.proxy.delay(ms(850));
    let error = assert_error!(rig.a.lock("key").timeout(10).run(forbidden()).await, Unavailable);
    assert!(error.to_string().contains("its replies are too slow"), "{error}");
}

async fn zookeeper_and_memory_never_pause() {
    let server = ZooKeeperServer::start();
    let proxy = Proxy::start(server.addr());
    for url in [format!("zookeeper://{}", proxy.addr()), "memory://".to_owned()] {
        let lock = client(url).lock("never paused").timeout(PATIENCE);
        let guard = lock.clone().acquire().await.unwrap();
        assert!(guard.confirmed_for() > WINDOW * 2);
        guard.release().await.unwrap();
        assert_runs_on(&proxy, start(|work| lock.run(work.body()))).await;
    }
}

/// It runs in a process of its own, since the subscriber and the recorder are global.
#[tokio::test]
async fn a_pause_gives_an_event_and_a_metric() {
    if Parent::of_rerun().is_none() {
        Child::rerun(&[]).finish_within(PATIENCE * 3).await;
        return;
    }
    let mut file = tempfile::tempfile().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(file.try_clone().unwrap());
    subscriber.without_time().with_target(false).with_ansi(false).init();
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();

    let rig = Rig::start().await;
    assert_pauses(&rig.proxy, start(|work| rig.a.lock("key").name("job").run(work.body()))).await;

    let mut log = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut log)).unwrap();
    let events: Vec<_> = log.lines().filter(|line| line.contains("the body")).collect();
    let [paused, resumed] = events[..] else { panic!("not two events in {log}") };
    let fields = r#"name="job" keys=["key"]"#;
    assert_eq!(paused, format!(" WARN the lease is unconfirmed; pausing the body {fields}"));
    let start = format!(" INFO the lease is confirmed; resuming the body {fields} paused=");
    assert!(resumed.starts_with(&start), "{resumed}");

    let mut series = snapshotter.snapshot().into_vec();
    series.retain(|(key, ..)| key.key().name() == "cluster_lock_paused_total");
    let [(key, _, _, count)] = &series[..] else { panic!("not one series in {series:?}") };
    assert!(key.key().labels().eq([&metrics::Label::new("name", "job")]));
    assert_eq!(*count, DebugValue::Counter(1));
}
