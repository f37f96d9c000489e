//! The cooldown, a shutdown and the exit of a process, as Redis sees them.

use crate::rig::*;

#[test]
fn a_process_ends_in_time_and_leaves_short_leases() {
    concurrently![
        shutdown_keeps_its_bound_while_redis_is_down,
        an_exit_shortens_leases_and_does_not_delete_them,
        an_exit_keeps_its_bound_while_redis_is_silent,
        the_cooldown_works_as_people_type_it,
        a_blocking_guard_waits_for_its_release_when_it_is_dropped,
        a_blocking_check_waits_for_a_confirmation,
    ];
}

async fn shutdown_keeps_its_bound_while_redis_is_down() {
    let faults: [fn(&Proxy); 2] = [Proxy::refuse, Proxy::blackhole_all];
    join_all(faults.map(async |fault| {
        let rig = Rig::start().await;
        let body = tokio::spawn(rig.a.lock("key").run(pending::<()>()));
        let guard = rig.a.lock("guarded").acquire().await.unwrap();
        eventually("the key is held", || rig.server.exists(STORED)).await;
        fault(&rig.proxy);
        drop(guard);
        let start = Instant::now();
        rig.a.shutdown(ms(500)).await;
        assert_took(start, ms(500), ms(1500));
        assert!(body.await.unwrap().is_err());
    }))
    .await;
}

/// What is left of the lease on "key" after a process that held it has exited.
async fn left_after_exit(server: &RedisServer, cooldown: &str) -> i64 {
    let (url, prefix) = (server.url(), fastrand::u64(..).to_string());
    let mut actor = actor!([
        ("CLUSTER_LOCK_URL", &*url),
        ("CLUSTER_LOCK_PREFIX", &prefix),
        ("CLUSTER_LOCK_LEASE", "1h"),
        ("CLUSTER_LOCK_COOLDOWN", cooldown),
    ]);
    actor.hold(Rule::Plain, "key").await;
    actor.say("exit");
    eventually("the process exits", || actor.exit_status().is_some()).await;
    server.pttl(&format!("{prefix}:key"))
}

async fn an_exit_shortens_leases_and_does_not_delete_them() {
    let left = left_after_exit(&RedisServer::start(), "60").await;
    assert!((30_000..=60_000).contains(&left), "{left}");
}

async fn the_cooldown_works_as_people_type_it() {
    let server = RedisServer::start();
    join_all(["120", " 2 Min ", "120000ms"].map(async |cooldown| {
        let left = left_after_exit(&server, cooldown).await;
        assert!((90_000..=120_000).contains(&left), "{cooldown:?} gave {left}");
    }))
    .await;
    join_all(["0", "Off", "none", ""].map(async |cooldown| {
        assert!(left_after_exit(&server, cooldown).await <= 1000, "{cooldown:?}");
    }))
    .await;
    for cooldown in ["soon", "-1", "forever", "\"1s\""] {
        let mut actor = actor!([("CLUSTER_LOCK_COOLDOWN", cooldown)]);
        actor.call(Rule::Plain, "key");
        let answer = actor.hear().await;
        assert!(
            answer.starts_with("Config") && answer.contains("CLUSTER_LOCK_COOLDOWN"),
            "{answer}"
        );
    }
}

async fn an_exit_keeps_its_bound_while_redis_is_silent() {
    let rig = Rig::start().await;
    let mut actor = actor!([("CLUSTER_LOCK_URL", rig.proxy.url())]);
    actor.hold(Rule::Plain, "key").await;
    rig.proxy.blackhole_all();
    let start = Instant::now();
    actor.say("exit");
    eventually("the process exits", || actor.exit_status().is_some()).await;
    assert_took(start, ms(0), secs(1));
    assert!(actor.exit_status().unwrap().success());
}

#[tokio::test]
async fn an_exit_leaves_what_at_least_keeps() {
    if Parent::of_rerun().is_some() {
        let job = |key| Client::global().unwrap().lock(key).at_least("1h");
        job("ended").run(async {}).await.unwrap();
        job("running").run(async { std::process::exit(0) }).await.unwrap();
    }
    let server = RedisServer::start();
    Child::rerun(&[("CLUSTER_LOCK_URL", &server.url())]).finish().await;
    for key in ["cluster-lock:ended", "cluster-lock:running"] {
        assert!(server.pttl(key) > 3_000_000, "{key}");
    }
}

#[tokio::test]
async fn an_exit_does_not_depend_on_the_log() {
    if Parent::of_rerun().is_some() {
        let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
        log.with_writer(std::io::stdout).init();
        let _guard = Client::global().unwrap().lock("key").lease("1h").acquire().await.unwrap();
        let _blocks_the_log = std::io::stdout().lock();
        std::process::exit(0);
    }
    let server = RedisServer::start();
    Child::rerun(&[("CLUSTER_LOCK_URL", &server.url())]).finish().await;
    assert!(server.pttl(STORED) <= 2000);
}

async fn a_blocking_guard_waits_for_its_release_when_it_is_dropped() {
    let rig = Rig::start().await;
    let guard = rig.a.lock("key").acquire_blocking().unwrap();
    rig.proxy.blackhole_all();
    let start = Instant::now();
    drop(guard);
    assert_took(start, ms(990), secs(1));
}

async fn a_blocking_check_waits_for_a_confirmation() {
    let rig = Rig::start().await;
    let (entered, inside) = tokio::sync::oneshot::channel();
    let (go_on, told) = std::sync::mpsc::channel();
    let mut call = tokio::spawn(rig.a.lock("key").run_blocking(move || {
        entered.send(()).unwrap();
        told.recv().unwrap();
        cluster_lock::confirmed_blocking().map(|()| Instant::now())
    }));
    inside.await.unwrap();
    rig.proxy.refuse();
    sleep(ms(2100)).await;
    go_on.send(()).unwrap();
    stays_pending(ms(500), pin!(&mut call)).await;
    let healed = Instant::now();
    rig.proxy.heal();
    assert!(call.await.unwrap().unwrap().unwrap() >= healed);
}
