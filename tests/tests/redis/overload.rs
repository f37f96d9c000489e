//! An outage under a steady flow of calls. The `overload` benchmark has the same at full size.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::task::JoinSet;
use tokio::time::interval;

use crate::rig::*;

const HOLDERS: usize = 20;
const CALLS_A_SECOND: usize = 2000;
const OUTAGE: Duration = secs(4);
/// A holder that is starved of renewals after the outage loses its lock within the test.
const LEASE: Duration = secs(12);

/// With the restart pause, which is what keeps holders apart when Redis is killed.
fn client_of(server: &RedisServer) -> Client {
    Client::builder().url(server.url()).lease(LEASE).build().unwrap()
}

/// Starts a body on each key, which calls `step` whenever it is polled, until that returns false.
async fn start_holders(
    client: &Client,
    step: impl Fn(usize) -> bool + Clone + Send + 'static,
) -> JoinSet<Result<(), Error>> {
    let room = Room::default();
    let hold = |key| {
        let (room, step) = (room.clone(), step.clone());
        let body = async move {
            while step(key) {
                sleep(ms(20)).await;
            }
        };
        client.lock(format!("held:{key}")).run(async move { room.during(body).await })
    };
    let holders = (0..HOLDERS).map(hold).collect();
    eventually("all hold their locks", || room.inside() == HOLDERS).await;
    holders
}

/// Makes calls on new keys for the length of the outage, and returns them.
async fn flood(client: &Client) -> JoinSet<Result<(), Error>> {
    let (mut calls, mut pace) = (JoinSet::new(), interval(ms(10)));
    for _ in 0..OUTAGE.as_millis() / 10 {
        pace.tick().await;
        for _ in 0..CALLS_A_SECOND / 100 {
            calls.spawn(client.lock(calls.len()).run(async {}));
        }
    }
    calls
}

async fn assert_all_succeed(what: &str, calls: JoinSet<Result<(), Error>>) {
    let outcomes = within(secs(60), what, calls.join_all()).await;
    let errors = Vec::from_iter(outcomes.into_iter().filter_map(Result::err));
    assert!(errors.is_empty(), "{what}: {} failed, the first with {}", errors.len(), errors[0]);
}

#[tokio::test]
async fn holders_outlive_a_frozen_server_and_the_backlog_drains() {
    if Child::has_run_apart() {
        return;
    }
    let server = RedisServer::start();
    let client = client_of(&server);
    let working = Arc::new(AtomicBool::new(true));
    let still_working = working.clone();
    let holders = start_holders(&client, move |_| still_working.load(SeqCst)).await;

    server.freeze();
    let calls = flood(&client).await;
    server.resume();
    assert_all_succeed("the calls end", calls).await;

    working.store(false, SeqCst);
    assert_all_succeed("the holders end", holders).await;
    eventually("nothing is left", || server.leftovers("cluster-lock").is_empty()).await;
}

#[tokio::test]
async fn holders_stop_before_their_successors_start_on_a_killed_server() {
    if Child::has_run_apart() {
        return;
    }
    let mut server = RedisServer::start();
    let client = client_of(&server);
    let succeeded: Arc<[AtomicBool; HOLDERS]> = Arc::default();
    let overlaps = Arc::new(AtomicUsize::new(0));
    let step = {
        let (succeeded, overlaps) = (succeeded.clone(), overlaps.clone());
        move |key: usize| {
            overlaps.fetch_add(succeeded[key].load(SeqCst).into(), SeqCst);
            true
        }
    };
    let holders = start_holders(&client, step).await;

    server.stop();
    let calls = flood(&client).await;
    server.restart();

    // The rival has a client and a runtime of its own, so the backlog does not slow it.
    let rival = client_of(&server);
    let successors = elsewhere(async move {
        let enter = |key| {
            let entered: &AtomicBool = &succeeded[key];
            rival.lock(format!("held:{key}")).run(async { entered.store(true, SeqCst) })
        };
        try_join_all((0..HOLDERS).map(enter)).await
    });
    assert_all_succeed("the calls end", calls).await;
    soon("the successors enter", successors).await.unwrap();
    for outcome in soon("the holders learn of it", holders.join_all()).await {
        assert_error!(outcome, Lost);
    }
    assert_eq!(overlaps.load(SeqCst), 0);
}
