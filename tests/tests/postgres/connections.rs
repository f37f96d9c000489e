//! How many sessions a client takes, what they hold, and how waiters are woken.

use tokio_postgres::NoTls;

use crate::rig::*;

#[test]
fn connections_are_few_and_replaced() {
    in_databases![
        three_serve_every_task_and_runtime,
        none_is_opened_before_the_first_call_or_outlives_the_client,
        a_holder_outlasts_the_end_of_its_sessions,
        a_holder_outlasts_a_silent_connection,
        a_client_that_hears_no_answer_holds_nobody_up,
        a_grant_whose_reply_is_lost_is_not_left_behind,
        waiters_are_woken_by_notify,
        notify_works_again_after_the_sessions_end,
    ];
}

#[tokio::test]
async fn behind_pgbouncer_waiters_know_that_they_must_poll() {
    let server = PostgresServer::start();
    // With one session, a notification goes to whichever client has it at that moment.
    let pooler = PgBouncer::start_with(&server, &["default_pool_size=1"]);
    connected(unpaused(pooler.url())).await;
    let (listener, connection) = tokio_postgres::connect(&pooler.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    listener.batch_execute("LISTEN other").await.unwrap();
    let notifier = server.database("postgres").connect().await;
    let noise = async {
        loop {
            notifier.batch_execute("NOTIFY other").await.unwrap();
        }
    };
    let clients = select! {
        clients = join_all((0..10).map(|_| connected(unpaused(pooler.url())))) => clients,
        never = noise => never,
    };
    assert_prompt_hand_overs(&clients[0], &clients[1]).await;
    for client in &clients {
        assert_eq!(waiters(client).await, "poll");
    }
}

async fn three_serve_every_task_and_runtime(database: Database) {
    let (app, room) = (connected(unpaused(database.url())).await, Room::default());
    until_listening(&app).await;
    let threads = (0..4).map(|thread| {
        let (app, room) = (app.clone(), room.clone());
        elsewhere(async move {
            let task = async |task: u32| {
                app.rate_limit("key", 1000, "1h").check().await.unwrap();
                app.inspect("key").await.unwrap();
                let body = room.during(eventually("all are inside", || room.visits() == 40));
                app.lock(format!("{thread}:{task}")).run(body).await.unwrap();
            };
            join_all((0..10).map(task)).await;
        })
    });
    join_all(threads).await;
    assert_eq!((room.peak(), database.count(SESSIONS)), (40, 3));
}

async fn none_is_opened_before_the_first_call_or_outlives_the_client(database: Database) {
    let link = Proxy::start(database.addr());
    let app = client(database.url_at(link.addr()));
    sleep(ms(200)).await;
    assert_eq!(link.accepted(), 0);
    assert_everything_works(&app).await;
    drop(app);
    until_count(&database, SESSIONS, 0).await;
}

fn end_sessions(database: &Database) {
    let ended = database.sql(&format!("SELECT pg_terminate_backend(pid, 10000) FROM {SESSIONS}"));
    assert!(ended.contains('t'), "{ended}");
}

/// The lease that it had at the time of `fault` runs out.
async fn assert_outlasts(database: &Database, url: String, fault: impl FnOnce()) {
    let app = connected(unpaused(url).lease(10)).await;
    let guard = take(&app, "key").await;
    fault();
    sleep(secs(11)).await;
    assert!(!is_free(&client(database.url()), "key").await);
    guard.release().await.unwrap();
}

async fn a_holder_outlasts_the_end_of_its_sessions(database: Database) {
    assert_outlasts(&database, database.url(), || end_sessions(&database)).await;
}

async fn a_holder_outlasts_a_silent_connection(database: Database) {
    let link = Proxy::start(database.addr());
    assert_outlasts(&database, database.url_at(link.addr()), || link.blackhole_existing()).await;
}

/// A process that freezes in the middle of a request looks the same to the server.
async fn a_client_that_hears_no_answer_holds_nobody_up(database: Database) {
    let link = Proxy::start(database.addr());
    let frozen = connected(unpaused(database.url_at(link.addr()))).await;
    let other = connected(unpaused(database.url())).await;
    let reader = frozen.lock("key").shared().acquire().await.unwrap();
    let quota = |client: &Client| client.rate_limit("key", 10, "1h");
    quota(&frozen).check().await.unwrap();

    link.hold_replies();
    let unanswered =
        async { join!(reader.fencing_token(), quota(&frozen).check(), pending::<()>()) };
    let others_go_on = async {
        until_count(&database, "cluster_lock.fence", 1).await;
        other.lock("key").shared().timeout(0).run(fencing_token()).await.unwrap().unwrap();
        quota(&other).check().await.unwrap();
    };
    select! {
        _ = unanswered => unreachable!(),
        () = others_go_on => {}
    }
    assert_eq!(database.count(&format!("{SESSIONS} AND state = 'idle in transaction'")), 0);
}

async fn a_grant_whose_reply_is_lost_is_not_left_behind(database: Database) {
    let link = Proxy::start(database.addr());
    let app = connected(unpaused(database.url_at(link.addr())).lease("10m")).await;
    until_listening(&app).await;
    link.hold_replies();
    select! {
        _ = app.lock("key").run(forbidden()) => panic!("the call ended without an answer"),
        () = until_count(&database, "cluster_lock.tickets WHERE state = 'held'", 1) => {}
    }
    link.cut();
    link.heal();
    drop(take(&client(database.url()), "key").await);
}

async fn waiters(client: &Client) -> String {
    let facts = client.diagnose().await.unwrap().facts;
    facts.into_iter().find(|(name, _)| *name == "waiters").unwrap().1
}

async fn until_listening(client: &Client) {
    soon("the client listens", async {
        while !waiters(client).await.contains("NOTIFY") {
            sleep(ms(20)).await;
        }
    })
    .await;
}

/// Each release follows a check-in at once, so waiting for the next would add up to ten seconds.
async fn assert_prompt_hand_overs(holder: &Client, waiter: &Client) {
    let mut waited = Duration::ZERO;
    for _ in 0..20 {
        let guard = take(holder, "key").await;
        let (entered, released) = join!(waiter.lock("key").run(async { Instant::now() }), async {
            until_waited_for(holder, "key").await;
            let released = Instant::now();
            guard.release().await.map(|()| released)
        });
        waited += entered.unwrap() - released.unwrap();
    }
    assert!(waited < secs(5), "{waited:?}");
}

async fn waiters_are_woken_by_notify(database: Database) {
    let link = Proxy::start(database.addr());
    let holder = connected(unpaused(database.url())).await;
    let waiter = connected(unpaused(database.url_at(link.addr()))).await;
    until_listening(&waiter).await;
    assert_prompt_hand_overs(&holder, &waiter).await;

    let before = link.bytes_sent();
    let guard = take(&waiter, "key").await;
    let one_request = link.bytes_sent() - before;
    guard.release().await.unwrap();
    let (_guard, before, start) = (take(&holder, "key").await, link.bytes_sent(), Instant::now());
    assert_error!(waiter.lock("key").timeout(1).run(forbidden()).await, Busy);
    // One that polls under a new holder asks some twenty times in the first second.
    let requests = (link.bytes_sent() - before) / one_request;
    assert!(requests <= 6 + 2 * start.elapsed().as_secs(), "{requests} requests");
}

async fn notify_works_again_after_the_sessions_end(database: Database) {
    let (holder, waiter) = (client(database.url()), connected(unpaused(database.url())).await);
    until_listening(&waiter).await;
    end_sessions(&database);
    until_count(&database, SESSIONS, 2).await;
    // An operator's request is not repeated, so the first may meet the closed socket.
    waiter.diagnose().await.ok();
    until_listening(&waiter).await;
    assert_prompt_hand_overs(&holder, &waiter).await;
}

/// A batch is larger than PgBouncer's buffer, so an answer can meet half of the next one there.
#[tokio::test]
async fn large_batches_pass_through_pgbouncer_whole() {
    if Child::has_run_apart() {
        return;
    }
    let server = PostgresServer::start();
    let pooler = PgBouncer::start(&server);
    let tasks = [(); 2].map(|()| client(pooler.url())).into_iter().cycle().take(128);
    join_all(tasks.enumerate().map(async |(task, app)| {
        for key in 0..40 {
            let limit = app.rate_limit(format!("{task} {key:500}"), 1, "1h");
            assert_eq!(limit.check().await.unwrap().remaining, 0);
        }
    }))
    .await;
}

/// With a round trip for each call, the last would wait for twenty seconds.
#[tokio::test]
async fn calls_that_wait_for_a_distant_pgbouncer_join_into_batches() {
    let server = PostgresServer::start();
    let pooler = PgBouncer::start(&server);
    let proxy = Proxy::start(pooler.addr());
    let app = connected(unpaused(server.database("postgres").url_at(proxy.addr()))).await;
    proxy.delay(ms(40));
    let call = async |key: u64| {
        sleep(ms(10 * key)).await;
        app.lock(key).timeout(0).run(async {}).await.unwrap();
    };
    join_all((0..250).map(call)).await;
}
