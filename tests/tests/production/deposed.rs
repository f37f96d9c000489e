//! A primary that has been replaced, but still takes writes, admits and confirms nothing.

use std::cell::Cell;

use crate::rig::*;

#[test]
fn a_deposed_primary_keeps_no_body_running() {
    concurrently![
        a_minority_of_the_sentinels_cannot_vouch_for_it,
        a_url_with_one_of_three_sentinels_still_needs_their_majority,
        a_holder_needs_no_sentinel_while_every_replica_confirms,
        behind_a_plain_url_its_renewals_need_a_replica,
        a_client_follows_a_name_that_moves,
    ];
}

/// Promotes the replica without the first Sentinel's knowledge, and cuts that one off from the
/// others. It still names the old primary, which nobody demotes.
fn fail_over_behind_the_first_sentinel(sentinel: &Sentinel) {
    let port = sentinel.nodes[1].port().to_string();
    sentinel.nodes[1].run(&["REPLICAOF", "NO", "ONE"]);
    for other in &sentinel.sentinels[1..] {
        other.run(&["SENTINEL", "REMOVE", Sentinel::NAME]);
        other.run(&["SENTINEL", "MONITOR", Sentinel::NAME, "127.0.0.1", &port, "2"]);
        other.freeze();
    }
}

async fn a_minority_of_the_sentinels_cannot_vouch_for_it() {
    let sentinel = Sentinel::start(PATIENCE);
    connected(at(sentinel.url())).await;
    fail_over_behind_the_first_sentinel(&sentinel);
    let refusal = at(sentinel.url()).build().unwrap().lock("key").run(forbidden()).await;
    let message = assert_error!(refusal, Unavailable).to_string();
    assert!(message.contains("majority"), "{message}");
}

async fn a_url_with_one_of_three_sentinels_still_needs_their_majority() {
    let sentinel = Sentinel::start(PATIENCE);
    let url = format!("redis+sentinel://{}/{}", sentinel.sentinels[0].addr(), Sentinel::NAME);
    let guard = connected(at(&url)).await.lock("key").lease(4).acquire().await.unwrap();
    fail_over_behind_the_first_sentinel(&sentinel);
    soon("the holder stops", guard.lost()).await;
    assert_error!(at(&url).build().unwrap().lock("other").run(forbidden()).await, Unavailable);
}

async fn a_holder_needs_no_sentinel_while_every_replica_confirms() {
    let sentinel = Sentinel::start(PATIENCE);
    let client = connected(at(sentinel.url())).await;
    sentinel.sentinels.iter().for_each(RedisServer::freeze);
    let outlast = async { (sleep(secs(5)).await, client.lock("other").run(async {}).await).1 };
    client.lock("key").lease(4).run(outlast).await.unwrap().unwrap();
}

async fn behind_a_plain_url_its_renewals_need_a_replica() {
    join_all([None, Some(1)].map(async |replicas| {
        let primary = RedisServer::start();
        let (replica, replication) = replica_behind_a_proxy(&primary).await;
        let name = Proxy::start(primary.addr());
        let builder = replicas.into_iter().fold(at(name.url()), ClientBuilder::replicas);
        let old = connected(builder).await;

        let (entered, inside) = (Cell::new(false), Cell::new(false));
        let holder = old.lock("key").run(work(&inside, &entered));
        let successor = async {
            eventually("the holder is inside", || inside.get()).await;
            replication.blackhole_all();
            lose_key_on(&replica);
            replica.run(&["REPLICAOF", "NO", "ONE"]);
            // The holder's own way to the name has not changed.
            let new = at(replica.url()).build().unwrap();
            new.lock("key").run(async { (entered.set(true), sleep(secs(1)).await) }).await.unwrap();
            name.repoint(replica.addr());
        };
        assert_error!(soon("both calls end", async { join!(holder, successor).0 }).await, Lost);
    }))
    .await;
}

async fn a_client_follows_a_name_that_moves() {
    join_all([&[][..], &["--rename-command", "INFO", ""]].map(async |args| {
        let (old, new) = (RedisServer::start_with(args), RedisServer::start_with(args));
        let name = Proxy::start(old.addr());
        let client = connected(at(name.url())).await;
        name.repoint(new.addr());
        let moved = Instant::now();
        // The call during which it follows is lost.
        while !client.lock("key").run(async { new.exists(STORED) }).await.unwrap_or(false) {
            assert_took(moved, ms(0), secs(10));
            sleep(ms(50)).await;
        }
        assert_took(moved, ms(2500), secs(10));
    }))
    .await;
}
