//! Servers that deny commands, run out of memory, or stand behind a proxy.

use futures_util::TryStreamExt;

use crate::rig::*;

#[test]
fn locks_need_little_from_a_server() {
    concurrently![
        a_sharding_proxy_keeps_each_lock_on_its_shard,
        a_full_server_still_renews_and_releases,
        an_evicted_lock_is_reported_lost,
        a_crowd_of_expired_permits_is_gone_at_once,
    ];
}

async fn a_sharding_proxy_keeps_each_lock_on_its_shard() {
    let nutcracker = Nutcracker::start();
    let proxy = Proxy::start(nutcracker.addr());
    let (a, b) = (connected(at(proxy.url())).await, connected(at(proxy.url())).await);
    let keys: Vec<_> = (0..50).map(|key| key.to_string()).collect();
    for (rule, rival) in [
        (Rule::Plain, Rule::Shared),
        (Rule::Shared, Rule::Plain),
        (Rule::Permit(1), Rule::Permit(1)),
    ] {
        let guards =
            try_join_all(keys.iter().map(|key| rule.on(&a, key).lease(3).acquire())).await.unwrap();
        assert!(nutcracker.shards.iter().all(|shard| !shard.leftovers("cluster-lock").is_empty()));
        // One at a time, each try goes to the shard of its own key.
        for key in &keys {
            assert!(!rival.on(&b, key).is_free().await);
        }
        let mut waiters =
            pin!(try_join_all(keys.iter().map(|key| rival.on(&b, key).run(fencing_token()))));
        stays_pending(if rule == Rule::Plain { secs(4) } else { ms(100) }, waiters.as_mut()).await;
        try_join_all(guards.into_iter().map(|guard| guard.release())).await.unwrap();
        assert!(soon("the waiters enter", waiters).await.unwrap().iter().all(Result::is_ok));
    }
    // It hangs up on every subscription, and a client that kept trying would open hundreds.
    assert!(proxy.accepted() < 100, "{} connections", proxy.accepted());
    a.rate_limit("key", 1, 60).check().await.unwrap();
    assert_error!(b.rate_limit("key", 1, 60).check().await, RateLimited);

    let _guard = a.lock("key").acquire().await.unwrap();
    assert_eq!(b.inspect("key").await.unwrap().unwrap().holders.len(), 1);
    assert_error!(b.list("*").try_collect::<Vec<_>>().await, Config);
    assert!(b.diagnose().await.unwrap().problems.iter().all(|problem| !problem.serious));
}

async fn a_full_server_still_renews_and_releases() {
    let server = RedisServer::start();
    let client = connected(at(server.url()).lease(3)).await;
    let readers =
        try_join_all([(); 2].map(|()| client.lock("key").shared().acquire())).await.unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_error!(client.lock("other").timeout(0).run(forbidden()).await, Unavailable);
    sleep(secs(4)).await;
    try_join_all(readers.into_iter().map(|reader| reader.release())).await.unwrap();
    assert!(!server.exists(STORED));
}

async fn an_evicted_lock_is_reported_lost() {
    let server = RedisServer::start_with(&["--maxmemory-policy", "volatile-lru"]);
    let client = connected(at(server.url())).await;
    let call = client.lock("key").run(async {
        server.run(&["CONFIG", "SET", "maxmemory", "1"]);
        pending::<()>().await;
    });
    assert_error!(soon("the loss is noticed", call).await, Lost);
}

async fn a_crowd_of_expired_permits_is_gone_at_once() {
    let server = RedisServer::start();
    let client = connected(at(server.url())).await;
    let _permits =
        try_join_all([(); 2].map(|()| client.concurrency_limit("key", 3).acquire())).await.unwrap();
    let group: Vec<Vec<u8>> = server.query(&["KEYS", "*group*"]);
    let expired: Vec<_> = (0..2000).map(|id| (1, id)).collect();
    server.send::<()>(redis::cmd("ZADD").arg(&group[0]).arg(expired)).unwrap();
    assert!(Rule::Permit(3).on(&client, "key").is_free().await);
}
