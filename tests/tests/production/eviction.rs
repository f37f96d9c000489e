//! A held key that is evicted lets no second body in.

use std::cell::Cell;

use cluster_lock::Error;

use crate::rig::*;

#[test]
fn eviction_keeps_holders_apart() {
    concurrently![
        an_evicted_key_stays_closed_until_its_holders_have_stopped,
        an_evicted_key_stays_closed_in_a_cluster,
        a_holder_stays_protected_when_its_slot_moves_to_a_primary_that_it_has_never_used,
        a_full_server_lets_no_two_bodies_in,
        a_server_that_may_evict_frees_keys_at_once_and_keeps_no_record,
    ];
}

/// Evicts every key that the policy allows, and then makes room again.
fn evict(server: &RedisServer) {
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    eventually_blocking("the lock is evicted", || server.leftovers("cluster-lock").is_empty());
    server.run(&["CONFIG", "SET", "maxmemory", "100mb"]);
}

async fn an_evicted_key_stays_closed_until_its_holders_have_stopped() {
    let cases = [
        ("volatile-lru", &[][..]),
        ("volatile-ttl", &["-info"]),
        ("volatile-random", &[]),
        ("allkeys-lfu", &[]),
    ];
    join_all(cases.map(async |(policy, rules)| {
        let server = RedisServer::start_with(&["--maxmemory-policy", policy]);
        let url = user(&server, rules);
        let (old, new) = join!(connected(at(&url)), connected(at(&url)));
        assert_orderly_succession(&old, &new, || evict(&server)).await;

        let readers =
            try_join_all([(); 2].map(|()| old.lock("key").shared().acquire())).await.unwrap();
        evict(&server);
        let confirmed = || readers.iter().any(|reader| !reader.confirmed_for().is_zero());
        assert!(!new.lock("key").run(async { confirmed() }).await.unwrap(), "{policy}");
    }))
    .await;
}

async fn an_evicted_key_stays_closed_in_a_cluster() {
    let cluster = Cluster::start();
    let node = &cluster.nodes[cluster.owner(cluster.slot(STORED))];
    for policy in ["volatile-lru", "allkeys-random"] {
        node.run(&["CONFIG", "SET", "maxmemory-policy", policy]);
        let (old, new) = join!(connected(at(cluster.url())), connected(at(cluster.url())));
        assert_orderly_succession(&old, &new, || evict(node)).await;
    }
}

async fn a_holder_stays_protected_when_its_slot_moves_to_a_primary_that_it_has_never_used() {
    let cluster = Cluster::start();
    cluster
        .nodes
        .iter()
        .for_each(|it| it.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]));
    let (new, slot) = (connected(at(cluster.url())).await, cluster.slot(STORED));
    let old = at(cluster.url()).build().unwrap();
    let (guard, to) = (old.lock("key").acquire().await.unwrap(), (cluster.owner(slot) + 1) % 3);
    cluster.begin_move(slot, to).finish();
    sleep(secs(3)).await;
    guard.confirmed().await.unwrap();
    evict(&cluster.nodes[to]);
    assert!(new.lock("key").run(async { guard.confirmed_for().is_zero() }).await.unwrap());
}

/// The other keys have no time to live, so each write evicts locks.
async fn a_full_server_lets_no_two_bodies_in() {
    join_all(["volatile-lru", "volatile-ttl"].map(async |policy| {
        let server = RedisServer::start_with(&["--maxmemory", "4mb", "--maxmemory-policy", policy]);
        let clients = join_all([(); 4].map(|()| connected(at(server.url())))).await;
        // The body that began last, for each key. An earlier one that is still polled overlaps it.
        let (latest, bodies) = ([(); 8].map(|()| Cell::new(0)), Cell::new(0));
        let body = async |key: usize| {
            bodies.update(|count| count + 1);
            let me = bodies.get();
            latest[key].set(me);
            for _ in 0..20 {
                sleep(ms(10)).await;
                assert_eq!(latest[key].get(), me, "two bodies were inside at once");
            }
        };
        let work =
            clients.iter().flat_map(|client| (0..latest.len()).map(move |key| (client, key)));
        let work = join_all(work.map(async |(client, key)| {
            loop {
                match client.lock(key).run(body(key)).await {
                    Ok(()) | Err(Error::Lost { .. } | Error::Unavailable { .. }) => {}
                    Err(error) => panic!("{error}"),
                }
            }
        }));
        let pressure = async {
            let (filler, mut rounds) = ("x".repeat(2_000_000), 0);
            while rounds < 3 || server.info::<u32>("evicted_keys") < Some(8) {
                let before = bodies.get();
                eventually("bodies run", || bodies.get() >= before + 16).await;
                for name in ["a", "b", "c"] {
                    server.try_query::<()>(&["SET", name, &filler]).ok();
                }
                server.run(&["DEL", "a", "b", "c"]);
                rounds += 1;
            }
            let before = bodies.get();
            eventually("bodies run again", || bodies.get() >= before + 16).await;
        };
        tokio::select! { _ = work => {}, () = pressure => {} }
    }))
    .await;
}

async fn a_server_that_may_evict_frees_keys_at_once_and_keeps_no_record() {
    let server = RedisServer::start_with(&["--maxmemory-policy", "volatile-lru"]);
    let (a, b) = join!(connected(at(server.url())), connected(at(server.url())));
    for rule in [Rule::Plain, Rule::Shared, Rule::Permit(2)] {
        let hold = |client, key: u32| rule.on(client, &key.to_string());
        try_join_all(
            (0..100).map(|key| hold([&a, &b][key as usize % 2], key / 4).run(sleep(ms(5)))),
        )
        .await
        .unwrap();
        assert!(hold(&a, 0).is_free().await && hold(&b, 0).is_free().await);
    }
    // What is left is the server's identity, twice.
    let members: u32 = server.send(redis::cmd("ZCARD").arg(MARKER)).unwrap();
    assert_eq!(members, 2);
}
