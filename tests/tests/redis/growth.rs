//! Neither the process nor Redis remembers the names that were once used.

use std::alloc::System;
use std::env;
use std::ops::Range;

use futures_util::{StreamExt, stream};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::rig::*;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn heap_in_use() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

/// Uses each name once, in every way that a call can end.
async fn churn(a: &Client, b: &Client, names: Range<usize>) {
    let call = async |name: usize| {
        let key = &name.to_string();
        let hold = |client| RULES[name % 3].on(client, key);
        let rival = || rival_of(RULES[name % 3]).on(b, key);
        match name % 50 {
            0 => drop(hold(a).acquire().await.unwrap()),
            1 => assert!(!hold(a).run(rival().is_free()).await.unwrap()),
            2 => assert!(
                hold(a).run(rival().timeout(0.005).run(forbidden())).await.unwrap().is_err()
            ),
            3 => assert!(hold(a).run(fencing_token()).await.unwrap().is_ok()),
            4 => a.lock(key).at_least(0.05).run(async {}).await.unwrap(),
            5 => drop(tokio::time::timeout(ms(0), hold(a).run(pending::<()>())).await),
            6..16 => a.rate_limit(key, 1, 0.05).run(async {}).await.unwrap(),
            _ => hold(a).run(async {}).await.unwrap(),
        }
    };
    stream::iter(names).for_each_concurrent(200, call).await;
    join!(a.flush(), b.flush());
}

/// `NAMES=1000000` makes a longer run. Each backend has a process, and so a heap, of its own.
#[tokio::test]
async fn memory_and_keys_stay_flat_over_many_names() {
    let names = env::var("NAMES").map_or(100_000, |names| names.parse().unwrap());
    if Parent::of_rerun().is_some() {
        let [a, b] = [(); 2].map(|()| client(env::var("CLUSTER_LOCK_URL").unwrap()));
        churn(&a, &b, 0..10_000).await;
        let warm = heap_in_use();
        churn(&a, &b, 10_000..10_000 + names).await;
        // Tables keep some spare room, but far less than a pointer for each name.
        return eventually("the heap is back where it was", || heap_in_use() < warm + 300_000)
            .await;
    }
    let server = RedisServer::start();
    for url in [&server.url(), "memory://"] {
        let child = Child::rerun(&[("CLUSTER_LOCK_URL", url)]);
        child.finish_within(PATIENCE + ms(names as u64)).await;
    }
    eventually("nothing is left in Redis", || server.leftovers("cluster-lock").is_empty()).await;
    assert!(server.keys().len() <= 2);
}
