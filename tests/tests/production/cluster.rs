//! Slots, shards and failovers.

use futures_util::TryStreamExt;

use crate::rig::*;

#[test]
fn locks_find_their_shard() {
    concurrently![
        every_primitive_works_whatever_braces_its_name_has,
        a_holder_keeps_its_lock_through_failovers,
        a_holder_whose_key_a_failover_loses_stops_first,
        the_pause_after_a_restart_begins_when_the_node_serves,
        the_pause_after_a_failover_begins_when_the_cluster_is_up,
        a_client_pauses_for_a_restarted_shard_that_it_has_never_used,
        a_dead_shard_fails_in_time_and_spoils_no_other,
        a_primary_does_without_its_replica_only_on_the_side_of_the_majority,
        without_info_a_broken_connection_does_not_excuse_a_primary_that_is_cut_off,
    ];
}

async fn every_primitive_works_whatever_braces_its_name_has() {
    const KEYS: [&str; 8] = ["plain", "{}", "{x}", "}", "{", "a{}{b}", "}{", "{x}{y}"];
    let cluster = Cluster::start();
    for prefix in ["", "app", "{app}", "a}b"] {
        let builder = at(cluster.url()).prefix(prefix);
        let (a, b) = (connected(builder.clone()).await, connected(builder).await);
        for rule in [Rule::Plain, Rule::Shared, Rule::Permit(2)] {
            let calls = KEYS.iter().flat_map(|key| [&a, &b, &a].map(|client| rule.on(client, key)));
            let body = async || (sleep(ms(20)).await, fencing_token().await.unwrap());
            try_join_all(calls.map(|call| call.run(body()))).await.unwrap();
        }
        try_join_all(KEYS.map(|key| a.rate_limit(key, 1, 1).check())).await.unwrap();

        let all = a.lock_all(KEYS).acquire().await.unwrap();
        all.fencing_token().await.unwrap();
        let listed: Vec<_> = b.list("*").try_collect().await.unwrap();
        assert_eq!(listed.len(), KEYS.len(), "{listed:?}");
        all.release().await.unwrap();
    }
    // Bookkeeping in a slot other than its lock's would mostly have been refused.
    assert!(cluster.nodes.iter().all(|node| node.script_calls() > 0));

    let diagnosis = client(cluster.url()).diagnose().await.unwrap();
    assert!(
        diagnosis.problems.is_empty() && format!("{diagnosis:?}").contains("3 primaries"),
        "{diagnosis:?}"
    );
    let single = RedisServer::start();
    assert_misconfigured(at(cluster.nodes[0].url()), &["redis+cluster://"]).await;
    assert_misconfigured(at(format!("redis+cluster://{}", single.addr())), &["redis://"]).await;
}

async fn a_holder_keeps_its_lock_through_failovers() {
    let cluster = Cluster::start_with(1, secs(2));
    let (a, b) = (connected(at(cluster.url())).await, connected(at(cluster.url())).await);
    let first = cluster.owner(cluster.slot(STORED));
    let (first, second) = (&cluster.nodes[first], first + 3);
    let held = a.lock("key").lease(20).run(async {
        let token = fencing_token().await.unwrap();
        cluster.fail_over(second);
        assert_error!(b.lock("key").timeout(2).run(forbidden()).await, Busy);

        cluster.await_health();
        cluster.nodes[second].freeze();
        let promotion = async {
            eventually("the first primary is back", || first.is_primary()).await;
            Instant::now()
        };
        let refusal = async {
            let one_try = || b.lock("key").timeout(0).run(forbidden());
            while !one_try().await.unwrap_err().is_refusal() {
                sleep(ms(20)).await;
            }
        };
        let (promoted, ()) = soon("locks resume", async { join!(promotion, refusal) }).await;
        assert_took(promoted, ms(0), secs(4));
        token
    });
    let token = held.await.unwrap();
    assert!(b.lock("key").timeout(5).run(fencing_token()).await.unwrap().unwrap() > token);
}

async fn a_holder_whose_key_a_failover_loses_stops_first() {
    let cluster = Cluster::start_with(1, PATIENCE);
    let builder = at(cluster.url()).replicas(0);
    let (a, b) = (connected(builder.clone()).await, connected(builder).await);
    let replica = cluster.owner(cluster.slot(STORED)) + 3;
    assert_orderly_succession(&a, &b, || {
        cluster.fail_over(replica);
        cluster.nodes[replica].run(&["DEL", STORED]);
    })
    .await;
}

/// A key on another shard than the lock "key".
fn key_elsewhere(cluster: &Cluster) -> u32 {
    let owner = |key: &str| cluster.owner(cluster.slot(key));
    (0..).find(|key| owner(&format!("cluster-lock:{key}")) != owner(STORED)).unwrap()
}

/// For two seconds a restarted primary accepts connections, and refuses every renewal.
async fn the_pause_after_a_restart_begins_when_the_node_serves() {
    for rules in [&[][..], &["-info"]] {
        let mut cluster = Cluster::start();
        let owner = cluster.owner(cluster.slot(STORED));
        cluster.nodes.iter().for_each(|node| drop(user(node, rules)));
        let client = connected(at(cluster.url().replace("//", "//app:secret@"))).await;

        let node = &mut cluster.nodes[owner];
        node.restart();
        user(node, rules);
        assert_pauses_once_it_serves(&client, node).await;
    }
}

