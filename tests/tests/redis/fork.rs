//! A child that is forked after the library's first use can take nothing and free nothing.
//!
//! Each test forks in a process of its own, where no other test's thread can hold a mutex.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{env, process};

use ::fork::{Fork, fork, waitpid};
use cluster_lock::{Guard, OnLost, OnUnavailable};
use futures_util::TryStreamExt;

use crate::rig::*;

const WORKERS: usize = 4;

/// A client for the server of the test that started this process.
fn new_client() -> Client {
    Client::builder().url(env::var("REDIS_URL").unwrap()).restart_pause(false).build().unwrap()
}

/// Runs `work` in each of several forked children, and asserts that all of them succeed.
fn in_forked_workers(mut work: impl AsyncFnMut()) {
    let workers = [(); WORKERS].map(|()| match fork().unwrap() {
        Fork::Parent(worker) => worker,
        Fork::Child => {
            let run = || runtime().block_on(soon("the worker ends", work()));
            process::exit(catch_unwind(AssertUnwindSafe(run)).is_err().into())
        }
    });
    assert_eq!(workers.map(|worker| waitpid(worker).unwrap()), [0; WORKERS]);
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, Error>) {
    let error = assert_error!(outcome, Config).to_string();
    assert!(error.contains("forked") && error.contains("fork before the first call"), "{error}");
}

async fn assert_every_call_is_refused(client: &Client) {
    for rule in RULES {
        assert_refused(rule.on(client, "free").run(forbidden()).await);
        assert_refused(rule.on(client, "free").on_lost(OnLost::Finish).run(forbidden()).await);
        assert_refused(rule.on(client, "key").acquire().await);
    }
    assert_refused(client.lock_all(["x", "y"]).run(forbidden()).await);
    // A fork is no outage, so limits that would admit a call during one refuse it too.
    for policy in [OnUnavailable::Refuse, OnUnavailable::Run] {
        let permit = client.concurrency_limit("free", 1).on_unavailable(policy);
        assert_refused(permit.run(forbidden()).await);
        let rate = || client.rate_limit("free", 5, 60).on_unavailable(policy);
        assert_refused(rate().run(forbidden()).await);
        assert_refused(rate().check().await);
    }
    assert_refused(client.list("*").try_collect::<Vec<_>>().await);
    assert_refused(client.inspect("key").await);
    assert_refused(client.revoke("key").await);
    assert_refused(client.diagnose().await);
    client.flush().await;
}

async fn assert_guard_is_useless(guard: Guard) {
    assert_eq!([guard.confirmed_for(), guard.expires_in()], [Duration::ZERO; 2]);
    assert_refused(guard.confirmed().await);
    assert_refused(guard.fencing_token().await);
    assert_refused(guard.release().await);
}

#[test]
fn after_the_first_call_a_forked_child_is_refused() {
    let Some(parent) = Parent::of_rerun() else {
        return runtime().block_on(async {
            let server = RedisServer::start();
            let mut holder = Child::rerun(&[("REDIS_URL", &server.url())]);
            assert_eq!(holder.hear().await, "held");
            let stored = || server.query::<Vec<u8>>(&["GET", STORED]);
            let before = stored();
            assert_eq!(holder.ask("fork").await, "the workers have exited");
            assert_eq!(server.leftovers("cluster-lock"), [STORED]);
            assert_eq!(stored(), before);
            assert!(server.pttl(STORED) > 10_000, "a worker has shortened the lease");
            holder.say("release");
            holder.finish().await;
            assert!(!server.exists(STORED));
        });
    };
    let (runtime, inherited) = (runtime(), new_client());
    let mut guard = Some(runtime.block_on(inherited.lock("key").acquire()).unwrap());
    parent.say("held");
    parent.hear();

    in_forked_workers(async || {
        assert_every_call_is_refused(&new_client()).await;
        assert_every_call_is_refused(&inherited).await;
        assert_guard_is_useless(guard.take().unwrap()).await;
        // The release of the inherited guard is one that could never end.
        inherited.flush().await;
    });
    parent.say("the workers have exited");
    parent.hear();
    runtime.block_on(guard.unwrap().release()).unwrap();
}

#[test]
fn children_forked_before_the_first_call_take_turns() {
    if Parent::of_rerun().is_none() {
        let server = RedisServer::start();
        runtime().block_on(Child::rerun(&[("REDIS_URL", &server.url())]).finish());
        return assert_eq!(server.query::<usize>(&["GET", "visits"]), WORKERS);
    }
    // Building a client is not yet a call, even if it warns of an option.
    let client = client(env::var("REDIS_URL").unwrap() + "?ignored=1");
    in_forked_workers(async || {
        let mut store = redis::Client::open(env::var("REDIS_URL").unwrap()).unwrap();
        let visit = async {
            let visits: Option<usize> = redis::cmd("GET").arg("visits").query(&mut store).unwrap();
            sleep(ms(200)).await;
            redis::cmd("SET").arg("visits").arg(visits.unwrap_or(0) + 1).exec(&mut store).unwrap();
        };
        client.lock("key").run(visit).await.unwrap();
        // Only a keeper of the child's own can end this one.
        let stuck = client.lock(process::id()).duration(2).run(std::future::pending::<()>());
        assert_error!(stuck.await, Expired);
    });
}
