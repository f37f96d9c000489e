//! A holder keeps its lease through small faults, and stops in time when it cannot.

use std::cell::Cell;

use cluster_lock::OnLost;
use futures_util::FutureExt;
use tokio::task::coop::unconstrained;

use crate::rig::*;

#[test]
fn a_holder_keeps_its_lease_or_stops_in_time() {
    concurrently![
        short_outages_cost_a_holder_nothing,
        a_fencing_token_waits_out_a_short_outage,
        a_fencing_token_fails_in_a_long_outage,
        renewals_do_not_depend_on_a_waiter_whose_runtime_is_blocked,
        a_holder_that_is_cut_off_stops_before_the_next_starts,
        a_body_that_blocks_past_its_lease_is_lost,
        a_lease_counts_from_the_request,
        a_grant_that_comes_after_its_lease_admits_nobody,
        a_deleted_key_is_noticed_and_not_recreated,
        a_key_taken_by_another_is_neither_renewed_nor_released,
        losing_one_key_of_a_list_stops_the_body,
        finish_outlives_a_lost_lease,
        after_a_restart_the_old_holder_stops_before_the_next_starts,
        a_grant_from_before_a_restart_admits_nobody_after_it,
        fencing_tokens_rise_after_a_restart,
        a_lost_key_gives_no_fencing_token,
        a_hold_after_a_loss_is_renewed,
    ];
}

/// A body that is polled all the time, and fails if that happens once `overtaken` is set.
async fn work_until(overtaken: &Cell<bool>) {
    loop {
        assert!(!overtaken.get(), "the body ran beside the next holder's");
        sleep(ms(2)).await;
    }
}

/// Enters with `a`, lets `fault` strike inside, and expects `b` to take over safely.
async fn assert_safe_takeover(a: Hold, b: Hold, fault: impl FnOnce()) {
    let (inside, overtaken) = (Cell::new(false), Cell::new(false));
    let old = a.run(async {
        fault();
        inside.set(true);
        work_until(&overtaken).await;
    });
    let new = async {
        eventually("the first holder is inside", || inside.get()).await;
        b.timeout(PATIENCE).run(async { overtaken.set(true) }).await
    };
    let (old, new) = soon("both calls end", async { join!(old, new) }).await;
    assert!(assert_error!(old, Lost).body_started());
    new.unwrap();
}

async fn short_outages_cost_a_holder_nothing() {
    const LEASE: Duration = secs(6);
    let faults: [fn(&Rig); 6] = [
        |rig| rig.proxy.refuse(),
        |rig| rig.proxy.blackhole_all(),
        |rig| rig.proxy.lose_replies(),
        |rig| rig.proxy.lose_next_reply(),
        |rig| rig.server.freeze(),
        |rig| rig.server.run(&["SCRIPT", "FLUSH"]),
    ];
    join_all(faults.iter().enumerate().map(async |(number, fault)| {
        let rig = Rig::start().await;
        let guard = rig.a.lock("key").lease(LEASE).acquire().await.unwrap();
        // The worst moment is just before a renewal.
        sleep(ms(900)).await;
        fault(&rig);
        sleep(LEASE * 2 / 5).await;
        rig.proxy.heal();
        rig.server.resume();
        assert_error!(rig.b.lock("key").timeout(LEASE * 3 / 4).run(forbidden()).await, Busy);
        guard.release().await.unwrap_or_else(|error| panic!("fault {number}: {error}"));
    }))
    .await;
}

async fn a_fencing_token_waits_out_a_short_outage() {
    let faults: [fn(&Proxy); 2] = [Proxy::refuse, Proxy::blackhole_all];
    join_all(faults.map(async |fault| {
        let rig = Rig::start().await;
        let guard = rig.a.lock("key").acquire().await.unwrap();
        fault(&rig.proxy);
        let mut token = pin!(guard.fencing_token());
        stays_pending(secs(6), token.as_mut()).await;
        rig.proxy.heal();
        token.await.unwrap();
    }))
    .await;
}

async fn a_fencing_token_fails_in_a_long_outage() {
    let rig = Rig::start().await;
    let guard = rig.a.lock("key").lease(12).acquire().await.unwrap();
    rig.proxy.refuse();
    let start = Instant::now();
    assert_error!(guard.fencing_token().await, Unavailable);
    assert_took(start, secs(6), secs(6));
}

