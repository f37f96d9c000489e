//! What is stored in Redis and sent to it, and how waiters learn that a key is free.

use crate::rig::*;

#[test]
fn redis_sees_little_and_waiters_learn_quickly() {
    concurrently![
        a_lock_is_a_string_with_a_ttl,
        all_bookkeeping_is_under_the_prefix_and_expires,
        an_uncontended_call_costs_two_requests,
        the_longest_list_is_taken_in_one_try_over_a_slow_link,
        a_tombstone_slows_no_other_token,
        a_holder_prolongs_its_lease_only_as_needed,
        a_waiter_that_freezes_as_it_is_handed_the_key_holds_nobody_up,
        a_nested_call_costs_nothing,
        a_thousand_waiters_cost_as_much_as_one,
        waiters_are_woken_not_polled,
        a_waiter_enters_while_its_subscription_hangs,
        a_failed_subscription_is_tried_again,
        a_client_connects_at_first_use_and_its_clones_share_the_connection,
        a_long_wait_keeps_its_subscriptions,
        a_foreign_lock_is_respected_until_it_ends,
        waiters_without_channel_rights_still_enter,
        a_key_of_the_wrong_type_spoils_no_other,
    ];
}

async fn a_lock_is_a_string_with_a_ttl() {
    let rig = Rig::start().await;
    let lock = || rig.a.lock("key");
    let leases = [
        (lock(), 30),
        (lock().lease(10), 10),
        (lock().duration(10), 10),
        (lock().duration("forever"), 30),
    ];
    for (lock, lease) in leases {
        let ttl = lock.run(async {
            (rig.server.query::<String>(&["TYPE", STORED]), rig.server.pttl(STORED))
        });
        let (kind, ttl) = ttl.await.unwrap();
        assert!(
            kind == "string" && (lease * 500..=lease * 1000).contains(&ttl),
            "{kind}, {ttl} ms"
        );
        assert!(rig.server.keys().is_empty());
    }
    // Other libraries must see readers too.
    let _readers =
        try_join_all([lock(), lock()].map(|lock| lock.shared().acquire())).await.unwrap();
    assert_eq!(rig.server.query::<Option<String>>(&["SET", STORED, "theirs", "NX"]), None);
}

async fn all_bookkeeping_is_under_the_prefix_and_expires() {
    let rig = Rig::start().await;
    let guards =
        try_join_all(EVERY_LAYOUT.map(|(key, rule)| rule.on(&rig.a, key).acquire())).await.unwrap();
    let held = rig.server.keys().len();
    let waiters = tokio::spawn(try_join_all(
        EVERY_LAYOUT.map(|(key, rule)| rival_of(rule).on(&rig.b, key).run(async {})),
    ));
    eventually("the waiters are in line", || rig.server.keys().len() >= held + 3).await;
    guards[0].fencing_token().await.unwrap();

    for (key, ttl) in rig.server.keys() {
        let is_lock = ["cluster-lock:x", "cluster-lock:y"].contains(&key.as_str());
        assert!((is_lock || key.starts_with(r"cluster-lock:\xff")) && ttl >= 0, "{key}: {ttl} ms");
    }
    let mut channels = Vec::<Vec<u8>>::new();
    eventually("the waiters have subscribed", || {
        channels = rig.server.query(&["PUBSUB", "CHANNELS"]);
        !channels.is_empty()
    })
    .await;
    assert!(channels.iter().all(|channel| channel.starts_with(b"cluster-lock:\xff")));
    drop(guards);
    waiters.await.unwrap().unwrap();
    rig.assert_clean().await;
}

async fn an_uncontended_call_costs_two_requests() {
    let (rig, start) = (Rig::start().await, Instant::now());
    for rule in [RULES; 30].concat() {
        rule.on(&rig.b, "key").run(async {}).await.unwrap();
    }
    // A call that a busy machine stalls is renewed or repeated. The keepers' first requests, and
    // their repeats if the script was not loaded yet, may arrive after the rig's warm-up.
    let requests = rig.server.script_calls();
    assert!((180..=184 + start.elapsed().as_secs() * 2).contains(&requests), "{requests} requests");
    assert_eq!(rig.server.calls("PUBLISH"), 0);
}

async fn the_longest_list_is_taken_in_one_try_over_a_slow_link() {
    let rig = Rig::start().await;
    // A round trip for each key would take ten seconds.
    rig.proxy.delay(ms(5));
    rig.a.lock_all(0..1024).timeout(0).run(async {}).await.unwrap();
}

async fn a_tombstone_slows_no_other_token() {
    let rig = Rig::start().await;
    let _revoked = rig.a.lock("job").at_least("1d").acquire().await.unwrap();
    rig.b.revoke("job").await.unwrap();
    rig.server.reset_counts();
    for _ in 0..50 {
        rig.b.lock("key").run(async {}).await.unwrap();
    }
    // Only the long way through the script looks at the queue.
    assert!(rig.server.calls("ZCARD") < 10, "{}", rig.server.calls("ZCARD"));
}

