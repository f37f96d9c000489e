//! Streaming standbys, and their promotion.

use crate::rig::*;

#[test]
fn standbys_are_no_way_around_a_lock() {
    concurrently![
        a_standby_is_passed_over_and_named_if_it_is_all_there_is,
        a_holder_stops_before_its_successor_on_a_standby_that_lagged,
        tokens_rise_on_a_standby_that_lagged,
        a_synchronous_standby_has_every_lock_and_mark,
        a_primary_whose_synchronous_standby_took_over_runs_no_body,
        a_body_is_paused_while_the_synchronous_standby_hangs,
        a_hung_synchronous_standby_grants_nothing_and_piles_up_no_sessions,
        a_wait_that_times_out_confirms_nothing,
        a_wait_that_is_cancelled_confirms_nothing,
        a_hand_over_waits_for_the_synchronous_standby,
    ];
}

struct Pair {
    primary: PostgresServer,
    standby: PostgresServer,
    /// The standby follows through it.
    replication: Proxy,
}

impl Pair {
    /// The standby has the schema, and the primary's first pause is over.
    async fn asynchronous(builder: fn(String) -> ClientBuilder) -> Self {
        let primary = PostgresServer::start();
        connected(builder(primary.url())).await;
        let replication = Proxy::start(primary.addr());
        Self { standby: PostgresServer::start_standby(replication.addr()), primary, replication }
    }

    async fn synchronous(builder: fn(String) -> ClientBuilder) -> Self {
        let pair = Self::asynchronous(builder).await;
        pair.primary.make_standby_synchronous();
        pair
    }

    fn url(&self) -> String {
        either(&self.primary, &self.standby)
    }

    fn promote(&self) {
        self.replication.refuse();
        // It has no standby of its own.
        self.standby.set("synchronous_standby_names", "");
        self.standby.promote();
    }

    fn fail_over(&mut self) {
        self.primary.crash();
        self.promote();
    }
}

async fn a_standby_is_passed_over_and_named_if_it_is_all_there_is() {
    let Pair { primary, standby, .. } = &Pair::asynchronous(unpaused).await;
    let _guard = take(&client(either(standby, primary)), "key").await;
    assert!(!is_free(&client(primary.url()), "key").await);
    failure(unpaused(standby.url()), &["read-only"]).await;
}

async fn a_holder_stops_before_its_successor_on_a_standby_that_lagged() {
    let mut pair = Pair::asynchronous(at).await;
    pair.replication.refuse();
    let link = Proxy::start(pair.primary.addr());
    let old = at(pair.primary.database("postgres").url_at(link.addr())).build().unwrap();
    let new = connected(at(pair.url())).await;
    assert_succession(&old, &link, &new, || {
        pair.fail_over();
        link.repoint(pair.standby.addr());
    })
    .await;
}

async fn tokens_rise_on_a_standby_that_lagged() {
    let mut pair = Pair::asynchronous(unpaused).await;
    pair.replication.refuse();
    let app = client(pair.url());
    token(&app).await;
    let last = token(&app).await;
    pair.fail_over();
    assert!(token(&client(pair.url())).await > last);
}

async fn a_synchronous_standby_has_every_lock_and_mark() {
    let mut pair = Pair::synchronous(at).await;
    let app = at(pair.url()).build().unwrap();
    // Whatever has not waited for the standby is then still on its way.
    pair.replication.delay(ms(200));
    run_once(&app, "once").await.unwrap();
    let guard = take(&app, "key").await;
    pair.replication.refuse();
    pair.fail_over();

    let rival = connected(at(pair.url())).await;
    assert_error!(run_once(&rival, "once").await, AlreadyDone);
    assert!(!is_free(&rival, "key").await);
    soon("the lease is confirmed", guard.confirmed()).await.unwrap();
    guard.release().await.unwrap();
    assert!(is_free(&rival, "key").await);
}

