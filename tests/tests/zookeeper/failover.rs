//! Servers that die.

use std::collections::HashSet;
use std::future::pending;
use std::time::{Duration, Instant};

use cluster_lock::{Client, Error};
use testbed::*;

use crate::scene::{LONG, admitted, take, waiter};

fn client(url: &str, lease: Duration) -> Client {
    Client::builder().url(url).lease(lease).build().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn locks_outlive_a_leader_but_not_a_majority() {
    let mut ensemble = ZooKeeperEnsemble::start();
    let [a, b] = [(); 2].map(|()| client(&ensemble.url(), LONG));
    let diagnosis = a.diagnose().await.unwrap();
    let topology = ("topology", "a ZooKeeper ensemble of 3".to_owned());
    assert!(diagnosis.facts.contains(&topology), "{diagnosis:?}");
    assert_eq!(diagnosis.problems, []);

    let guard = take(&a).await;
    let earlier = guard.fencing_token().await.unwrap();
    let next = waiter(&b, Rule::Plain).await;
    let old_leader = ensemble.leader();
    ensemble.nodes[old_leader].stop();
    let new_leader = ensemble.leader();
    a.lock("other").run(async {}).await.unwrap();
    assert!(!next.is_finished());
    guard.release().await.unwrap();
    assert!(admitted(next).await.fencing_token().await.unwrap() > earlier);

    let follower = 3 - old_leader - new_leader;
    let guard = take(&client(&ensemble.nodes[follower].url(), secs(4))).await;
    ensemble.nodes[new_leader].freeze();
    let start = Instant::now();
    assert!(matches!(soon("the loss", guard.lost()).await, Error::Lost { .. }));
    assert_took(start, ms(0), secs(3));
    assert_error!(a.lock("other").timeout(0).run(forbidden()).await, Unavailable);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_holder_renews_by_writing_and_stops_first_after_a_loss_of_data() {
    let mut server = ZooKeeperServer::start();
    let proxy = Proxy::start(server.addr());
    let [a, b] = [(); 2].map(|()| client(&format!("zookeeper://{}", proxy.addr()), LONG));
    let room = Room::default();
    let inside = room.clone();
    let old = tokio::spawn(a.lock("key").run(async move { inside.during(pending::<()>()).await }));
    eventually("the holder is inside", || room.inside() == 1).await;
    let next = waiter(&b, Rule::Plain).await;

    // A renewal must be a write, since a follower that is cut off still answers reads.
    let last_write = || {
        let status = server.command("srvr")?;
        Some(status.split_once("Zxid: ")?.1.lines().next()?.to_owned())
    };
    let mut writes = HashSet::new();
    eventually("the holder writes again and again", || {
        writes.extend(last_write());
        writes.len() > 5
    })
    .await;

    proxy.refuse();
    server.restart_empty();
    let start = Instant::now();
    proxy.heal();
    let _guard = admitted(next).await;
    assert!(start.elapsed() >= ms(1500));
    assert_eq!(room.inside(), 0);
    assert_error!(old.await.unwrap(), Lost);
}
