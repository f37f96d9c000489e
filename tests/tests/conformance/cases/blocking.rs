//! Bodies and guards that block their thread.

use std::sync::mpsc;
use std::thread;

use cluster_lock::{confirmed_blocking, fencing_token_blocking};
use tokio::task::{coop, spawn_blocking};

use super::prelude::*;

pub fn add_all(suite: &mut Suite) {
    add!(suite.calm, EXCLUSIVE:
        a_closure_starts_only_once_it_is_admitted,
        a_closure_keeps_its_key_when_the_call_is_dropped,
        a_closure_keeps_its_key_past_its_duration,
        a_nested_closure_keeps_the_key_when_its_outer_call_is_dropped,
        a_closure_under_a_rate_limit_keeps_the_key_around_it,
        a_closure_whose_hold_has_ended_does_not_wait_for_itself,
        a_guard_works_inside_a_blocked_runtime,
    );
    add!(suite.calm, ONCE: a_closure_hears_of_a_revocation, a_closure_that_panics_has_a_cooldown);
    add!(suite.crowds, EXCLUSIVE: threads_without_a_runtime_take_turns);
}

/// A closure that is in `room` until the sender is dropped.
fn until_told(room: &Room) -> (impl FnOnce() + use<>, mpsc::Sender<()>) {
    let (room, (finish, told)) = (room.clone(), mpsc::channel());
    (move || room.block_during(|| _ = told.recv()), finish)
}

async fn a_closure_starts_only_once_it_is_admitted(site: &Site) {
    let (_guard, room) = (site.stranger.take("key").await, Room::default());
    let (body, _) = until_told(&room);
    site.assert_refused(site.node().hold("key").timeout(SETTLE).run_blocking(body).await);
    assert_eq!(room.visits(), 0);
}

async fn a_closure_keeps_its_key_when_the_call_is_dropped(site: &Site) {
    let room = Room::default();
    let (body, finish) = until_told(&room);
    drop_inside(&room, site.node().hold("key").cooldown(0).run_blocking(body)).await;
    sleep(SETTLE).await;
    site.assert_held("key").await;
    drop(finish);
    site.assert_freed("key").await;
}

async fn a_closure_keeps_its_key_past_its_duration(site: &Site) {
    let room = Room::default();
    let (body, finish) = until_told(&room);
    let call = site.node().hold("key").duration(SHORT).cooldown(LONG_COOLDOWN).run_blocking(body);
    let call = tokio::spawn(call);
    eventually("the body is inside", || room.inside() == 1).await;
    sleep(SHORT + secs(1)).await;
    site.assert_held("key").await;
    drop(finish);
    assert_error!(call.await.unwrap(), Expired);
    site.assert_freed("key").await;
}

async fn a_nested_closure_keeps_the_key_when_its_outer_call_is_dropped(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let (body, finish) = until_told(&room);
    drop_inside(&room, a.hold("key").cooldown(0).run(a.hold("key").cooldown(0).run_blocking(body)))
        .await;
    sleep(SETTLE).await;
    site.assert_held("key").await;
    drop(finish);
    site.assert_freed("key").await;
}

async fn a_closure_under_a_rate_limit_keeps_the_key_around_it(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let (body, finish) = until_told(&room);
    let (report, token) = tokio::sync::oneshot::channel();
    let limited = isolated().rate_limit("key", 1, 1).run_blocking(|| {
        report.send(fencing_token_blocking()).unwrap();
        body();
    });
    drop_inside(&room, a.hold("key").cooldown(0).run(limited)).await;
    sleep(SETTLE).await;
    site.assert_held("key").await;
    token.await.unwrap().expect("the closure is in the call chain");
    drop(finish);
    site.assert_freed("key").await;
}

async fn a_closure_whose_hold_has_ended_does_not_wait_for_itself(site: &Site) {
    let (a, (report, nested)) = (site.node(), mpsc::channel());
    let call = a.hold("key").duration(SHORT).run_blocking(move || {
        eventually_blocking("the hold ends", || confirmed_blocking().is_err());
        report.send(runtime().block_on(a.hold("key").timeout(1).run(forbidden()))).unwrap();
    });
    assert_error!(call.await, Expired);
    assert!(!assert_error!(nested.recv().unwrap(), Lost).body_started());
}

/// The case's runtime has one thread, and the task's budget is spent.
async fn a_guard_works_inside_a_blocked_runtime(site: &Site) {
    let (a, b) = (site.node(), site.node());
    while coop::has_budget_remaining() {
        coop::consume_budget().await;
    }
    let guard = a.hold("key").acquire_blocking().unwrap();
    let first = guard.fencing_token_blocking().unwrap();
    site.assert_refused(b.hold("key").timeout(SETTLE).acquire_blocking());
    guard.confirmed_blocking().unwrap();
    drop(guard);
    let guard = b.hold("key").acquire_blocking().unwrap();
    assert!(guard.fencing_token_blocking().unwrap() > first);
    guard.release_blocking().unwrap();
}

async fn a_closure_hears_of_a_revocation(site: &Site) {
    let (entered, inside) = tokio::sync::oneshot::channel();
    let call = tokio::spawn(site.node().hold("key").run_blocking(move || {
        entered.send(fencing_token_blocking().unwrap()).unwrap();
        eventually_blocking("the check fails", || confirmed_blocking().is_err());
    }));
    let token = inside.await.unwrap();
    site.stranger.revoke("key").await.unwrap();
    assert_error!(call.await.unwrap(), Lost);
    assert!(site.stranger.hold("key").run(fencing_token()).await.unwrap().unwrap() > token);
}

async fn a_closure_that_panics_has_a_cooldown(site: &Site) {
    let body = || std::panic::resume_unwind(Box::new(Instant::now()));
    let call = site.node().hold("key").run_blocking::<()>(body);
    let cut = *tokio::spawn(call).await.unwrap_err().into_panic().downcast().unwrap();
    drop(site.stranger.take("key").await);
    assert_took(cut, COOLDOWN - ms(2), COOLDOWN);
}

async fn threads_without_a_runtime_take_turns(site: &Site) {
    let (nodes, room) = ([site.node(), site.node()], Room::default());
    let turns = spawn_blocking(move || {
        thread::scope(|scope| {
            for node in nodes.iter().cycle().take(4) {
                scope.spawn(|| {
                    for _ in 0..10 {
                        let _guard = node.hold("key").acquire_blocking().unwrap();
                        room.block_during(|| thread::sleep(ms(1)));
                    }
                });
            }
        });
        (room.visits(), room.peak())
    });
    assert_eq!(turns.await.unwrap(), (40, 1));
}
