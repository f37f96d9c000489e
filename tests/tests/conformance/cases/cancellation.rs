//! A call may be dropped at any await.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::FutureExt;
use tokio::task::yield_now;

use super::prelude::*;

pub fn add_all(suite: &mut Suite) {
    add!(suite.calm, EXCLUSIVE:
        a_waiter_dropped_with_a_grant_passes_it_on,
        a_cancelled_acquire_lends_its_grant_to_no_other_call,
    );
    add!(suite.crowds, EXCLUSIVE:
        a_call_can_be_dropped_at_every_poll,
        a_first_call_can_be_dropped_at_every_poll,
        a_waiter_can_be_dropped_at_every_poll,
        flush_waits_for_dropped_calls,
        random_cancellation_keeps_exclusion,
    );
    add!(suite.crowds, ONCE: a_list_can_be_dropped_at_every_poll);
}

/// These cases drop many calls in a row, and the default cooldown would only slow them.
const BRIEF: Duration = ms(20);

/// When to drop a call: after so many polls, either at once or when it is next woken.
#[derive(Clone, Copy, Debug)]
struct Cut {
    polls: usize,
    when_woken: bool,
}

impl Cut {
    /// Whether the call ended before it could be dropped.
    async fn apply<T>(self, call: impl Future<Output = Result<T, Error>>) -> bool {
        let (mut call, mut left) = (pin!(call), self.polls);
        poll_fn(|cx| {
            if left == 0 {
                return Poll::Ready(false);
            }
            left -= 1;
            match call.as_mut().poll(cx) {
                Poll::Ready(result) => Poll::Ready(result.map(|_| true).unwrap()),
                Poll::Pending if left == 0 && !self.when_woken => Poll::Ready(false),
                Poll::Pending => Poll::Pending,
            }
        })
        .await
    }
}

/// Tries ever later cuts until the call gets to its end.
async fn at_every_poll(attempt: impl AsyncFn(Cut) -> bool) {
    for polls in 0..100 {
        let ended = attempt(Cut { polls, when_woken: false }).await;
        if attempt(Cut { polls, when_woken: true }).await && ended {
            return assert!(polls > 1, "the call had no await to be dropped at");
        }
    }
    panic!("the call spins");
}

async fn body() {
    yield_now().await;
    fencing_token().await.unwrap();
}

async fn a_call_can_be_dropped_at_every_poll(site: &Site) {
    let a = site.node();
    at_every_poll(async |cut| {
        a.hold("key").run(async {}).await.unwrap();
        let ended = cut.apply(a.hold("key").cooldown(BRIEF).run(body())).await;
        // A grant that is still on its way would arrive after an immediate check.
        a.hold("other").run(async {}).await.unwrap();
        site.assert_freed("key").await;
        ended
    })
    .await;
}

async fn a_first_call_can_be_dropped_at_every_poll(site: &Site) {
    at_every_poll(async |cut| {
        let ended = cut.apply(site.node().hold("key").cooldown(BRIEF).run(body())).await;
        site.assert_freed("key").await;
        ended
    })
    .await;
}

async fn a_waiter_can_be_dropped_at_every_poll(site: &Site) {
    let a = site.node();
    for holder in [&a, &site.node()] {
        at_every_poll(async |cut| {
            let guard = holder.take("key").await;
            let release = tokio::spawn(sleep(ms(30)).then(|()| guard.release()));
            let ended = cut.apply(a.hold("key").cooldown(BRIEF).run(body())).await;
            release.await.unwrap().unwrap();
            site.assert_freed("key").await;
            ended
        })
        .await;
    }
}

async fn a_list_can_be_dropped_at_every_poll(site: &Site) {
    let (a, keys) = (site.node(), ["x", "y", "z"]);
    at_every_poll(async |cut| {
        let ended = cut.apply(a.lock_all(keys).cooldown(BRIEF).run(body())).await;
        for key in keys {
            site.assert_freed(key).await;
        }
        ended
    })
    .await;
}

async fn a_waiter_dropped_with_a_grant_passes_it_on(site: &Site) {
    let [a, b] = [site.node(), site.node()];
    for (first, second) in [(&a, &a), (&a, &b), (&b, &a), (&b, &b)] {
        let guard = a.take("key").await;
        let mut doomed = Box::pin(first.hold("key").run(forbidden()));
        stays_pending(ms(100), doomed.as_mut()).await;
        let next = tokio::spawn(second.hold("key").run(async {}));
        guard.release().await.unwrap();
        sleep(ms(100)).await;
        drop(doomed);
        let start = Instant::now();
        next.await.unwrap().unwrap();
        assert_took(start, ms(0), ms(100));
    }
}

async fn a_cancelled_acquire_lends_its_grant_to_no_other_call(site: &Site) {
    let a = site.node();
    let _guard = site.stranger.take("held").await;
    for _ in 0..20 {
        a.hold("free").acquire().now_or_never();
        assert!(!a.hold("held").is_free().await);
    }
}

async fn flush_waits_for_dropped_calls(site: &Site) {
    let a = site.node();
    let keys = Vec::from_iter((0..50).map(|n| n.to_string()));
    let guards = join_all(keys.iter().map(|key| a.take(key))).await;
    site.assert_held("0").await;
    drop(guards);
    a.flush().await;
    let free = join_all(keys.iter().rev().map(|key| site.stranger.hold(key).is_free())).await;
    assert_eq!(free, [true; 50]);
}

async fn random_cancellation_keeps_exclusion(site: &Site) {
    let room = Room::default();
    let nodes = [(); 3].map(|()| site.node());
    let callers = nodes.iter().cycle().zip(0..9).map(|(node, seed)| {
        let (node, room, mut random) = (node.clone(), room.clone(), fastrand::Rng::with_seed(seed));
        tokio::spawn(async move {
            while room.visits() < 150 {
                let call = node.hold("key").cooldown(0).run(room.stay(ms(random.u64(0..3))));
                if let Ok(result) = tokio::time::timeout(ms(random.u64(0..30)), call).await {
                    result.unwrap();
                }
            }
        })
    });
    try_join_all(callers).await.unwrap();
    assert_eq!(room.peak(), 1);
    site.assert_freed("key").await;
}