async fn a_holder_prolongs_its_lease_only_as_needed() {
    let rig = Rig::start().await;
    let guards =
        try_join_all((0..100).map(|key| rig.a.lock(key).lease(12).acquire())).await.unwrap();
    eventually("the leases are confirmed", || rig.server.calls("MGET") > 0).await;
    sleep(secs(7)).await;
    assert!(guards.iter().all(|guard| guard.expires_in() > secs(6)));
    assert!(rig.server.calls("PEXPIRE") < 700, "{}", rig.server.calls("PEXPIRE"));
}

async fn a_waiter_that_freezes_as_it_is_handed_the_key_holds_nobody_up() {
    let rig = Rig::start().await;
    let mut actor =
        actor!([("CLUSTER_LOCK_URL", &*rig.server.url()), ("CLUSTER_LOCK_RESTART_PAUSE", "off")]);
    // The first round opens its subscription. In the others it has only just asked.
    for round in 0..4 {
        let guard = rig.b.lock("key").acquire().await.unwrap();
        actor.call(Rule::Plain, "key");
        eventually("it is in line", || rig.server.leftovers("cluster-lock").len() > 1).await;
        eventually("it listens", || rig.server.info::<u32>("pubsub_channels") > Some(0)).await;
        actor.freeze();
        guard.release().await.unwrap();
        if round > 0 {
            rig.assert_freed().await;
        }
        actor.resume();
        actor.entered().await;
        actor.leave().await;
    }
}

async fn a_nested_call_costs_nothing() {
    let rig = Rig::start().await;
    let outer = rig.a.lock("key").run(async {
        rig.proxy.blackhole_all();
        for _ in 0..100 {
            rig.a.lock("key").timeout(0).lease(1).run(async {}).await.unwrap();
        }
        rig.proxy.heal();
        sleep(ms(300)).await;
        rig.server.pttl(STORED)
    });
    assert!(outer.await.unwrap() > 15_000);
}

async fn a_thousand_waiters_cost_as_much_as_one() {
    join_all(RULES.map(async |rule| {
        let rig = Rig::start().await;
        let guard = rival_of(rule).on(&rig.b, "key").acquire().await.unwrap();
        let waiters =
            Vec::from_iter((0..1000).map(|_| tokio::spawn(rule.on(&rig.a, "key").run(async {}))));
        // Readers and permits each make one try before they queue.
        sleep(secs(1) + SLACK).await;
        let (sent, start) = (rig.proxy.bytes_sent(), Instant::now());
        sleep(secs(2)).await;
        let rate = (rig.proxy.bytes_sent() - sent) / start.elapsed().as_secs();
        assert!(rate < 5000, "{rule:?} waiters send {rate} bytes a second");
        drop(guard);
        assert!(try_join_all(waiters).await.unwrap().iter().all(Result::is_ok));
    }))
    .await;
}

async fn waiters_are_woken_not_polled() {
    let rig = Rig::start().await;
    let mut rounds = Vec::new();
    for _ in 0..30 {
        let guard = rig.b.lock("key").acquire().await.unwrap();
        let (asked, before) = (Instant::now(), rig.server.script_calls());
        let entry = rig.a.lock("key").run(async { (asked.elapsed(), rig.server.script_calls()) });
        let release = async {
            eventually("the waiter is in line", || rig.server.keys().len() > 1).await;
            eventually("it listens", || rig.server.info::<u32>("pubsub_channels") > Some(0)).await;
            guard.release().await.unwrap();
        };
        let (waited, after) = join!(entry, release).0.unwrap();
        rounds.push((waited, after - before));
    }
    // A woken waiter enters before its first check-in, with no request but to queue, to release and
    // to confirm. The first round also subscribes, and a stall of the machine spoils a round.
    let woken = rounds.iter().filter(|&&(waited, requests)| waited < ms(450) && requests <= 3);
    assert!(woken.count() >= 24, "waits and requests: {rounds:?}");
}

async fn a_waiter_enters_while_its_subscription_hangs() {
    let (rig, frozen) = (Rig::start().await, RedisServer::start());
    // This opens the connection for check-ins, so that only the subscription is new.
    drop(rig.a.lock("warm-up").acquire().await.unwrap());
    rig.a.flush().await;
    frozen.freeze();
    rig.proxy.repoint(frozen.addr());

    let (guard, links) = (rig.b.lock("key").acquire().await.unwrap(), rig.proxy.accepted());
    let waiter = tokio::spawn(rig.a.lock("key").timeout(PATIENCE).run(async {}));
    eventually("the waiter tries to subscribe", || rig.proxy.accepted() > links).await;
    guard.release().await.unwrap();
    let start = Instant::now();
    waiter.await.unwrap().unwrap();
    assert_took(start, ms(0), ms(750));
}

