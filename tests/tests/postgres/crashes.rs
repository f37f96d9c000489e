//! What a crash, a restart or an operator can make the server forget, and what they cannot.

use crate::rig::*;

#[test]
fn holders_stay_apart_when_the_server_forgets() {
    concurrently![
        the_first_lock_waits_once_and_is_not_refused,
        a_crash_starts_the_pause,
        a_restart_starts_the_pause_and_costs_no_lock,
        a_holder_stops_before_its_successor_after_a_crash,
        a_holder_stops_before_its_successor_after_a_truncation,
        a_holder_stops_before_its_successor_after_the_schema_is_dropped,
        a_lease_that_the_server_has_as_older_outlasts_each_confirmation,
        a_body_is_paused_while_the_server_is_frozen,
        a_release_that_a_crash_undoes_ends_with_the_lease,
    ];
}

#[test]
fn what_must_last_survives_a_crash() {
    concurrently![
        a_token_survives,
        at_least_survives_from_the_grant_on,
        at_least_survives_after_the_call,
        once_per_survives,
        a_cooldown_survives,
        a_revocation_survives,
        the_clearing_of_a_mark_survives,
    ];
}

/// From here on, only a commit that waits for the disk reaches it, with those before it.
async fn about_to_crash(builder: fn(String) -> ClientBuilder) -> (PostgresServer, Client) {
    let server = PostgresServer::start_with(&["autovacuum=off", "bgwriter_lru_maxpages=0"]);
    let app = connected(builder(server.url())).await;
    server.sql("CHECKPOINT");
    server.stall_wal_writer();
    (server, app)
}

/// Returns a client that has seen nothing of the time before.
fn crash(server: &mut PostgresServer) -> Client {
    server.crash();
    server.restart();
    client(server.url())
}

async fn assert_pauses(client: &Client, since: Instant) {
    let entry = client.lock("other").timeout(PATIENCE).run(async { since.elapsed() });
    let pause = entry.await.unwrap();
    assert!(pause >= RESTART_PAUSE, "{pause:?}");
}

async fn the_first_lock_waits_once_and_is_not_refused() {
    let server = PostgresServer::start();
    let (first, start) = (at(server.url()).build().unwrap(), Instant::now());
    assert!(is_free(&first, "key").await);
    assert!(start.elapsed() >= RESTART_PAUSE);

    let start = Instant::now();
    for _ in 0..4 {
        connected(at(server.url())).await;
    }
    assert_took(start, ms(0), secs(3));
}

async fn a_crash_starts_the_pause() {
    let (mut server, old) = about_to_crash(at).await;
    let crashed = Instant::now();
    crash(&mut server);
    // A client that does not pause must not spare the others their pause.
    connected(unpaused(server.url())).await;
    let new = at(server.url()).build().unwrap();
    join!(assert_pauses(&old, crashed), assert_pauses(&new, crashed));
}

async fn a_restart_starts_the_pause_and_costs_no_lock() {
    let mut server = PostgresServer::start();
    let app = connected(at(server.url())).await;
    let (guard, stopped) = (take(&app, "key").await, Instant::now());
    server.restart();
    assert_pauses(&app, stopped).await;
    assert!(!is_free(&client(server.url()), "key").await);
    soon("the lease is confirmed", guard.confirmed()).await.unwrap();
    guard.release().await.unwrap();
}

async fn holder_stops_before_its_successor(fault: impl FnOnce(&mut PostgresServer)) {
    let (mut server, new) = about_to_crash(at).await;
    let link = Proxy::start(server.addr());
    let old = at(server.database("postgres").url_at(link.addr())).build().unwrap();
    assert_succession(&old, &link, &new, || fault(&mut server)).await;
}

/// The successor gets in only if the crash has really lost the lease.
async fn a_holder_stops_before_its_successor_after_a_crash() {
    holder_stops_before_its_successor(|server| drop(crash(server))).await;
}

async fn a_holder_stops_before_its_successor_after_a_truncation() {
    holder_stops_before_its_successor(|it| drop(it.sql("TRUNCATE cluster_lock.tickets"))).await;
}

