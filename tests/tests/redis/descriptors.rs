//! A process that can open no more files or sockets.

use std::env;

use cluster_lock::OnUnavailable;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::rig::*;

/// Runs `work` while every new descriptor is refused.
async fn without_descriptors<F: Future>(work: F) -> F::Output {
    let before = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(3), ..before }).unwrap();
    let output = work.await;
    setrlimit(Resource::Nofile, before).unwrap();
    output
}

#[tokio::test]
async fn the_first_calls_are_unavailable_until_descriptors_are_back() {
    let Some(_parent) = Parent::of_rerun() else {
        let server = RedisServer::start();
        Child::rerun(&[("SERVER", &server.url())]).finish().await;
        return;
    };
    let [client, closing] = [(); 2].map(|()| client(env::var("SERVER").unwrap()));
    let (lock, limit) = (client.lock("key"), client.rate_limit("key", 1, 600));
    without_descriptors(async {
        for error in [
            assert_error!(lock.clone().run(forbidden()).await, Unavailable),
            assert_error!(lock.clone().acquire_blocking(), Unavailable),
            assert_error!(isolated().lock("key").acquire_blocking(), Unavailable),
            assert_error!(limit.clone().check().await, Unavailable),
            assert_error!(limit.clone().timeout(60).check().await, Unavailable),
            assert_error!(client.diagnose().await, Unavailable),
        ] {
            assert!(error.to_string().contains("Too many open files"), "{error}");
        }
        assert!(!limit.clone().on_unavailable(OnUnavailable::Run).check().await.unwrap().counted);
        client.flush().await;
        closing.shutdown(1).await;
    })
    .await;
    lock.run(async {}).await.unwrap();
    assert!(limit.check().await.unwrap().counted);
}

#[tokio::test]
async fn a_long_body_keeps_its_lock_when_they_run_out_after_the_first_call() {
    const LEASE: Duration = secs(4);
    if let Some(parent) = Parent::of_rerun() {
        let lock = client(env::var("SERVER").unwrap()).lock("key").lease(LEASE);
        lock.clone().run(async {}).await.unwrap();
        parent.hear();
        return without_descriptors(lock.run(sleep(LEASE + secs(1)))).await.unwrap();
    }
    let server = RedisServer::start();
    let child = Child::rerun(&[("SERVER", &server.url())]);
    // These are the fixture's, the caller's and the keeper's.
    eventually("all have connected", || server.info("connected_clients") >= Some(3)).await;
    child.say("go");
    child.finish().await;
}
