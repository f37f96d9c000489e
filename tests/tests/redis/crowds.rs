//! Whole jobs, done by several processes through the attributes.

use std::env;

use cluster_lock::{cluster_lock, concurrency_limit};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection as Store;

use crate::rig::*;

fn worker(server: &RedisServer) -> Child {
    Child::rerun(&[("CLUSTER_LOCK_URL", &server.url()), ("CLUSTER_LOCK_LEASE", "3s")])
}

/// Starts four workers, and waits until each has called [`report_for_duty`].
async fn four_workers(server: &RedisServer) -> [Child; 4] {
    let mut workers = [(); 4].map(|()| worker(server));
    for worker in &mut workers {
        assert_eq!(worker.hear().await, "ready");
    }
    workers
}

/// In a worker: connects to the test's data, and waits for the word to start.
async fn report_for_duty(parent: &Parent) -> Store {
    let redis = redis::Client::open(env::var("CLUSTER_LOCK_URL").unwrap()).unwrap();
    let store = testbed::patient_connection(&redis).await;
    parent.say("ready");
    parent.hear();
    store
}

/// Counts itself in, and records how many are inside in all living processes.
#[concurrency_limit("'reports'", max = 10, timeout = 60)]
async fn render(mut store: Store) -> anyhow::Result<()> {
    let me = std::process::id();
    let mut enter = redis::pipe();
    enter.atomic().hincr("inside", me, 1).ignore().hvals("inside");
    let (inside,): (Vec<i64>,) = enter.query_async(&mut store).await?;
    let () = store.sadd("crowds", inside.iter().filter(|&&count| count > 0).sum::<i64>()).await?;
    sleep(ms(150)).await;
    Ok(store.hincr("inside", me, -1).await?)
}

#[tokio::test]
async fn a_limit_holds_across_processes_while_holders_are_killed() {
    if let Some(parent) = Parent::of_rerun() {
        let store = report_for_duty(&parent).await;
        return parent
            .say(try_join_all((0..50).map(|_| render(store.clone()))).await.unwrap().len());
    }
    let server = RedisServer::start();
    let mut workers = four_workers(&server).await;
    workers.iter().for_each(|worker| worker.say("go"));
    for _ in 0..2 {
        let inside = |worker: &Child| {
            server.query::<Option<i64>>(&["HGET", "inside", &worker.pid().to_string()])
        };
        let mut holder = None;
        eventually("a worker holds permits", || {
            holder = workers.iter().position(|worker| inside(worker) > Some(0));
            holder.is_some()
        })
        .await;
        // It is struck from the count first, so that the dead are never counted as inside.
        let victim = &mut workers[holder.unwrap()];
        server.run(&["HINCRBY", "inside", &victim.pid().to_string(), "-1000"]);
        victim.kill();
        *victim = worker(&server);
        assert_eq!(victim.ask("go").await, "ready");
    }
    for worker in workers {
        assert_eq!(worker.finish().await, ["50"]);
    }
    assert_eq!(server.query::<Vec<u32>>(&["SMEMBERS", "crowds"]).into_iter().max(), Some(10));
}

#[cluster_lock(["'account:' + from", "'account:' + to"], timeout = 10)]
async fn transfer(store: &mut Store, from: u8, to: u8, amount: i64) -> anyhow::Result<()> {
    for (account, change) in [(from, -amount), (to, amount)] {
        let balance: Option<i64> = store.hget("balances", account).await?;
        let () = store.hset("balances", account, balance.unwrap_or(0) + change).await?;
    }
    Ok(store.incr("transfers", 1).await?)
}

#[tokio::test]
async fn transfers_in_opposite_orders_never_deadlock_and_keep_the_total() {
    if let Some(parent) = Parent::of_rerun() {
        let store = report_for_duty(&parent).await;
        let teller = async |mut store: Store| {
            for _ in 0..25 {
                let (from, to) = (fastrand::u8(..5), fastrand::u8(..5));
                transfer(&mut store, from, to, fastrand::i64(1..1000)).await.unwrap();
            }
        };
        join_all((0..8).map(|_| teller(store.clone()))).await;
        return Client::global().unwrap().flush().await;
    }
    let server = RedisServer::start();
    let workers = four_workers(&server).await;
    workers.iter().for_each(|worker| worker.say("go"));
    join_all(workers.map(Child::finish)).await;
    assert_eq!(server.query::<u32>(&["GET", "transfers"]), 800);
    assert_eq!(server.query::<Vec<i64>>(&["HVALS", "balances"]).iter().sum::<i64>(), 0);
    assert_eq!(server.leftovers("cluster-lock"), [""; 0]);
}

#[cluster_lock("'nightly'", at_least = "1m")]
async fn nightly(work: Duration) -> Result<(), Error> {
    sleep(work).await;
    Ok(())
}

#[tokio::test]
async fn a_job_fired_on_four_processes_runs_once() {
    if let Some(parent) = Parent::of_rerun() {
        report_for_duty(&parent).await;
        return match nightly(ms(10)).await {
            Ok(()) => parent.say("ran"),
            Err(Error::Busy { .. }) => parent.say("skipped"),
            Err(error) => panic!("{error}"),
        };
    }
    let server = RedisServer::start();
    let workers = four_workers(&server).await;
    for worker in &workers {
        worker.say("go");
        sleep(ms(200)).await;
    }
    let mut outcomes = join_all(workers.map(Child::finish)).await.concat();
    outcomes.sort();
    assert_eq!(outcomes, ["ran", "skipped", "skipped", "skipped"]);
}

#[tokio::test]
async fn at_least_outlasts_a_killed_process_and_its_lease() {
    if Parent::of_rerun().is_some() {
        return nightly(secs(60)).await.unwrap();
    }
    let server = RedisServer::start();
    let mut worker = worker(&server);
    eventually("the job starts", || server.exists("cluster-lock:nightly")).await;
    server.reset_counts();
    eventually("its lease is renewed", || server.script_calls() > 0).await;
    worker.kill();
    assert!(server.pttl("cluster-lock:nightly") > 30_000);
}