async fn a_primary_whose_synchronous_standby_took_over_runs_no_body() {
    let pair = Pair::synchronous(unpaused).await;
    let old = client(pair.primary.url());
    pair.promote();
    let _guard = take(&client(pair.standby.url()), "key").await;
    assert_error!(old.lock("key").timeout(0).run(forbidden()).await, Unavailable);
}

async fn a_body_is_paused_while_the_synchronous_standby_hangs() {
    let pair = Pair::synchronous(unpaused).await;
    let link = &pair.replication;
    assert_body_is_paused(&client(pair.url()), || link.blackhole_all(), || link.heal()).await;
}

async fn a_hung_synchronous_standby_grants_nothing_and_piles_up_no_sessions() {
    let pair = Pair::synchronous(unpaused).await;
    let app = connected(unpaused(pair.url()).lease(6)).await;
    // Its renewals are the first to doubt a connection.
    let _guard = take(&app, "held").await;
    pair.standby.freeze();
    // A commit that notifies holds up every other that does, for as long as it waits.
    let database = pair.primary.database("postgres");
    let notifier = database.connect().await;
    tokio::spawn(async move { notifier.batch_execute("CREATE TABLE t (); NOTIFY t").await });
    until_count(
        &database,
        "pg_stat_activity WHERE query ~ 'NOTIFY t' AND wait_event = 'SyncRep'",
        1,
    )
    .await;

    let newcomer = client(pair.url());
    // Requests for a key that has a commit waiting would only queue for that key.
    let calls = (0..24).zip([&app, &newcomer].into_iter().cycle()).map(async |(key, client)| {
        sleep(ms(400) * key).await;
        client.lock(key).timeout(0).run(forbidden()).await
    });
    for outcome in join_all(calls).await {
        assert_error!(outcome, Unavailable);
    }
    // Each has two connections and one session that waits. Another may be on its way out.
    let sessions = database.count(SESSIONS);
    assert!(sessions <= 2 * 4, "{sessions} sessions");

    pair.standby.resume();
    drop(take(&app, "key").await);
}

/// The server then reports a success, with a warning that the standby may not have the commit.
async fn a_wait_that_times_out_confirms_nothing() {
    let pair = Pair::synchronous(unpaused).await;
    pair.primary.sql("CREATE ROLE app LOGIN SUPERUSER; ALTER ROLE app SET statement_timeout=700");
    let app = connected(unpaused(pair.url().replace("postgres@", "app@"))).await;
    pair.replication.blackhole_all();
    assert_error!(app.lock("key").timeout(0).run(forbidden()).await, Unavailable);
    assert!(pair.primary.log().contains("canceling wait for synchronous replication"));
}

async fn a_wait_that_is_cancelled_confirms_nothing() {
    let pair = Pair::synchronous(unpaused).await;
    let (app, link) = (client(pair.url()), &pair.replication);
    let session = pair.primary.database("postgres").connect().await;
    let cancel = format!("SELECT pg_cancel_backend(pid) FROM {SESSIONS} AND wait_event='SyncRep'");
    let keep_cancelling = async {
        loop {
            session.batch_execute(&cancel).await.unwrap();
            sleep(ms(100)).await;
        }
    };
    select! {
        () = assert_body_is_paused(&app, || link.blackhole_all(), || link.heal()) => {}
        () = keep_cancelling => {}
    }
    assert!(pair.primary.log().contains("canceling wait for synchronous replication"));
}

async fn a_hand_over_waits_for_the_synchronous_standby() {
    let pair = Pair::synchronous(unpaused).await;
    let (holder, waiter) = (client(pair.url()), client(pair.url()));
    let guard = take(&holder, "key").await;
    let mut call = pin!(waiter.lock("key").timeout(PATIENCE).acquire());
    select! {
        _ = &mut call => panic!("the call ended, but should be waiting"),
        () = until_waited_for(&holder, "key") => {}
    }
    pair.replication.blackhole_all();
    tokio::spawn(guard.release());
    stays_pending(secs(3), call.as_mut()).await;
    pair.replication.heal();
    drop(call.await.unwrap());
}
