//! Hosted services: what is done without, and what is refused.

use crate::rig::*;

#[test]
fn services_work_or_are_refused() {
    concurrently![
        each_supported_service_passes_its_restart_pause,
        a_sharding_endpoint_gets_a_call_for_each_key,
        a_missing_wait_is_reported_or_refused,
        lost_wake_ups_are_reported_and_waiters_poll,
        a_holder_sends_a_billed_service_one_command_a_second,
        scripts_that_reach_one_slot_need_a_hash_tag,
        what_cannot_work_is_refused,
        a_script_error_is_no_outage,
        junk_in_the_bookkeeping_is_replaced,
        only_the_first_call_waits_for_a_replica,
    ];
}

async fn has_warning(client: &Client, words: &str) -> bool {
    let problems = client.diagnose().await.unwrap().problems;
    problems.iter().any(|problem| !problem.serious && problem.summary.contains(words))
}

async fn each_supported_service_passes_its_restart_pause() {
    let services = [
        Service::ELASTICACHE_SERVERLESS,
        Service::ENTERPRISE,
        Service::UPSTASH,
        Service::DRAGONFLY,
    ];
    join_all(services.map(Imitation::start).map(async |service| {
        let (old, new) = join!(connected(at(service.url())), connected(at(service.url())));
        assert_orderly_succession(&old, &new, || service.server.run(&["FLUSHALL"])).await;
    }))
    .await;
}

async fn a_sharding_endpoint_gets_a_call_for_each_key() {
    let service = Imitation::start(Service::ENTERPRISE);
    for (prefix, is_split) in [("locks", true), ("{locks}", false)] {
        let client = connected(at(service.url()).prefix(prefix)).await;
        let locks = (0..32).map(|key| client.lock(key).timeout(0).run(fencing_token()));
        assert!(try_join_all(locks).await.unwrap().iter().all(Result::is_ok));
        try_join_all((0..32).map(|key| client.rate_limit(key, 1, 60).check())).await.unwrap();
        assert_eq!(has_warning(&client, "several shards").await, is_split);
    }
}

async fn a_missing_wait_is_reported_or_refused() {
    let service = Imitation::start(Service::ENTERPRISE);
    assert!(has_warning(&connected(at(service.url())).await, "no WAIT").await);
    assert_misconfigured(at(service.url()).replicas(1), &["replicas", "WAIT"]).await;
}

/// Here `PUBLISH` even claims success.
async fn lost_wake_ups_are_reported_and_waiters_poll() {
    let loses = "c[1] == 'PUBLISH' and (function() run = function() return 1 end end)()";
    for (in_scripts, is_deaf) in [(Some(loses), true), (None, false)] {
        let service = Imitation::start(Service { in_scripts, ..Service::REDIS });
        let (holder, waiter) = (client(service.url()), client(service.url()));
        let guard = holder.lock("key").acquire().await.unwrap();
        let start = Instant::now();
        while start.elapsed() < secs(6) || is_deaf && !has_warning(&waiter, "waiters poll").await {
            assert_error!(waiter.lock("key").timeout(ms(200)).run(forbidden()).await, Busy);
            assert!(start.elapsed() < PATIENCE, "no warning came");
        }
        assert_eq!(has_warning(&waiter, "waiters poll").await, is_deaf);
        drop(guard);
    }
}

async fn a_holder_sends_a_billed_service_one_command_a_second() {
    let service = Imitation::start(Service::UPSTASH);
    let _guard = connected(at(service.url())).await.lock("key").acquire().await.unwrap();
    sleep(secs(2)).await;
    let (start, before) = (Instant::now(), service.commands());
    sleep(secs(8)).await;
    let commands = service.commands() - before;
    assert!(commands <= start.elapsed().as_secs() + 4, "{commands} commands");
}

async fn scripts_that_reach_one_slot_need_a_hash_tag() {
    let in_scripts = Some(
        "c[2] and c[2]:find('marker') and c[2]:match('{.-}') ~= (KEYS[1] or ''):match('{.-}') \
         and 'ERR Script attempted to access keys that do not hash to the same slot'",
    );
    let service = Imitation::start(Service { in_scripts, ..Service::ELASTICACHE_SERVERLESS });
    assert_misconfigured(at(service.url()), &["prefix", "{locks}"]).await;
    connected(at(service.url()).prefix("{locks}")).await;
}

async fn what_cannot_work_is_refused() {
    let in_scripts = Some("c[1] == 'TIME' and 'ERR This Redis command is not allowed from script'");
    for (service, scheme, words) in [
        (Service::GARNET, "redis", "Garnet"),
        (Service::ENVOY, "redis", "cluster mode"),
        (Service::ENVOY, "redis+cluster", "Envoy"),
        (Service { in_scripts, ..Service::REDIS }, "redis", "TIME"),
        (Service { in_scripts, ..Service::ELASTICACHE_SERVERLESS }, "redis+cluster", "TIME"),
        (Service { unknown: &["EVAL", "EVALSHA"], ..Service::REDIS }, "redis", "EVAL"),
    ] {
        let service = Imitation::start(service);
        assert_misconfigured(at(format!("{scheme}://{}", service.addr())), &[words]).await;
    }
}

async fn a_script_error_is_no_outage() {
    let in_scripts = Some("c[1] == 'ZCARD' and 'ERR syntax error'");
    let service = Imitation::start(Service { in_scripts, ..Service::REDIS });
    let (a, b) = (client(service.url()), client(service.url()));
    let _first = a.concurrency_limit("pool", 2).acquire().await.unwrap();
    let second = b.concurrency_limit("pool", 2).on_unavailable(cluster_lock::OnUnavailable::Run);
    let message = assert_error!(second.run(forbidden()).await, Config).to_string();
    assert!(message.contains("syntax error") && message.contains("pool"), "{message}");
}

async fn junk_in_the_bookkeeping_is_replaced() {
    let server = RedisServer::start();
    let (a, b) = (client(server.url()), client(server.url()));
    for write in ["SET", "RPUSH"] {
        server.run(&["FLUSHALL"]);
        for name in ["fence", "buried", "queue:key", "places:key"] {
            let key = [b"cluster-lock:\xff", name.as_bytes()].concat();
            server.send::<()>(redis::cmd(write).arg(key).arg("junk")).unwrap();
        }
        let guard = a.lock("key").acquire().await.unwrap();
        let first = guard.fencing_token().await.unwrap();
        assert_error!(b.lock("key").timeout(ms(100)).run(forbidden()).await, Busy);
        guard.release().await.unwrap();
        assert!(b.lock("key").run(fencing_token()).await.unwrap().unwrap() > first);
    }
}

async fn only_the_first_call_waits_for_a_replica() {
    let primary = RedisServer::start();
    let replica = primary.start_replica();
    let client = client(replica.url());
    for most in [PATIENCE, secs(1), secs(1)] {
        let start = Instant::now();
        let error =
            assert_error!(client.lock("key").timeout(0).run(forbidden()).await, Unavailable);
        assert!(error.to_string().contains("replica"), "{error}");
        assert_took(start, ms(0), most);
    }
    replica.run(&["REPLICAOF", "NO", "ONE"]);
    client.lock("key").timeout(PATIENCE).run(async {}).await.unwrap();
}