/// A waiter that is polled without rest is the first to find that a renewal is due.
async fn renewals_do_not_depend_on_a_waiter_whose_runtime_is_blocked() {
    let rig = Rig::start().await;
    let guard = rig.a.lock("key").lease(4).acquire().await.unwrap();
    let mut waiter = pin!(unconstrained(rig.a.lock("key").run(forbidden())));
    let start = Instant::now();
    while start.elapsed() < secs(5) {
        assert!(waiter.as_mut().now_or_never().is_none());
    }
    assert!(!guard.expires_in().is_zero());
}

async fn a_holder_that_is_cut_off_stops_before_the_next_starts() {
    join_all(RULES.map(async |rule| {
        let (rig, start) = (Rig::start().await, Instant::now());
        let (a, b) = (rule.on(&rig.a, "key").lease(2), rival_of(rule).on(&rig.b, "key"));
        assert_safe_takeover(a, b, || rig.proxy.blackhole_all()).await;
        assert_took(start, secs(1), secs(3));
    }))
    .await;
}

async fn a_body_that_blocks_past_its_lease_is_lost() {
    let rig = Rig::start().await;
    let call = rig.a.lock("key").lease(2).run(async {
        rig.proxy.blackhole_all();
        eventually_blocking("the key expires", || !rig.server.exists(STORED));
    });
    assert!(assert_error!(call.await, Lost).body_started());
}

async fn a_lease_counts_from_the_request() {
    let rig = Rig::start().await;
    rig.proxy.hold_replies();
    let (a, b) = (Rule::Plain.on(&rig.a, "key").lease(3), Rule::Plain.on(&rig.b, "key"));
    let late_reply = async {
        sleep(ms(800)).await;
        rig.proxy.heal();
    };
    join!(assert_safe_takeover(a, b, || rig.proxy.blackhole_all()), late_reply);
}

async fn a_grant_that_comes_after_its_lease_admits_nobody() {
    let (rig, room) = (Rig::start().await, Room::default());
    rig.proxy.hold_replies();
    let late = rig.a.lock("key").lease(0.5).on_lost(OnLost::Finish).run(room.stay(ms(1)));
    let usurp = async {
        eventually("the grant is held back", || rig.proxy.replies_caught() > 0).await;
        let body = room.during(async {
            rig.proxy.heal();
            sleep(secs(1)).await;
        });
        rig.b.lock("key").run(body).await
    };
    let (late, usurp) = join!(late, usurp);
    assert!(late.is_ok() && usurp.is_ok(), "{late:?}, {usurp:?}");
    assert_eq!((room.visits(), room.peak()), (2, 1));
}

async fn a_deleted_key_is_noticed_and_not_recreated() {
    let rig = Rig::start().await;
    let room = Room::default();
    let calls = join_all(
        EVERY_LAYOUT.map(|(key, rule)| rule.on(&rig.a, key).run(room.during(pending::<()>()))),
    );
    let delete = async {
        eventually("all are inside", || room.inside() == 5).await;
        rig.server.run(&["FLUSHALL"]);
        rig.server.reset_counts();
        Instant::now()
    };
    let (results, deleted) = soon("the loss is noticed", async { join!(calls, delete) }).await;
    assert_took(deleted, ms(0), ms(1500));
    for result in results {
        assert_error!(result, Lost);
    }
    assert_eq!(rig.server.calls("SET"), 0);
    rig.assert_clean().await;
}

async fn a_key_taken_by_another_is_neither_renewed_nor_released() {
    let rig = Rig::start().await;
    let steal = || rig.server.run(&["SET", STORED, "theirs", "PX", "20000"]);
    let assert_untouched = async || {
        rig.a.flush().await;
        assert_eq!(rig.server.query::<String>(&["GET", STORED]), "theirs");
        assert!(rig.server.pttl(STORED) <= 20_000);
        rig.server.run(&["DEL", STORED]);
    };

    let guard = rig.a.lock("key").acquire().await.unwrap();
    steal();
    assert!(matches!(soon("the loss is noticed", guard.lost()).await, Error::Lost { .. }));
    assert_error!(guard.release().await, Lost);
    assert_untouched().await;

    // This holder releases before any renewal could tell it.
    let guard = rig.a.lock("key").acquire().await.unwrap();
    steal();
    drop(guard);
    assert_untouched().await;

    // A new lease of the same client has a new token.
    let stale = rig.a.lock("key").shared().acquire().await.unwrap();
    rig.server.run(&["DEL", STORED]);
    let _fresh = rig.a.lock("key").shared().acquire().await.unwrap();
    drop(stale);
    rig.a.flush().await;
    assert!(!Rule::Plain.on(&rig.b, "key").is_free().await);
}

