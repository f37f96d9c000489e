//! `once_per`, with each way of running a body.

use std::time::Duration;

use cluster_lock::{Error, cluster_lock};
use testbed::{assert_error, ms, secs};
use tokio::time::{sleep, timeout};

use crate::{is_held, use_memory};

fn failure() -> anyhow::Error {
    anyhow::anyhow!("the work failed")
}

#[track_caller]
fn assert_done(outcome: anyhow::Result<()>) {
    assert_error!(outcome.map_err(|error| error.downcast::<Error>().unwrap()), AlreadyDone);
}

#[cluster_lock("hook:{id}", once_per = period, when = id > 0)]
async fn deliver(id: u32, period: Duration, works: bool) -> anyhow::Result<()> {
    works.then_some(()).ok_or_else(failure)?;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_ok_marks_the_key_for_the_period() {
    use_memory();
    assert_eq!(deliver(7, secs(60), false).await.unwrap_err().to_string(), "the work failed");
    deliver(7, secs(60), true).await.unwrap();
    sleep(secs(59)).await;
    assert_done(deliver(7, secs(60), true).await);
    sleep(secs(1)).await;
    deliver(7, secs(60), true).await.unwrap();
}

#[tokio::test]
async fn an_unguarded_call_does_not_mark_the_lock_around_it() {
    use_memory().lock("outer").run(deliver(0, secs(60), true)).await.unwrap().unwrap();
    assert!(!is_held("outer").await);
}

#[cluster_lock("page:{id}", once_per = 1, fallback = |_| Ok("cached"))]
fn page(id: u32) -> impl Future<Output = Result<&'static str, ()>> {
    async { Ok("computed") }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_answers_for_a_done_key() {
    use_memory();
    assert_eq!(tokio::join!(biased; page(7), page(7)), (Ok("computed"), Ok("cached")));
}

#[cluster_lock("event:{id}", once_per = "1h", on_drop = "finish")]
async fn credit(id: String) -> anyhow::Result<()> {
    sleep(secs(5)).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_body_that_outlives_its_caller_marks_the_key() {
    use_memory();
    timeout(ms(10), credit("7".into())).await.unwrap_err();
    assert_done(credit("7".into()).await);
}

#[cluster_lock("'report'", once_per = "1h", blocking, client = locks)]
fn render(locks: &cluster_lock::Client, works: bool) -> anyhow::Result<()> {
    works.then_some(()).ok_or_else(failure)?;
    Ok(())
}

#[test]
fn a_blocking_body_marks_the_key() {
    let locks = cluster_lock::Client::builder().url("memory://").prefix("once").build().unwrap();
    render(&locks, false).unwrap_err();
    render(&locks, true).unwrap();
    assert_done(render(&locks, true));
}
