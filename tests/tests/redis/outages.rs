//! Admission while the server is down, silent or slow.

use std::io::Write;
use std::net::TcpListener;

use cluster_lock::OnUnavailable;

use crate::rig::*;

#[test]
fn admission_ends_in_time_and_never_without_the_server() {
    concurrently![
        a_wait_ends_at_its_timeout_when_the_server_goes,
        a_server_that_never_answered_is_unavailable_within_five_seconds,
        a_server_known_to_be_down_fails_one_try_calls_at_once,
        a_server_that_starts_late_is_found,
        a_full_server_is_an_outage_that_names_its_cause,
        a_holder_outlasts_a_server_that_takes_no_more_clients,
        a_waiter_rides_out_an_outage,
        a_closed_or_silent_connection_is_replaced,
        a_short_stall_fails_no_one_try_call,
        a_slow_link_still_admits,
        a_link_too_slow_for_its_lease_keeps_nobody_else_out,
        only_limits_can_choose_to_run_without_the_server,
    ];
}

async fn a_wait_ends_at_its_timeout_when_the_server_goes() {
    let faults: [fn(&Proxy); 2] = [Proxy::refuse, Proxy::blackhole_all];
    join_all(faults.map(async |fault| {
        let rig = Rig::start().await;
        fault(&rig.proxy);
        let start = Instant::now();
        let waits = [(0, 0, 5), (1, 0, 5), (7, 7, 7)].map(async |(timeout, earliest, latest)| {
            assert_error!(rig.a.lock("key").timeout(timeout).run(forbidden()).await, Unavailable);
            assert_took(start, secs(earliest), secs(latest));
        });
        join_all(waits).await;
    }))
    .await;
}

async fn a_server_that_never_answered_is_unavailable_within_five_seconds() {
    let (nobody, frozen) = (Port::reserve(), RedisServer::start());
    frozen.freeze();
    let not_redis = TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses = [nobody.addr(), frozen.addr(), not_redis.local_addr().unwrap()];
    std::thread::spawn(move || {
        for mut caller in not_redis.incoming().flatten() {
            caller.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").ok();
        }
    });

    let start = Instant::now();
    let clients = addresses.map(|address| client(format!("redis://{address}")));
    // Callers that queue behind one another share the five seconds.
    let calls = clients
        .iter()
        .flat_map(|client| [RULES; 10].concat().into_iter().map(|rule| rule.on(client, "shop:7")));
    for result in soon(
        "every call ends",
        join_all(calls.map(|call| call.timeout("forever").run(forbidden()))),
    )
    .await
    {
        let error = assert_error!(result, Unavailable);
        assert!(error.to_string().contains("shop:7") && !error.body_started(), "{error}");
    }
    assert_took(start, ms(0), secs(5));
}

async fn a_server_known_to_be_down_fails_one_try_calls_at_once() {
    let rig = Rig::start().await;
    rig.proxy.blackhole_all();
    assert_error!(rig.a.lock("key").timeout(0).run(forbidden()).await, Unavailable);
    let start = Instant::now();
    for rule in [RULES; 10].concat() {
        assert_error!(rule.on(&rig.a, "other").timeout(0).run(forbidden()).await, Unavailable);
    }
    assert_took(start, ms(0), ms(0));

    // One-try calls alone must be enough to find the server again.
    rig.proxy.heal();
    let start = Instant::now();
    while rig.a.lock("other").timeout(0).run(async {}).await.is_err() {
        assert_took(start, ms(0), secs(3));
        sleep(ms(20)).await;
    }
}

async fn a_server_that_starts_late_is_found() {
    let mut server = RedisServer::start();
    server.stop();
    let a = client(server.url());
    assert_error!(a.lock("key").run(forbidden()).await, Unavailable);
    server.restart();
    assert!(a.lock("key").run(async { server.exists(STORED) }).await.unwrap());
}

async fn a_full_server_is_an_outage_that_names_its_cause() {
    for (args, login) in [(&["--requirepass", "secret"][..], ":secret@"), (&[], "")] {
        let server = RedisServer::start_with(args);
        // The fixture's own connection takes the one place.
        server.run(&["CONFIG", "SET", "maxclients", "1"]);
        let proxy = Proxy::start(server.addr());
        let a = client(format!("redis://{login}{}", proxy.addr()));
        // The redis crate drops a refusal that comes before any request.
        proxy.hold_replies();
        let (refused, ()) = join!(a.lock("key").timeout(0).run(forbidden()), async {
            eventually("the client has spoken", || proxy.bytes_sent() > 0).await;
            proxy.heal();
        });
        let error = assert_error!(refused, Unavailable);
        assert!(error.to_string().contains("maxclients"), "{error}");
        server.run(&["CONFIG", "SET", "maxclients", "100"]);
        assert!(a.lock("key").run(async { server.exists(STORED) }).await.unwrap());
    }
}

