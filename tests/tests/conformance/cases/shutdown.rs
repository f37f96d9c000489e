//! A client that is shut down, and a process that exits without that.

use super::prelude::*;

pub fn add_all(suite: &mut Suite) {
    add!(suite.calm, EXCLUSIVE:
        waiters_and_new_calls_are_refused,
        a_body_may_finish_within_the_grace,
        a_body_that_outlasts_the_grace_is_stopped,
        a_guard_is_told_and_keeps_its_key,
    );
    add!(suite.calm, ONCE:
        a_body_that_nobody_polls_loses_its_key,
        a_blocking_body_is_told_and_keeps_its_key,
        a_body_that_runs_on_keeps_its_key,
        a_body_can_shut_its_own_client_down,
    );
    if suite.backend.variables().is_some() {
        add!(suite.calm, EXCLUSIVE: a_process_that_ends_in_any_way_frees_its_keys);
        add!(suite.calm, ONCE:
            a_guard_keeps_its_key_for_a_cooldown_after_the_exit,
            a_successor_enters_one_cooldown_after_sigterm,
        );
    }
}

async fn waiters_and_new_calls_are_refused(site: &Site) {
    let (a, guard) = (site.node(), site.stranger.take("key").await);
    let waiter = tokio::spawn(a.hold("key").run(forbidden()));
    sleep(SETTLE).await;
    a.shutdown(PATIENCE).await;
    assert_error!(waiter.await.unwrap(), ShuttingDown);
    assert_error!(a.hold("free").run(forbidden()).await, ShuttingDown);
    assert_error!(a.hold("free").acquire().await, ShuttingDown);
    assert_error!(a.rate_limit("free", 1, 1).check().await, ShuttingDown);
    guard.release().await.expect("another client is not affected");
    site.assert_freed("key").await;
}

async fn a_body_may_finish_within_the_grace(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let call = a.hold("key").cooldown(LONG_COOLDOWN).run(room.during(async {
        while a.hold("other").run(sleep(ms(10))).await.is_ok() {}
        a.hold("key").run(sleep(SETTLE)).await
    }));
    let (outcome, ()) = join!(call, async {
        eventually("the body is inside", || room.inside() == 1).await;
        soon("the shutdown ends with the body", a.shutdown("1h")).await;
        assert_eq!(room.inside(), 0);
    });
    outcome.unwrap().unwrap();
    site.assert_freed("key").await;
}

async fn a_body_that_outlasts_the_grace_is_stopped(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let call = a.hold("key").cooldown(COOLDOWN).run(room.during(pending::<()>()));
    let (outcome, asked) = join!(call, async {
        eventually("the body is inside", || room.inside() == 1).await;
        let asked = Instant::now();
        a.shutdown(SETTLE).await;
        assert_took(asked, SETTLE, SETTLE + secs(1));
        asked
    });
    assert!(assert_error!(outcome, Lost).to_string().contains("shutting down"));
    drop(site.stranger.take("key").await);
    assert_took(asked, SETTLE + COOLDOWN - ms(2), SETTLE + COOLDOWN);
}

async fn a_guard_is_told_and_keeps_its_key(site: &Site) {
    let a = site.node();
    let guard = a.take("key").await;
    a.shutdown(0).await;
    assert!(matches!(soon("the guard is told", guard.lost()).await, Error::Lost { .. }));
    sleep(COOLDOWN).await;
    site.assert_held("key").await;
    drop(guard);
    site.assert_freed("key").await;
}

async fn a_body_that_nobody_polls_loses_its_key(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let mut parked = pin!(a.hold("key").run(room.during(pending::<()>())));
    drop_inside(&room, parked.as_mut()).await;
    a.shutdown(0).await;
    site.assert_freed("key").await;
    assert_error!(parked.await, Lost);
}

async fn a_blocking_body_is_told_and_keeps_its_key(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let (inside, (finish, told)) = (room.clone(), std::sync::mpsc::channel::<()>());
    let call = tokio::spawn(a.hold("key").cooldown(0).run_blocking(move || {
        inside.block_during(|| _ = told.recv());
        assert_error!(cluster_lock::confirmed_blocking(), Lost);
    }));
    eventually("the body is inside", || room.inside() == 1).await;
    a.shutdown(0).await;
    site.assert_held("key").await;
    drop(finish);
    assert_error!(call.await.unwrap(), Lost);
    site.assert_freed("key").await;
}

async fn a_body_that_runs_on_keeps_its_key(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let (finish, told) = tokio::sync::oneshot::channel();
    let call = a.hold("key").cooldown(0).on_lost(cluster_lock::OnLost::Finish);
    let (outcome, ()) = join!(call.run(room.during(told)), async {
        eventually("the body is inside", || room.inside() == 1).await;
        a.shutdown(0).await;
        site.assert_held("key").await;
        finish.send(()).unwrap();
    });
    outcome.unwrap().unwrap();
    site.assert_freed("key").await;
}

async fn a_body_can_shut_its_own_client_down(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let other = a.hold("other").run(room.during(pending::<()>()));
    let caller = a.hold("outer").run(a.hold("key").run(async {
        eventually("the other body is inside", || room.inside() == 1).await;
        a.shutdown(SETTLE).await;
        assert_eq!(room.inside(), 0);
        site.assert_held("key").await;
    }));
    let (other, caller) = join!(other, caller);
    assert_error!(other, Lost);
    caller.unwrap().unwrap();
    site.assert_freed("key").await;
}

async fn a_process_that_ends_in_any_way_frees_its_keys(site: &Site) {
    join_all(["return", "panic", "exit"].map(async |ending| {
        let mut holder = site.actor(secs(30));
        holder.hold(site.rule, ending).await;
        let told = Instant::now();
        holder.say(ending);
        drop(site.stranger.take(ending).await);
        // The other endings drop the body first, and a permit has no cooldown.
        let is_kept = ending == "exit" || site.rule == Rule::Plain;
        assert!(!is_kept || told.elapsed() >= ms(600), "{:?}", told.elapsed());
        eventually("the process exits", || holder.exit_status().is_some()).await;
        assert_took(told, ms(0), COOLDOWN + secs(1));
    }))
    .await;
}

/// A guard stands for a thread that is inside for as long as the process lives.
async fn a_guard_keeps_its_key_for_a_cooldown_after_the_exit(site: &Site) {
    // On a backend with sessions, the key goes only with the session.
    let mut holder = site.actor(secs(6));
    assert_eq!(holder.ask("guard key").await, "holding");
    let told = Instant::now();
    holder.say("exit");
    drop(site.stranger.take("key").await);
    assert!(told.elapsed() > COOLDOWN + ms(800), "{:?}", told.elapsed());
}

async fn a_successor_enters_one_cooldown_after_sigterm(site: &Site) {
    let mut holder = site.actor(secs(30));
    holder.hold(site.rule, "key").await;
    assert_eq!(holder.ask("graceful").await, "ready");
    let mut successor = pin!(site.stranger.take("key"));
    stays_pending(SETTLE, successor.as_mut()).await;
    let told = Instant::now();
    holder.terminate();
    drop(successor.await);
    assert_took(told, COOLDOWN - ms(2), COOLDOWN + ms(200));
    assert!(holder.hear().await.contains("shutting down"));
    assert_eq!(holder.hear().await, "down");
}
