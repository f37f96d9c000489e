//! Following Sentinels through failovers.

use crate::rig::*;

#[test]
fn locks_follow_the_primary_that_sentinels_name() {
    concurrently![
        a_holder_keeps_its_lock_when_a_living_primary_is_replaced,
        a_holder_whose_key_a_failover_loses_stops_first,
        a_restart_just_after_a_promotion_has_a_pause_of_its_own,
        locks_resume_after_the_primary_freezes,
        a_primary_that_is_cut_off_grants_and_renews_nothing,
        a_holder_outlasts_a_frozen_replica_and_locks_outlast_a_dead_one,
        sentinels_have_credentials_of_their_own,
        malformed_urls_are_refused,
        a_client_that_finds_the_primary_down_pauses_when_it_is_back,
    ];
}

async fn a_holder_keeps_its_lock_when_a_living_primary_is_replaced() {
    let sentinel = Sentinel::start(PATIENCE);
    let (a, b) = (connected(at(sentinel.url())).await, connected(at(sentinel.url())).await);
    let held = a.lock("key").lease(4).run(async {
        let new = &sentinel.nodes[sentinel.fail_over()];
        assert_error!(b.lock("key").timeout(5).run(forbidden()).await, Busy);
        assert!(b.lock("other").run(async { new.exists("cluster-lock:other") }).await.unwrap());
    });
    held.await.unwrap();
    assert!(Rule::Plain.on(&b, "key").is_free().await);
}

async fn a_holder_whose_key_a_failover_loses_stops_first() {
    let sentinel = Sentinel::start(PATIENCE);
    let builder = at(sentinel.url()).replicas(0);
    let (a, b) = (connected(builder.clone()).await, connected(builder).await);
    assert_orderly_succession(&a, &b, || {
        lose_key_on(&sentinel.nodes[1]);
        sentinel.fail_over();
    })
    .await;
}

async fn a_restart_just_after_a_promotion_has_a_pause_of_its_own() {
    let mut sentinel = Sentinel::start(PATIENCE);
    // The second stays idle, so it first meets the new primary after the restart.
    let clients = join_all([(); 2].map(|()| connected(at(sentinel.url()).replicas(0)))).await;
    let promoted = sentinel.fail_over();
    let promoted = &mut sentinel.nodes[promoted];
    let first_client_moves = async {
        while promoted.script_calls() == 0 {
            clients[0].inspect("key").await.ok();
            sleep(ms(20)).await;
        }
    };
    // Late in the pause that the promotion began.
    join!(soon("a client reaches the new primary", first_client_moves), sleep(secs(1)));
    let lost = Instant::now();
    promoted.restart();
    let entries = clients.iter().zip(0..).map(|(client, key)| {
        client.lock(key).timeout(PATIENCE).run(async { assert_took(lost, ms(2500), secs(3)) })
    });
    try_join_all(entries).await.unwrap();
}

async fn locks_resume_after_the_primary_freezes() {
    let sentinel = Sentinel::start(secs(2));
    let client = connected(at(sentinel.url())).await;
    let before = client.lock("key").run(fencing_token()).await.unwrap().unwrap();
    sentinel.nodes[0].freeze();
    let promotion = async {
        eventually("the replica is promoted", || sentinel.primary() == 1).await;
        Instant::now()
    };
    let (after, promoted) = join!(client.lock("key").run(fencing_token()), promotion);
    assert_took(promoted, ms(0), secs(4));
    assert!(after.unwrap().unwrap() > before);
}

async fn a_primary_that_is_cut_off_grants_and_renews_nothing() {
    let sentinel = Sentinel::start(PATIENCE);
    let links: Vec<_> =
        sentinel.sentinels.iter().map(|server| Proxy::start(server.addr())).collect();
    let hosts: Vec<_> = links.iter().map(|link| link.addr().to_string()).collect();
    let a = connected(at(format!("redis+sentinel://{}/{}", hosts.join(","), Sentinel::NAME))).await;
    let b = connected(at(sentinel.url())).await;

    let room = Room::default();
    let holder = a.lock("key").lease(4).run(room.during(pending::<()>()));
    let others = async {
        eventually("the holder is inside", || room.inside() == 1).await;
        links.iter().for_each(Proxy::blackhole_all);
        sentinel.fail_over();
        let (stale, fresh) =
            join!(a.lock("other").timeout(6).run(forbidden()), b.lock("key").run(room.stay(ms(1))));
        assert_error!(stale, Unavailable);
        fresh.unwrap();
    };
    assert_error!(soon("the calls end", async { join!(holder, others).0 }).await, Lost);
    assert_eq!(room.peak(), 1);
}