async fn a_holder_stops_before_its_successor_after_the_schema_is_dropped() {
    holder_stops_before_its_successor(|it| drop(it.sql("DROP SCHEMA cluster_lock CASCADE"))).await;
}

/// A standby that lagged has the lock without its last renewals, so there it ends early.
async fn a_lease_that_the_server_has_as_older_outlasts_each_confirmation() {
    let server = PostgresServer::start();
    let link = Proxy::start(server.addr());
    let old = client(server.database("postgres").url_at(link.addr()));
    assert_succession(&old, &link, &client(server.url()), || {
        server.sql("UPDATE cluster_lock.tickets SET expires = cluster_lock.clock() + 2500000");
        link.heal();
        std::thread::sleep(ms(2200));
        link.blackhole_all();
    })
    .await;
}

async fn a_body_is_paused_while_the_server_is_frozen() {
    let server = PostgresServer::start();
    assert_body_is_paused(&client(server.url()), || server.freeze(), || server.resume()).await;
}

async fn a_release_that_a_crash_undoes_ends_with_the_lease() {
    let (mut server, app) = about_to_crash(unpaused).await;
    let guard = app.lock("key").lease(8).acquire().await.unwrap();
    server.sql("CHECKPOINT");
    guard.release().await.unwrap();
    let next = crash(&mut server);
    assert!(!is_free(&next, "key").await, "the crash has lost nothing");
    drop(take(&next, "key").await);
}

async fn a_token_survives() {
    let (mut server, app) = about_to_crash(unpaused).await;
    // As if the clock had been set back, which would otherwise hide a loss.
    let ahead = token(&app).await + 86_400_000_000;
    server.sql(&format!("UPDATE cluster_lock.fence SET last_token = {ahead}"));
    let guard = take(&app, "key").await;
    let last = guard.fencing_token().await.unwrap();
    assert!(last > ahead);
    assert!(token(&crash(&mut server)).await > last);
}

async fn at_least_survives_from_the_grant_on() {
    let (mut server, app) = about_to_crash(unpaused).await;
    let _guard = app.lock("key").at_least("1h").acquire().await.unwrap();
    assert_kept(&crash(&mut server), secs(3000)).await;
}

async fn at_least_survives_after_the_call() {
    let (mut server, app) = about_to_crash(unpaused).await;
    app.lock("key").at_least("1h").run(async {}).await.unwrap();
    assert_kept(&crash(&mut server), secs(3000)).await;
}

async fn once_per_survives() {
    let (mut server, app) = about_to_crash(unpaused).await;
    run_once(&app, "key").await.unwrap();
    assert_error!(run_once(&crash(&mut server), "key").await, AlreadyDone);
}

async fn a_cooldown_survives() {
    let (mut server, app) = about_to_crash(unpaused).await;
    let call = app.lock("key").cooldown("10m").duration(3).run(pending::<()>());
    assert_error!(call.await, Expired);
    app.flush().await;
    assert_kept(&crash(&mut server), secs(500)).await;
}

async fn assert_kept(client: &Client, span: Duration) {
    let lock = client.inspect("key").await.unwrap().expect("the key is taken");
    assert!(lock.holders[0].expires_in > Some(span), "{lock:?}");
    assert!(!is_free(client, "key").await);
}

async fn a_revocation_survives() {
    let (mut server, operator) = about_to_crash(unpaused).await;
    let link = Proxy::start(server.addr());
    let app = unpaused(server.database("postgres").url_at(link.addr())).lease("10m");
    let guard = take(&app.build().unwrap(), "key").await;
    server.sql("CHECKPOINT");
    link.refuse();
    assert!(matches!(operator.revoke("key").await.unwrap(), Revocation::StillHeld(_)));
    crash(&mut server);
    link.heal();
    soon("the holder is told", guard.lost()).await;
}

async fn the_clearing_of_a_mark_survives() {
    let (mut server, app) = about_to_crash(unpaused).await;
    run_once(&app, "key").await.unwrap();
    server.sql("CHECKPOINT");
    assert!(matches!(app.revoke("key").await.unwrap(), Revocation::Freed(_)));
    run_once(&crash(&mut server), "key").await.unwrap();
}
