//! Concurrency limits above one.

use tokio::sync::Barrier;

use super::prelude::*;

pub fn add_all(suite: &mut Suite) {
    add!(suite.calm, ONCE:
            permits_freed_together_admit_every_waiter_that_fits,
            a_nested_call_shares_its_permit,
    nested_calls_side_by_side_take_further_permits,
            a_new_limit_applies_at_once,
            limits_are_told_apart_by_name_and_from_locks,
        );
    add!(suite.crowds, ONCE:
        a_crowd_fills_the_limit_and_never_exceeds_it,
        simultaneous_tries_admit_exactly_the_limit,
    );
}

async fn a_crowd_fills_the_limit_and_never_exceeds_it(site: &Site) {
    let (nodes, room) = ([(); 4].map(|()| site.node()), Room::default());
    let body = || {
        room.during(async {
            eventually("the limit is reached", || room.peak() >= 5).await;
            sleep(ms(5)).await;
        })
    };
    let calls =
        nodes.iter().cycle().take(120).map(|node| Rule::Permit(5).on(node, "key").run(body()));
    try_join_all(calls).await.unwrap();
    assert_eq!((room.visits(), room.peak()), (120, 5));
}

async fn simultaneous_tries_admit_exactly_the_limit(site: &Site) {
    let nodes = [(); 4].map(|()| site.node());
    // A limit refuses at once unless it is given a timeout.
    let tries =
        nodes.iter().cycle().take(60).map(|node| node.concurrency_limit("key", 10).acquire());
    let results = soon("every try is answered", join_all(tries)).await;
    let refused =
        results.iter().filter(|result| matches!(result, Err(Error::AtCapacity { max: 10, .. })));
    assert_eq!((results.iter().flatten().count(), refused.count()), (10, 50));
}

async fn permits_freed_together_admit_every_waiter_that_fits(site: &Site) {
    let (nodes, twelve) = ([(); 3].map(|()| site.node()), Rule::Permit(12));
    let guards =
        try_join_all((0..12).map(|_| twelve.on(&nodes[0], "key").acquire())).await.unwrap();
    let all_inside = Barrier::new(12);
    let waiters =
        nodes.iter().cycle().take(12).map(|node| twelve.on(node, "key").run(all_inside.wait()));
    let mut waiters = pin!(try_join_all(waiters));
    stays_pending(SETTLE, waiters.as_mut()).await;
    drop(guards);
    let start = Instant::now();
    soon("all waiters are inside", waiters).await.unwrap();
    assert_took(start, ms(0), ms(100));
}

async fn a_nested_call_shares_its_permit(site: &Site) {
    let (a, two) = (site.node(), Rule::Permit(2));
    let one_left = two.on(&site.stranger, "key").is_free();
    assert!(two.on(&a, "key").run(two.on(&a, "key").run(one_left)).await.unwrap().unwrap());
}

async fn nested_calls_side_by_side_take_further_permits(site: &Site) {
    let a = site.node();
    for (max, admitted) in [(10, 4), (3, 3)] {
        let limit = || a.concurrency_limit(format!("key {max}"), max);
        // Each stays until all four have entered or been refused.
        let decided = Barrier::new(4);
        let nested = async |_| {
            let outcome = limit().run(decided.wait()).await;
            if outcome.is_err() {
                assert_error!(outcome, AtCapacity);
                decided.wait().await;
                return 0;
            }
            1
        };
        let body = limit().run(join_all((0..4).map(nested)));
        assert_eq!(soon("all are decided", body).await.unwrap().iter().sum::<u32>(), admitted);
    }
}

async fn a_new_limit_applies_at_once(site: &Site) {
    let (a, b) = (site.node(), site.node());
    let _held =
        try_join_all([(); 2].map(|()| a.concurrency_limit("key", 2).acquire())).await.unwrap();
    for node in [&a, &b] {
        for (max, fits) in [(1, false), (2, false), (3, true)] {
            assert_eq!(Rule::Permit(max).on(node, "key").is_free().await, fits, "with max = {max}");
        }
    }
}

async fn limits_are_told_apart_by_name_and_from_locks(site: &Site) {
    let (a, b) = (site.node(), site.node());
    let _lock = a.take("c").await;
    let mut held = Vec::new();
    for (name, key) in
        [("", "c"), ("a", "c"), ("a:b", "c"), ("a", "b:c"), ("ab", "c"), ("a", "bc"), ("", "a:c")]
    {
        held.push(a.concurrency_limit(key, 1).name(name).acquire().await.unwrap());
        assert_error!(b.concurrency_limit(key, 1).name(name).run(forbidden()).await, AtCapacity);
    }
    assert!(b.hold("a:c").is_free().await);

    // Holding the lock gives no right to the permit of the same key.
    let nested = a.lock("a:c").run(a.concurrency_limit("a:c", 1).run(forbidden()));
    assert_error!(nested.await.unwrap(), AtCapacity);
}