async fn a_holder_outlasts_a_frozen_replica_and_locks_outlast_a_dead_one() {
    let mut sentinel = Sentinel::start(PATIENCE);
    let client = connected(at(sentinel.url())).await;
    let held = client.lock("key").lease(4).run(async {
        sentinel.nodes[1].freeze();
        assert_error!(client.lock("other").timeout(0).run(forbidden()).await, Unavailable);
    });
    held.await.unwrap();
    sentinel.nodes[1].stop();
    client.lock("key").timeout(PATIENCE).run(async {}).await.unwrap();
}

async fn sentinels_have_credentials_of_their_own() {
    let primary = RedisServer::start_with(&["--requirepass", "data-secret"]);
    let watchers = [(); 2].map(|()| {
        let watcher = RedisServer::start_with(&["--sentinel", "--requirepass", "watch-secret"]);
        watcher.run(&[
            "SENTINEL",
            "MONITOR",
            "main",
            "127.0.0.1",
            &primary.port().to_string(),
            "1",
        ]);
        watcher
    });
    let (watcher, frozen) = (&watchers[0], RedisServer::start_with(&["--sentinel"]));
    frozen.freeze();

    let hosts = format!("{}, {},{}", watchers[0].addr(), frozen.addr(), watchers[1].addr());
    let url = format!("redis+sentinel://:data-secret@{hosts}/main/2");
    let client = connected(at(&url).sentinel_credentials("", "watch-secret")).await;
    connected(at(format!("{url}?sentinel_password=watch%2Dsecret"))).await;
    primary.run(&["SELECT", "2"]);
    assert!(client.lock("key").run(async { primary.exists(STORED) }).await.unwrap());

    let url = |name| format!("redis+sentinel://:data-secret@{}/{name}", watcher.addr());
    assert_misconfigured(at(url("main")), &["Sentinel", "sentinel_password"]).await;
    assert_misconfigured(at(url("main?sentinel_password=bad-secret")), &["sentinel_password"])
        .await;
    assert_misconfigured(at(url("other")).sentinel_credentials("", "watch-secret"), &["other"])
        .await;
    let plain = RedisServer::start();
    assert_misconfigured(
        at(format!("redis+sentinel://{}/main", plain.addr())),
        &["not a Sentinel"],
    )
    .await;
    assert_misconfigured(
        at(plain.url()).sentinel_credentials("", "secret"),
        &["sentinel_credentials"],
    )
    .await;
}

async fn malformed_urls_are_refused() {
    let urls = [
        "sentinel://:secret@host",
        "sentinel://user:secret/main",
        "sentinel://host,/main",
        "sentinel://host/main/first",
        "sentinel://host/main?password=secret",
        "sentinel://host/main&sentinel_password=secret",
        "cluster://",
        "cluster://host:port",
        "cluster://host/first",
        "cluster://host:6379,password=secret",
    ];
    for url in urls {
        let message = assert_error!(at(format!("redis+{url}")).build(), Config).to_string();
        assert!(
            message.contains("host:port,host:port") && !message.contains("secret"),
            "{message}"
        );
    }
}

/// The Sentinels may be about to replace it with a replica that has the locks.
async fn a_client_that_finds_the_primary_down_pauses_when_it_is_back() {
    let mut sentinel = Sentinel::start(PATIENCE);
    sentinel.nodes[0].stop();
    let client = at(sentinel.url()).replicas(0).build().unwrap();
    assert_error!(client.lock("key").timeout(0).run(forbidden()).await, Unavailable);
    sentinel.nodes[0].restart();
    assert_pauses_once_it_serves(&client, &sentinel.nodes[0]).await;
}