async fn losing_one_key_of_a_list_stops_the_body() {
    let rig = Rig::start().await;
    let call = rig.a.lock_all(["first", "key", "last"]).run(async {
        rig.server.run(&["DEL", STORED]);
        pending::<()>().await;
    });
    let error = assert_error!(soon("the loss is noticed", call).await, Lost);
    assert!(error.to_string().contains("\"key\""), "{error}");
    rig.assert_clean().await;
}

async fn finish_outlives_a_lost_lease() {
    let rig = Rig::start().await;
    let call = rig.a.lock("key").on_lost(OnLost::Finish).run(async {
        rig.server.run(&["DEL", STORED]);
        let successor = rig.b.lock("key").acquire().await.unwrap();
        sleep(ms(1500) + SLACK).await;
        successor
    });
    call.await.unwrap().release().await.unwrap();
}

async fn after_a_restart_the_old_holder_stops_before_the_next_starts() {
    join_all(RULES.map(async |rule| {
        let mut rig = Rig::start().await;
        let next = Client::builder().url(rig.server.url()).build().unwrap();
        let (a, b) = (rule.on(&rig.a, "key"), rival_of(rule).on(&next, "key"));
        assert_safe_takeover(a, b, || rig.server.restart()).await;
    }))
    .await;
}

async fn a_grant_from_before_a_restart_admits_nobody_after_it() {
    let (successor, room) = (RedisServer::start(), Room::default());
    successor.run(&["SET", STORED, "theirs"]);
    let mut rig = Rig::start().await;
    // The keeper must not know the old server. It dials at a client's first lock, not before.
    rig.a = client(rig.proxy.url());
    rig.a.rate_limit("warm-up", 1, 1).check().await.unwrap();
    rig.proxy.repoint(successor.addr());
    rig.proxy.hold_replies();
    let mut asker = Box::pin(rig.a.lock("key").run(forbidden()));
    select! {
        _ = &mut asker => panic!("the call ended without a reply"),
        () = eventually("the grant is held back", || rig.server.exists(STORED)) => {}
    }

    // This runtime is blocked with the grant in its socket, while another's call waits for it.
    let visitor = room.clone();
    let call = rig.a.lock("key").run(async move { visitor.stay(ms(1)).await });
    let mut waiter = pin!(elsewhere(call));
    rig.proxy.heal();
    eventually_blocking("the client asks the successor", || successor.script_calls() > 0);
    drop(asker);

    stays_pending(secs(1), waiter.as_mut()).await;
    assert_eq!(room.visits(), 0);
    successor.run(&["DEL", STORED]);
    waiter.await.unwrap();
}

async fn fencing_tokens_rise_after_a_restart() {
    let mut rig = Rig::start().await;
    let token =
        async |client: &Client| client.lock("key").run(fencing_token()).await.unwrap().unwrap();
    let mut before = 0;
    for _ in 0..100 {
        before = token(&rig.b).await;
    }
    rig.server.restart();
    assert!(token(&client(rig.server.url())).await > before);
}

async fn a_lost_key_gives_no_fencing_token() {
    let rig = Rig::start().await;
    let stale = rig.a.lock("key").acquire().await.unwrap();
    rig.server.run(&["DEL", STORED]);
    let _successor = rig.b.lock("key").acquire().await.unwrap();
    assert_error!(stale.fencing_token().await, Lost);
}

async fn a_hold_after_a_loss_is_renewed() {
    let rig = Rig::start().await;
    let guard = rig.a.lock("key").lease(2).acquire().await.unwrap();
    rig.proxy.refuse();
    assert!(matches!(soon("the lease ends", guard.lost()).await, Error::Lost { .. }));
    rig.proxy.heal();
    drop(guard);
    let rival = rig.b.lock("key").timeout(5).run(forbidden());
    assert_error!(rig.a.lock("key").lease(3).run(rival).await.unwrap(), Busy);
}
