//! Locks whose slot is on its way from one shard to another.

use std::cell::Cell;
use std::sync::Arc;

use cluster_lock::Error;

use crate::rig::*;

/// It puts every key into one slot.
const PREFIX: &str = "{app}";

#[test]
fn a_moving_slot_keeps_every_promise() {
    concurrently![
        a_stalled_move_loses_no_lease_and_lowers_no_fence,
        locks_go_on_when_the_marker_leaves_with_its_slot,
        callers_exclude_each_other_while_a_slot_goes_to_and_fro
    ];
}

async fn a_stalled_move_loses_no_lease_and_lowers_no_fence() {
    fn is_bookkeeping(key: &[u8]) -> bool {
        key.starts_with(b"{app}:\xff{")
    }
    let splits: [fn(&[u8]) -> bool; 4] =
        [|_| false, |_| true, is_bookkeeping, |key| !is_bookkeeping(key)];
    let cluster = splits.map(|_| Cluster::start());
    join_all(cluster.iter().zip(splits).map(|(cluster, moved)| stall(cluster, moved))).await;
}

async fn stall(cluster: &Cluster, moved: fn(&[u8]) -> bool) {
    let builder = at(cluster.url()).prefix(PREFIX).lease(3);
    let (a, b) = (connected(builder.clone()).await, connected(builder).await);
    let (slot, holds) =
        (cluster.slot(PREFIX), [(Rule::Plain, "x"), (Rule::Shared, "s"), (Rule::Permit(2), "p")]);
    let source = cluster.owner(slot);

    // The counter is far ahead of the clock, as it is after a clock went back.
    let ahead = a.lock("key").run(fencing_token()).await.unwrap().unwrap() + 3_600_000_000;
    let counter: Vec<Vec<u8>> = cluster.nodes[source].query(&["KEYS", "*fence"]);
    cluster.nodes[source]
        .send::<()>(redis::cmd("SET").arg(&counter[0]).arg(ahead).arg("KEEPTTL"))
        .unwrap();

    let mut guards = Vec::new();
    for (rule, key) in holds.iter().chain(&holds[1..]) {
        guards.push(rule.on(&a, key).acquire().await.unwrap());
    }
    let mut waiter = pin!(b.lock("x").run(async {}));
    stays_pending(ms(100), waiter.as_mut()).await;
    let migration = cluster.begin_move(slot, (source + 1) % 3);
    migration.move_keys(moved);

    let rivals = [
        b.lock("s").timeout(4).run(forbidden()),
        b.concurrency_limit("p", 2).timeout(4).run(forbidden()),
    ];
    let (refusals, ()) = join!(join_all(rivals), stays_pending(secs(4), waiter.as_mut()));
    assert!(refusals.iter().all(Result::is_err));
    let mut last = ahead;
    for guard in &guards {
        let token = guard.fencing_token().await.unwrap();
        assert!(token > last);
        last = token;
    }
    guards.remove(0).release().await.unwrap();
    soon("a plain lock changes hands", waiter).await.unwrap();
    b.rate_limit("key", 1, 60).check().await.unwrap();
    assert_error!(b.rate_limit("key", 1, 60).check().await, RateLimited);

    migration.finish();
    assert!(!Rule::Permit(2).on(&b, "p").is_free().await);
    for guard in guards {
        guard.release().await.unwrap();
    }
    assert!(b.lock("s").timeout(0).run(fencing_token()).await.unwrap().unwrap() > last);
}

async fn locks_go_on_when_the_marker_leaves_with_its_slot() {
    let cluster = Cluster::start();
    let client = connected(at(cluster.url())).await;
    let home = cluster.owner(cluster.slot(STORED));
    let markers = || cluster.nodes[home].query::<Vec<Vec<u8>>>(&["KEYS", "*marker"]);
    let slot = cluster.slot(&markers()[0]);
    let guard = client.lock(format!("{{{STORED}}}")).acquire().await.unwrap();

    // Even while the move is stalled, another slot takes the marker in.
    let migration = cluster.begin_move(slot, (home + 1) % 3);
    migration.move_keys(|_| true);
    assert_pauses_once_it_serves(&client, &cluster.nodes[home]).await;
    migration.finish();
    guard.release().await.unwrap();

    // Clients must agree on one marker when the first comes back.
    cluster.begin_move(slot, home).finish();
    assert_eq!(markers().len(), 2);
    connected(at(cluster.url())).await;
    assert_eq!(markers().len(), 1);
}

async fn callers_exclude_each_other_while_a_slot_goes_to_and_fro() {
    let cluster = Arc::new(Cluster::start());
    let builder = at(cluster.url()).prefix(PREFIX);
    let clients = join_all([(); 3].map(|()| connected(builder.clone()))).await;
    let mover = std::thread::spawn({
        let cluster = cluster.clone();
        move || {
            let slot = cluster.slot(PREFIX);
            let home = cluster.owner(slot);
            for to in [(home + 1) % 3, home].repeat(15) {
                let migration = cluster.begin_move(slot, to);
                for _ in 0..3 {
                    migration.move_keys(|_| fastrand::bool());
                    std::thread::sleep(ms(20));
                }
                migration.finish();
                std::thread::sleep(ms(100));
            }
        }
    });

    let (plain, permits, last) = (Room::default(), Room::default(), Cell::new(0));
    let fenced = async || {
        let token = fencing_token().await?;
        assert!(token > last.replace(token));
        sleep(ms(3)).await;
        Ok::<_, Error>(())
    };
    let work = clients.iter().map(async |client| {
        while !mover.is_finished() {
            let (lock, permit) = join!(
                client.lock("key").timeout(PATIENCE).run(plain.during(fenced())),
                Rule::Permit(2).on(client, "key").timeout(PATIENCE).run(permits.stay(ms(3))),
            );
            lock.flatten().and(permit).unwrap();
        }
    });
    join_all(work).await;
    mover.join().unwrap();
    assert!(
        plain.peak() == 1 && permits.peak() <= 2 && plain.visits() > 30,
        "{plain:?}, {permits:?}"
    );
    eventually("no key is left", || {
        cluster.nodes.iter().all(|node| node.leftovers(PREFIX).is_empty())
    })
    .await;
}