async fn a_failed_subscription_is_tried_again() {
    let server = RedisServer::start();
    server.run(&["ACL", "SETUSER", "default", "-subscribe"]);
    let (a, b) = (client(server.url()), client(server.url()));
    let contend_until = async |what, condition: &dyn Fn() -> bool| {
        let guard = a.lock("key").acquire().await.unwrap();
        let waiter = tokio::spawn(b.lock("key").run(async {}));
        eventually(what, condition).await;
        guard.release().await.unwrap();
        soon("the waiter enters", waiter).await.unwrap().unwrap();
    };
    let denials = || server.query::<Vec<redis::Value>>(&["ACL", "LOG"]).len();
    contend_until("a subscription is denied", &|| denials() > 0).await;
    server.run(&["ACL", "SETUSER", "default", "+subscribe"]);
    contend_until("one is open", &|| server.info::<u32>("pubsub_channels") > Some(0)).await;
}

async fn a_client_connects_at_first_use_and_its_clones_share_the_connection() {
    let server = RedisServer::start();
    let proxy = Proxy::start(server.addr());
    let a = client(proxy.url());
    let call = a.lock("key").run(async {});
    sleep(ms(100)).await;
    assert_eq!(proxy.accepted(), 0);
    call.await.unwrap();
    for clone in vec![a; 50] {
        clone.lock("key").run(async {}).await.unwrap();
    }
    // A stall on a busy machine can cost a new connection or two.
    assert!(proxy.accepted() < 10, "{} connections", proxy.accepted());
}

#[tokio::test]
async fn thousands_of_keys_are_awaited_on_a_few_connections() {
    const KEYS: usize = 5000;
    if Child::has_run_apart() {
        return;
    }
    let rig = Rig::start().await;
    let guards = try_join_all((0..KEYS).map(|key| rig.b.lock(key).acquire())).await.unwrap();
    let waiters = Vec::from_iter((0..KEYS).map(|key| tokio::spawn(rig.a.lock(key).run(async {}))));
    eventually("the waiters are in line", || rig.server.query::<usize>(&["DBSIZE"]) >= 2 * KEYS)
        .await;
    drop(guards);
    assert!(try_join_all(waiters).await.unwrap().iter().all(Result::is_ok));
    assert!(rig.server.info::<u32>("connected_clients").unwrap() <= 10);
    assert!(rig.server.info::<u32>("pubsub_channels").unwrap() <= 2);
    rig.assert_clean().await;
}

async fn a_foreign_lock_is_respected_until_it_ends() {
    let (rig, start) = (Rig::start().await, Instant::now());
    rig.server.run(&["SET", STORED, "theirs", "PX", "1000"]);
    rig.a.lock("key").shared().run(async {}).await.unwrap();
    assert_took(start, ms(998), ms(1750));

    rig.server.run(&["SET", STORED, "theirs"]);
    let mut waiter = pin!(rig.a.lock("key").timeout(PATIENCE).run(async {}));
    stays_pending(secs(1), waiter.as_mut()).await;
    assert_eq!(rig.server.query::<String>(&["GETDEL", STORED]), "theirs");
    let start = Instant::now();
    waiter.await.unwrap();
    assert_took(start, ms(0), ms(750));
}

async fn waiters_without_channel_rights_still_enter() {
    let server = RedisServer::start();
    server.run(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "resetchannels", "+@all"]);
    let [a, b] = [(); 2].map(|()| client(format!("redis://app:secret@{}", server.addr())));
    let guard = a.lock("key").acquire().await.unwrap();
    let mut waiter = pin!(b.lock("key").timeout(PATIENCE).run(async {}));
    stays_pending(secs(1), waiter.as_mut()).await;
    guard.release().await.unwrap();
    let start = Instant::now();
    waiter.await.unwrap();
    assert_took(start, ms(0), ms(750));
}

async fn a_key_of_the_wrong_type_spoils_no_other() {
    let rig = Rig::start().await;
    rig.server.run(&["RPUSH", STORED, "data"]);
    let calls = ["before", "key", "after"].map(|key| rig.a.lock(key).timeout(0.2).run(async {}));
    let admitted = Vec::from_iter(join_all(calls).await.iter().map(Result::is_ok));
    assert_eq!(admitted, [true, false, true]);
    rig.a.flush().await;
    assert_eq!(rig.server.query::<Vec<String>>(&["LRANGE", STORED, "0", "-1"]), ["data"]);
}

async fn a_long_wait_keeps_its_subscriptions() {
    let rig = Rig::start().await;
    let held = rig.a.lock("key").acquire().await.unwrap();
    let waiter = tokio::spawn(rig.b.lock("key").run(async {}));
    let channels = || rig.server.query::<Vec<Vec<u8>>>(&["PUBSUB", "CHANNELS"]).len();
    // One for the caller's runtime, and one for the keeper, which checks in.
    eventually("both are open", || channels() == 2).await;
    let pings = rig.server.calls("PING");
    eventually("several heartbeats pass", || rig.server.calls("PING") >= pings + 8).await;
    eventually("both are still open", || channels() == 2).await;
    drop(held);
    waiter.await.unwrap().unwrap();
    eventually("both are closed", || channels() == 0).await;
}