async fn the_pause_after_a_failover_begins_when_the_cluster_is_up() {
    // A node answers otherwise for the slot that has no owner. With this prefix, a probe without a
    // hash tag would be in that slot.
    const PREFIX: &str = "app";
    let cluster = Cluster::start_with(1, PATIENCE);
    let client = connected(at(cluster.url()).prefix(PREFIX).replicas(0)).await;
    let [slot, gap] =
        [&b"key"[..], b"\xff"].map(|name| cluster.slot([PREFIX.as_bytes(), b":", name].concat()));
    assert_eq!(cluster.owner(slot), cluster.owner(gap));
    let (replica, gap) = (cluster.owner(slot) + 3, gap.to_string());
    cluster.fail_over(replica);
    // Until the old primary steps down, its gossip would claim the slot that is deleted below.
    cluster.await_health();
    // A node that knows of a slot without an owner serves none.
    let promoted = &cluster.nodes[replica];
    promoted.run(&["CONFIG", "SET", "cluster-require-full-coverage", "yes"]);
    promoted.run(&["CLUSTER", "DELSLOTS", &gap]);
    let is_down = || promoted.try_query::<()>(&["DEL", &format!("{PREFIX}:key")]).is_err();
    eventually("the cluster is down", is_down).await;

    let repair = async {
        sleep(secs(2)).await;
        let still_down = Instant::now();
        promoted.run(&["CLUSTER", "ADDSLOTS", &gap]);
        still_down
    };
    let entry = client.lock("key").timeout(PATIENCE).run(async { Instant::now() });
    let (still_down, entered) = join!(repair, entry);
    let pause = entered.unwrap() - still_down;
    assert!(pause >= ms(2500), "{pause:?}");
}

async fn a_client_pauses_for_a_restarted_shard_that_it_has_never_used() {
    let mut cluster = Cluster::start();
    let client = at(cluster.url()).build().unwrap();
    client.lock(key_elsewhere(&cluster)).run(async {}).await.unwrap();

    let owner = cluster.owner(cluster.slot(STORED));
    cluster.nodes[owner].restart();
    assert_pauses_once_it_serves(&client, &cluster.nodes[owner]).await;
}

async fn a_dead_shard_fails_in_time_and_spoils_no_other() {
    let mut cluster = Cluster::start();
    let dead = cluster.owner(cluster.slot(STORED));
    let elsewhere = key_elsewhere(&cluster);
    cluster.nodes[dead].stop();

    let (client, start) = (client(cluster.url()), Instant::now());
    assert_error!(client.lock("key").run(forbidden()).await, Unavailable);
    assert_took(start, ms(0), secs(5));
    client.lock(elsewhere).timeout(0).run(async {}).await.unwrap();
    cluster.nodes[dead].restart();
    client.lock("key").timeout(PATIENCE).run(async {}).await.unwrap();
}

async fn a_primary_does_without_its_replica_only_on_the_side_of_the_majority() {
    let mut cluster = Cluster::start_with(1, secs(60));
    let client = connected(at(cluster.url())).await;
    let owner = cluster.owner(cluster.slot(STORED));
    let guard = client.lock("key").lease(4).acquire().await.unwrap();
    cluster.nodes[owner + 3].freeze();
    let mut lost = pin!(guard.lost());
    stays_pending(secs(5), lost.as_mut()).await;

    let others = [(owner + 1) % 3, (owner + 2) % 3];
    others.iter().for_each(|&other| cluster.nodes[other].freeze());
    cluster.nodes[owner + 3].stop();
    let neighbour = || client.lock(format!("{{{STORED}}}"));
    let (refused, _) =
        join!(neighbour().timeout(0).run(forbidden()), soon("the holder stops", lost));
    assert_error!(refused, Unavailable);

    others.iter().for_each(|&other| cluster.nodes[other].resume());
    cluster.nodes[owner].run(&["SCRIPT", "FLUSH"]);
    neighbour().timeout(PATIENCE).run(async {}).await.unwrap();
}

async fn without_info_a_broken_connection_does_not_excuse_a_primary_that_is_cut_off() {
    let mut cluster = Cluster::start_with(1, secs(60));
    cluster.nodes.iter().for_each(|node| drop(user(node, &["-info"])));
    let client = connected(at(cluster.url().replace("//", "//app:secret@"))).await;
    let owner = cluster.owner(cluster.slot(STORED));
    for other in [(owner + 1) % 3, (owner + 2) % 3] {
        cluster.nodes[other].freeze();
    }
    cluster.nodes[owner + 3].stop();
    cluster.nodes[owner].run(&["CLIENT", "KILL", "USER", "app"]);
    assert_error!(client.lock("key").timeout(0).run(forbidden()).await, Unavailable);
}

/// Valkey has them from version 9.
#[tokio::test]
async fn a_database_is_used_where_the_cluster_has_several() {
    let setting: Vec<String> = RedisServer::start().query(&["CONFIG", "GET", "cluster-databases"]);
    let has_several = !setting.is_empty();
    let node = LoneNode::start_with(if has_several { &["--cluster-databases", "2"] } else { &[] });
    let url = |database| format!("{}/{database}", node.url());
    if has_several {
        let _guard = client(url(1)).lock("key").acquire().await.unwrap();
        assert!(!Rule::Plain.on(&client(url(1)), "key").is_free().await);
        assert!(Rule::Plain.on(&client(url(0)), "key").is_free().await);
        assert_misconfigured(at(url(2)), &["no such database"]).await;
    } else {
        assert_misconfigured(at(url(1)), &["only database 0"]).await;
    }
}
