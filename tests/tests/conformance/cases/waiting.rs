//! The line for a held key.

use std::cell::RefCell;

use tokio::task::JoinSet;

use super::prelude::*;

pub fn add_all(suite: &mut Suite) {
    add!(suite.calm, EXCLUSIVE:
        waiters_outlast_a_long_hold_and_their_own_lease,
        twenty_slow_holders_all_get_their_turn,
        a_refusal_comes_at_the_timeout,
        callers_of_one_client_enter_in_order,
        a_busy_client_lets_another_in,
    );
    add!(suite.calm, ONCE: the_next_try_follows_a_background_release);
}

async fn waiters_outlast_a_long_hold_and_their_own_lease(site: &Site) {
    let room = Room::default();
    let nodes = [(); 3].map(|()| site.node_with_lease(SHORT));
    let guard = nodes[0].take("key").await;
    let calls = nodes.iter().chain(&nodes).map(|node| node.hold("key").run(room.stay(ms(50))));
    let mut calls = pin!(try_join_all(calls));
    stays_pending(SHORT * 2, calls.as_mut()).await;
    assert_eq!(room.visits(), 0);
    guard.release().await.unwrap();
    calls.await.unwrap();
    assert_eq!((room.visits(), room.peak()), (6, 1));
}

async fn twenty_slow_holders_all_get_their_turn(site: &Site) {
    let room = Room::default();
    let nodes = [(); 4].map(|()| site.node());
    let calls = nodes.iter().cycle().take(20).map(|node| node.hold("key").run(room.stay(ms(100))));
    try_join_all(calls).await.unwrap();
    assert_eq!((room.visits(), room.peak()), (20, 1));
}

async fn a_refusal_comes_at_the_timeout(site: &Site) {
    let [a, b] = [site.node(), site.node()];
    let guard = a.take("key").await;
    // The longest wait is first in line, and must not hold back the refusals behind it.
    let waits =
        [secs(4), ms(700), ms(50)].into_iter().flat_map(|timeout| [(&a, timeout), (&b, timeout)]);
    join_all(waits.map(async |(node, timeout)| {
        let start = Instant::now();
        site.assert_refused(node.hold("key").timeout(timeout).run(forbidden()).await);
        assert_took(start, timeout, timeout);
    }))
    .await;
    guard.release().await.unwrap();
    site.assert_freed("key").await;
}

async fn callers_of_one_client_enter_in_order(site: &Site) {
    let a = site.node();
    for holder in [&a, &site.stranger] {
        let guard = holder.take("key").await;
        let order = RefCell::new(Vec::new());
        let enter = async |n| order.borrow_mut().push(n);
        // `join_all` polls in order while it has at most 30 futures.
        let mut calls = pin!(join_all((0..30).map(|n| a.hold("key").run(enter(n)))));
        stays_pending(SETTLE, calls.as_mut()).await;
        guard.release().await.unwrap();
        assert!(calls.await.iter().all(Result::is_ok));
        assert_eq!(order.take(), Vec::from_iter(0..30));
    }
}

async fn a_busy_client_lets_another_in(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let mut busy = JoinSet::new();
    for _ in 0..8 {
        let (a, room) = (a.clone(), room.clone());
        busy.spawn(async move { while a.hold("key").run(room.stay(ms(2))).await.is_ok() {} });
    }
    eventually("the loop is under way", || room.visits() > 20).await;
    for _ in 0..10 {
        let start = Instant::now();
        site.stranger.hold("key").run(room.stay(ms(1))).await.unwrap();
        assert_took(start, ms(0), ms(100));
    }
    assert!(busy.try_join_next().is_none(), "the busy client was refused");
    assert_eq!(room.peak(), 1);
}

async fn the_next_try_follows_a_background_release(site: &Site) {
    let node = site.node();
    let lock = node.lock("key").timeout(0).release(cluster_lock::Release::Background);
    for _ in 0..10 {
        lock.clone().run(async {}).await.unwrap();
    }
    node.flush().await;
    assert!(site.stranger.hold("key").is_free().await);
}
