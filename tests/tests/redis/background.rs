//! A release that its caller does not wait for is never lost.

use cluster_lock::{Lock, Release, cluster_lock, concurrency_limit};

use crate::rig::*;

#[test]
fn a_background_release_is_never_lost() {
    concurrently![
        the_call_returns_first_and_flush_waits,
        the_next_try_is_ordered_after_it,
        it_outlasts_a_runtime_that_stops,
        shutdown_waits_for_it,
        a_key_that_was_gone_is_no_error,
    ];
}

/// A release that was lost would leave the key for longer than any test waits.
fn lock(client: &Client) -> Lock {
    client.lock("key").lease("1h").duration("1h").release(Release::Background)
}

async fn the_call_returns_first_and_flush_waits() {
    let rig = Rig::start().await;
    let guard = lock(&rig.a).acquire().await.unwrap();
    rig.proxy.blackhole_all();
    assert!(futures_util::poll!(pin!(guard.release())).is_ready());
    let mut flush = pin!(rig.a.flush());
    stays_pending(ms(200), flush.as_mut()).await;
    rig.proxy.heal();
    flush.await;
    assert!(!rig.server.exists(STORED));
}

async fn the_next_try_is_ordered_after_it() {
    #[cluster_lock("'key'", timeout = 0, release = "background", client = locks)]
    async fn locked(locks: &Client) -> Result<(), Error> {
        Ok(())
    }
    #[concurrency_limit("'key'", max = 1, release = "background", client = locks)]
    async fn limited(locks: &Client) -> Result<(), Error> {
        Ok(())
    }
    #[cluster_lock("'key'", timeout = 0, release = "background", blocking, client = locks)]
    fn blocking(locks: &Client) -> Result<(), Error> {
        Ok(())
    }

    let rig = Rig::start().await;
    // A blocking call uses another connection, so these overtake each other's releases.
    for _ in 0..50 {
        locked(&rig.a).await.unwrap();
        blocking(&rig.a).unwrap();
        limited(&rig.a).await.unwrap();
        limited(&rig.a).await.unwrap();
    }
    rig.a.flush().await;
    assert!(!rig.server.exists(STORED));
}

async fn it_outlasts_a_runtime_that_stops() {
    let rig = Rig::start().await;
    for is_dropped in [false, true] {
        let call = lock(&rig.a).timeout(0).run(async {});
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.unwrap();
            runtime.block_on(call).unwrap();
            (!is_dropped).then_some(runtime)
        };
        let idle = tokio::task::spawn_blocking(run).await.unwrap();
        eventually("the key is freed", || !rig.server.exists(STORED)).await;
        idle.into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

async fn shutdown_waits_for_it() {
    let rig = Rig::start().await;
    lock(&rig.a).run(async { rig.proxy.delay(ms(50)) }).await.unwrap();
    let start = Instant::now();
    rig.a.shutdown(0).await;
    // On a stalled machine it may have used up its time.
    assert!(!rig.server.exists(STORED) || start.elapsed() >= ms(900));
}

async fn a_key_that_was_gone_is_no_error() {
    let rig = Rig::start().await;
    let start = Instant::now();
    let outcome = lock(&rig.a).run(async { rig.server.run(&["DEL", STORED]) }).await;
    // After a second, a renewal shows the loss.
    assert!(outcome.is_ok() || start.elapsed() >= secs(1), "{outcome:?}");
}

#[tokio::test]
async fn an_exit_waits_for_a_background_release() {
    if Parent::of_rerun().is_some() {
        let client = client(std::env::var("SERVER").unwrap());
        lock(&client).run(async {}).await.unwrap();
        // The only thread of this runtime has not yet written the release.
        std::process::exit(0);
    }
    let server = RedisServer::start();
    let mut child = Child::rerun(&[("SERVER", &server.url())]);
    eventually("the process exits", || child.exit_status().is_some()).await;
    assert!(child.exit_status().unwrap().success());
    eventually("the key is freed", || !server.exists(STORED)).await;
}
