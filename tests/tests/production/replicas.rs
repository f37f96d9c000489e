//! Confirmation by replicas, and a primary that is replaced behind one address.

use crate::rig::*;

#[test]
fn a_replica_has_the_lock_before_the_body_starts() {
    concurrently![
        locks_hand_overs_and_fences_wait_for_a_slow_replica,
        a_frozen_replica_stops_admissions_and_pauses_holders,
        a_number_is_enforced_and_auto_follows_the_replicas,
        a_server_that_is_busy_at_first_is_still_watched_for_replicas,
        a_denied_wait_is_a_config_error,
        the_variable_takes_auto_or_a_number,
        a_demoted_primary_is_left_for_the_new_one,
        a_holder_on_a_silent_socket_stops_before_the_next_starts,
    ];
}

async fn locks_hand_overs_and_fences_wait_for_a_slow_replica() {
    let primary = RedisServer::start();
    let (replica, link) = replica_behind_a_proxy(&primary).await;
    let clients =
        [connected(at(primary.url())).await, connected(at(user(&primary, &["-info"]))).await];
    link.delay(ms(30));

    let read = |server: &RedisServer, key: &[u8]| {
        server.send::<Vec<u8>>(redis::cmd("GET").arg(key)).unwrap()
    };
    let body = async || {
        // The value begins with the holder's token.
        assert_eq!(
            read(&replica, STORED.as_bytes()).get(..36),
            read(&primary, STORED.as_bytes()).get(..36)
        );
        let token = fencing_token().await.unwrap();
        assert_eq!(read(&replica, b"cluster-lock:\xfffence"), token.to_string().as_bytes());
    };
    join_all(clients.iter().map(async |client| {
        for _ in 0..5 {
            client.lock("key").run(body()).await.unwrap();
        }
    }))
    .await;
}

/// Behind a plain URL, nobody can say that the replica has not been promoted.
async fn a_frozen_replica_stops_admissions_and_pauses_holders() {
    let primary = RedisServer::start();
    let replica = primary.start_replica();
    let client = connected(at(primary.url())).await;
    let guard = client.lock("key").acquire().await.unwrap();
    replica.freeze();
    for refused in join_all((0..20).map(|key| client.lock(key).timeout(0).run(forbidden()))).await {
        assert!(assert_error!(refused, Unavailable).to_string().contains("replicas"));
    }
    assert!(guard.confirmed_for().is_zero());
    connected(at(primary.url()).prefix("other").replicas(0)).await;

    replica.resume();
    soon("the holder goes on", guard.confirmed()).await.unwrap();
    guard.release().await.unwrap();
    eventually("no key is left", || primary.leftovers("cluster-lock").is_empty()).await;
}

async fn until_replicas_confirm(client: &Client, primary: &RedisServer) {
    primary.reset_counts();
    let confirm = async {
        while primary.calls("wait") == 0 {
            client.lock("key").run(sleep(ms(20))).await.unwrap();
        }
    };
    soon("`auto` notices the new replica", confirm).await;
}

async fn a_number_is_enforced_and_auto_follows_the_replicas() {
    let primary = RedisServer::start();
    let auto = connected(at(primary.url())).await;
    let mut replica = primary.start_replica();
    // This comes first, since a `WAIT` of the other client's keeper would pass for one of `auto`.
    until_replicas_confirm(&auto, &primary).await;
    let strict = connected(at(primary.url()).replicas(1)).await;

    replica.stop();
    let start = Instant::now();
    let (refused, ()) = join!(strict.lock("strict").timeout(5).run(forbidden()), async {
        auto.lock("key").run(async {}).await.unwrap();
        // The replica might have been promoted, so `auto` does not let go of it at once.
        assert_took(start, secs(2), secs(4));
    });
    assert_error!(refused, Unavailable);
    eventually("no key is left", || primary.leftovers("cluster-lock").is_empty()).await;
}

/// A server that is stuck in a script refuses `INFO`, but not for good.
async fn a_server_that_is_busy_at_first_is_still_watched_for_replicas() {
    let primary = RedisServer::start_with(&["--lua-time-limit", "1"]);
    let mut hog = primary.connect().unwrap();
    let endless = redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command();
    hog.send_packed_command(&endless).unwrap();
    eventually("the server is busy", || primary.try_query::<()>(&["PING"]).is_err()).await;

    let proxy = Proxy::start(primary.addr());
    let auto = client(proxy.url());
    // A lock would try again on a second connection, which would hide a misjudged first one.
    let call = tokio::spawn(auto.rate_limit("key", 1, 1).timeout(PATIENCE).check());
    eventually("it has been turned away, and dials again", || proxy.accepted() > 1).await;
    assert!(!call.is_finished());
    primary.run(&["SCRIPT", "KILL"]);
    soon("the call is admitted", call).await.unwrap().unwrap();

    let _replica = primary.start_replica();
    until_replicas_confirm(&auto, &primary).await;
}

async fn a_denied_wait_is_a_config_error() {
    let primary = RedisServer::start();
    let _replica = primary.start_replica();
    assert_misconfigured(at(user(&primary, &["-wait"])), &["WAIT", "replicas"]).await;
    // With no restart pause to meet, the key is taken before `WAIT` is refused.
    let hasty = at(user(&primary, &["-wait"])).restart_pause(false).lease(600);
    assert_misconfigured(hasty, &["WAIT"]).await;
    eventually("the key is freed", || !primary.exists(STORED)).await;
}

async fn a_demoted_primary_is_left_for_the_new_one() {
    join_all([&[][..], &["-info"]].map(async |rules| {
        let (old, new) = (RedisServer::start(), RedisServer::start());
        let proxy = Proxy::start(old.addr());
        user(&old, rules);
        let url = user(&new, rules).replace(&new.addr().to_string(), &proxy.addr().to_string());
        let (a, b) = (connected(at(&url)).await, connected(at(&url)).await);
        assert_orderly_succession(&a, &b, || {
            proxy.repoint(new.addr());
            old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
        })
        .await;
    }))
    .await;
}

async fn a_holder_on_a_silent_socket_stops_before_the_next_starts() {
    let mut server = RedisServer::start();
    let proxy = Proxy::start(server.addr());
    let (a, b) = (connected(at(proxy.url())).await, connected(at(server.url())).await);
    // The first renewal opens the connection that the later ones use.
    a.lock("key").run(sleep(ms(1200))).await.unwrap();
    assert_orderly_succession(&a, &b, || {
        proxy.blackhole_existing();
        server.restart();
    })
    .await;
}

async fn the_variable_takes_auto_or_a_number() {
    let server = RedisServer::start();
    let cases = [
        (" Auto ", "entered"),
        ("", "entered"),
        ("0", "entered"),
        ("1", "Unavailable"),
        ("-1", "CLUSTER_LOCK_REPLICAS"),
    ];
    join_all(cases.map(async |(value, outcome)| {
        let mut actor =
            actor!([("CLUSTER_LOCK_URL", &*server.url()), ("CLUSTER_LOCK_REPLICAS", value)]);
        actor.call(Rule::Plain, &format!("key{value}"));
        let line = actor.hear().await;
        assert!(line.contains(outcome), "{value:?}: {line}");
    }))
    .await;
}
