//! A body that runs to its end though its caller is dropped.

use tokio::sync::oneshot;

use super::prelude::*;

pub fn add_all(suite: &mut Suite) {
    add!(suite.calm, EXCLUSIVE:
        a_started_body_keeps_its_key_to_its_end_and_no_longer,
        a_caller_that_still_waits_just_leaves,
        duration_stops_a_body_that_has_no_caller,
        a_nested_body_keeps_the_holds_around_it,
    );
    add!(suite.calm, ONCE:
        a_revocation_of_an_enclosing_hold_stops_a_body_that_has_no_caller,
        a_revocation_stops_a_nested_body_on_another_backend,
        awaited_blocking_work_keeps_the_key,
    );
}

/// A body that is in `room` until it is told to finish, and the means to tell it.
fn until_told(room: &Room) -> (impl Future<Output = ()> + use<>, oneshot::Sender<()>) {
    let (room, (finish, told)) = (room.clone(), oneshot::channel());
    (async move { room.during(told).await.unwrap() }, finish)
}

async fn a_started_body_keeps_its_key_to_its_end_and_no_longer(site: &Site) {
    let room = Room::default();
    let (body, finish) = until_told(&room);
    drop_inside(&room, site.node().hold("key").cooldown(LONG_COOLDOWN).run_to_end(body)).await;
    sleep(SETTLE).await;
    site.assert_held("key").await;
    finish.send(()).expect("the body still runs");
    site.assert_freed("key").await;
}

async fn a_caller_that_still_waits_just_leaves(site: &Site) {
    let (guard, room) = (site.stranger.take("key").await, Room::default());
    let (body, finish) = until_told(&room);
    stays_pending(SETTLE, pin!(site.node().hold("key").run_to_end(body))).await;
    assert!(finish.is_closed());
    guard.release().await.unwrap();
    site.assert_freed("key").await;
    assert_eq!(room.visits(), 0);
}

async fn duration_stops_a_body_that_has_no_caller(site: &Site) {
    let room = Room::default();
    let (body, _finish) = until_told(&room);
    drop_inside(&room, site.node().hold("key").duration(SHORT).run_to_end(body)).await;
    assert_eq!(site.stranger.hold("key").run(async { room.inside() }).await.unwrap(), 0);
}

async fn a_nested_body_keeps_the_holds_around_it(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let (body, finish) = until_told(&room);
    let hold = |key| a.hold(key).cooldown(0);
    drop_inside(&room, hold("other").run(hold("key").run(hold("key").run_to_end(body)))).await;
    sleep(SETTLE).await;
    site.assert_held("key").await;
    site.assert_held("other").await;
    finish.send(()).expect("the body still runs");
    site.assert_freed("key").await;
    site.assert_freed("other").await;
}

async fn a_revocation_of_an_enclosing_hold_stops_a_body_that_has_no_caller(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let (body, _finish) = until_told(&room);
    drop_inside(&room, a.hold("outer").run(a.hold("inner").run_to_end(body))).await;
    site.stranger.revoke("outer").await.unwrap();
    assert_eq!(site.stranger.hold("outer").run(async { room.inside() }).await.unwrap(), 0);
}

async fn a_revocation_stops_a_nested_body_on_another_backend(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let (body, _finish) = until_told(&room);
    drop_inside(&room, a.hold("outer").run(isolated().lock("inner").run_to_end(body))).await;
    site.stranger.revoke("outer").await.unwrap();
    assert_eq!(site.stranger.hold("outer").run(async { room.inside() }).await.unwrap(), 0);
}

async fn awaited_blocking_work_keeps_the_key(site: &Site) {
    let room = Room::default();
    let work = room.clone();
    let work = move || work.block_during(|| std::thread::sleep(COOLDOWN * 2));
    let call =
        site.node().hold("key").run_to_end(async { tokio::task::spawn_blocking(work).await });
    drop_inside(&room, call).await;
    assert_eq!(site.stranger.hold("key").run(async { room.inside() }).await.unwrap(), 0);
}