async fn a_holder_outlasts_a_server_that_takes_no_more_clients() {
    let server = RedisServer::start();
    let client = client(server.url());
    client.lock("warm-up").run(async {}).await.unwrap();
    // The fixture's, the caller's and the one for renewals.
    eventually("it has connected", || server.info::<u32>("connected_clients") >= Some(3)).await;
    server.run(&["CONFIG", "SET", "maxclients", "1"]);
    client.lock("key").lease(3).run(sleep(secs(5))).await.unwrap();
}

async fn a_waiter_rides_out_an_outage() {
    let rig = Rig::start().await;
    let guard = rig.b.lock("key").acquire().await.unwrap();
    let mut waiter = pin!(rig.a.lock("key").run(async {}));
    stays_pending(ms(300), waiter.as_mut()).await;
    rig.proxy.refuse();
    guard.release().await.unwrap();
    stays_pending(secs(6), waiter.as_mut()).await;
    rig.proxy.heal();
    let start = Instant::now();
    waiter.await.unwrap();
    assert_took(start, ms(0), secs(3));
}

async fn a_closed_or_silent_connection_is_replaced() {
    let rig = Rig::start().await;
    rig.proxy.cut();
    assert!(Rule::Plain.on(&rig.a, "key").is_free().await);

    rig.proxy.blackhole_existing();
    rig.a.lock("key").timeout(PATIENCE).run(async {}).await.unwrap();

    // The link that wake-ups come on goes silent too.
    let guard = rig.b.lock("key").acquire().await.unwrap();
    let mut waiter = pin!(rig.a.lock("key").timeout(PATIENCE).run(async {}));
    stays_pending(ms(300), waiter.as_mut()).await;
    rig.proxy.blackhole_existing();
    guard.release().await.unwrap();
    waiter.await.unwrap();
}

async fn a_short_stall_fails_no_one_try_call() {
    let rig = Rig::start().await;
    rig.server.freeze();
    let newcomer = client(rig.server.url());
    let tries = [(&rig.a, "x"), (&newcomer, "y")]
        .map(|(client, key)| Rule::Plain.on(client, key).is_free());
    let mut tries = pin!(join_all(tries));
    stays_pending(ms(800), tries.as_mut()).await;
    rig.server.resume();
    assert_eq!(tries.await, [true; 2]);
}

async fn a_slow_link_still_admits() {
    let rig = Rig::start().await;
    rig.proxy.delay(ms(250));
    let (newcomer, room) = (client(rig.proxy.url()), Room::default());
    let calls = [&rig.a, &newcomer, &rig.a]
        .map(|client| client.lock("key").timeout(PATIENCE).run(room.stay(ms(100))));
    try_join_all(calls).await.unwrap();
    assert_eq!((room.visits(), room.peak()), (3, 1));
}

async fn only_limits_can_choose_to_run_without_the_server() {
    let rig = Rig::start().await;
    let lenient = || rig.a.concurrency_limit("key", 1).on_unavailable(OnUnavailable::Run);
    let _permit = rig.b.concurrency_limit("key", 1).acquire().await.unwrap();
    assert_error!(lenient().run(forbidden()).await, AtCapacity);

    rig.proxy.refuse();
    let start = Instant::now();
    let (lenient, strict) =
        join!(lenient().run(fencing_token()), rig.a.concurrency_limit("key", 1).run(forbidden()));
    assert_took(start, ms(0), secs(5));
    assert!(lenient.unwrap().is_err(), "a call without a permit has no fencing token");
    assert_error!(strict, Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_paused_clock_times_nothing_out() {
    let server = RedisServer::start();
    let call = client(server.url()).lock("key").timeout(0).run(async {
        sleep(secs(3600)).await;
        fencing_token().await.map(|_| server.exists(STORED))
    });
    assert!(call.await.unwrap().unwrap());
}

async fn a_link_too_slow_for_its_lease_keeps_nobody_else_out() {
    let rig = Rig::start().await;
    // Each grant comes with too little left to use, yet soon enough to be asked for again in time.
    rig.proxy.delay(ms(350));
    let hopeless = rig.a.lock("key").lease(1).timeout(60).run(forbidden());
    let other = async {
        eventually("the slow client has the key", || rig.server.exists(STORED)).await;
        rig.b.lock("key").timeout(10).run(async {}).await.unwrap();
    };
    select! {
        outcome = hopeless => panic!("{outcome:?}"),
        () = other => {}
    }
}
