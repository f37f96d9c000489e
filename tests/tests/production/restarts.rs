//! Who waits for a server that may have forgotten its locks, and who does not.

use crate::rig::*;

#[test]
fn clients_pause_after_a_restart() {
    concurrently![
        the_first_lock_under_a_prefix_waits_once_and_is_not_refused,
        the_shards_of_a_cluster_pause_side_by_side,
        a_server_that_cannot_evict_keeps_no_record_of_held_keys,
        the_pause_can_be_turned_off,
        the_pause_begins_when_the_data_is_loaded,
        a_restart_that_changes_the_right_to_info_is_waited_out,
        without_info_a_process_waits_once_and_again_after_a_restart,
        without_info_a_slow_link_is_not_taken_for_a_restart,
        a_user_that_may_not_read_the_marker_pauses_nobody,
        a_marker_that_is_junk_is_replaced,
    ];
}

async fn the_first_lock_under_a_prefix_waits_once_and_is_not_refused() {
    let (server, sentinel, cluster) =
        (RedisServer::start(), Sentinel::start(PATIENCE), Cluster::start());
    join_all([server.url(), sentinel.url(), cluster.url()].map(async |url| {
        let (first, start) = (at(&url).build().unwrap(), Instant::now());
        first.rate_limit("key", 1, 60).check().await.unwrap();
        assert_took(start, ms(0), ms(0));
        first.lock("key").timeout(0).run(async {}).await.unwrap();
        assert_took(start, ms(2500), secs(3));

        let start = Instant::now();
        for _ in 0..5 {
            connected(at(&url)).await;
        }
        assert_took(start, ms(0), secs(1));
    }))
    .await;
}

async fn the_shards_of_a_cluster_pause_side_by_side() {
    let cluster = Cluster::start();
    cluster.nodes.iter().for_each(|node| drop(user(node, &["-info"])));
    // The first meets new servers, and the second cannot tell that they no longer are.
    for url in [cluster.url(), cluster.url().replace("//", "//app:secret@")] {
        at(url).build().unwrap().lock_all(0..24).timeout(0).run(async {}).await.unwrap();
    }
}

async fn a_server_that_cannot_evict_keeps_no_record_of_held_keys() {
    let server = RedisServer::start();
    let client = connected(at(server.url())).await;
    server.reset_counts();
    client.lock("key").run(sleep(ms(1500))).await.unwrap();
    assert_eq!(["ZADD", "ZREM", "ZREMRANGEBYSCORE"].map(|command| server.calls(command)), [0; 3]);
}

async fn the_pause_can_be_turned_off() {
    let server = RedisServer::start();
    for (value, outcome) in [(" Off ", "entered"), ("0", "entered"), ("never", "RESTART_PAUSE")] {
        let mut actor =
            actor!([("CLUSTER_LOCK_URL", &*server.url()), ("CLUSTER_LOCK_RESTART_PAUSE", value)]);
        actor.call(Rule::Plain, value);
        let line = actor.hear().await;
        assert!(line.contains(outcome), "{value:?}: {line}");
    }
    // They have left no marker, which would spare other clients their pause.
    assert_pauses_once_it_serves(&at(server.url()).build().unwrap(), &server).await;
}

async fn a_user_that_may_not_read_the_marker_pauses_nobody() {
    let server = RedisServer::start();
    connected(at(server.url())).await;
    assert_misconfigured(at(user(&server, &["-zscore"])), &[]).await;
    let opens_at: Vec<(Vec<u8>, i64)> =
        server.send(redis::cmd("ZRANGE").arg((MARKER, 0, -1, "WITHSCORES"))).unwrap();
    assert!(opens_at.iter().any(|(_, time)| *time == -1), "{opens_at:?}");
}

async fn a_marker_that_is_junk_is_replaced() {
    let server = RedisServer::start();
    let client = connected(at(server.url())).await;
    server.send::<()>(redis::cmd("SET").arg(MARKER).arg("junk")).unwrap();
    assert_pauses_once_it_serves(&client, &server).await;
}

async fn the_pause_begins_when_the_data_is_loaded() {
    // The dump outlasts a restart under this name, and takes two seconds to load. Meanwhile the
    // server answers after every 2 MB.
    let slow_to_load =
        [["--dbfilename", "kept.rdb"], ["--rdbcompression", "no"], ["--key-load-delay", "10000"]];
    for denial in [&[][..], &["--rename-command", "INFO", ""]] {
        let mut server = RedisServer::start_with(&[slow_to_load.as_flattened(), denial].concat());
        for key in 0..200 {
            server.run(&["SET", &key.to_string(), &"x".repeat(128 * 1024)]);
        }
        server.run(&["SAVE"]);
        let client = connected(at(server.url())).await;
        server.restart();
        assert_pauses_once_it_serves(&client, &server).await;
    }
}

async fn a_restart_that_changes_the_right_to_info_is_waited_out() {
    let mut server = RedisServer::start();
    let client = connected(at(user(&server, &[]))).await;
    for right in ["-info", "+info"] {
        server.restart();
        user(&server, &[right]);
        assert_pauses_once_it_serves(&client, &server).await;
    }
}

async fn without_info_a_process_waits_once_and_again_after_a_restart() {
    let mut server = RedisServer::start_with(&[
        "--rename-command",
        "INFO",
        "",
        "--rename-command",
        "CONFIG",
        "",
        "--rename-command",
        "SCRIPT",
        "",
    ]);
    let client = connected(at(server.url())).await;
    let enter =
        |client: Client| elsewhere(async move { client.lock("key").run(async {}).await.unwrap() });
    let start = Instant::now();
    for _ in 0..5 {
        enter(client.clone()).await;
    }
    assert_took(start, ms(0), secs(1));

    server.restart();
    let start = Instant::now();
    enter(client).await;
    assert_took(start, ms(2500), secs(3));
}

async fn without_info_a_slow_link_is_not_taken_for_a_restart() {
    let server = RedisServer::start_with(&["--rename-command", "INFO", ""]);
    let proxy = Proxy::start(server.addr());
    let client = connected(at(proxy.url()).lease(3)).await;
    proxy.delay(ms(150));
    let start = Instant::now();
    for _ in 0..4 {
        client.lock("key").run(async {}).await.unwrap();
    }
    // Every request outlasts its patience and brings a new dial, which the witness must check.
    assert_took(start, secs(2), secs(7));
}
