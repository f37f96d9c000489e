//! A key stays taken for a while after its body is cut short, and only then.

use futures_util::FutureExt;

use super::prelude::*;

pub fn add_all(suite: &mut Suite) {
    add!(suite.calm, EXCLUSIVE:
        a_dropped_body_keeps_its_key_from_other_processes,
        a_dropped_body_keeps_its_key_from_its_own_process,
        an_expired_body_keeps_its_key,
        a_body_that_returns_and_a_guard_have_none,
        a_call_that_never_started_has_none,
    );
    add!(suite.calm, ONCE:
        a_panic_keeps_the_key_for_a_second_by_default,
        a_revoked_body_keeps_its_key,
        a_dropped_list_keeps_every_key,
        a_nested_call_that_is_dropped_keeps_the_key_after_its_outer_call,
        a_nested_call_that_is_dropped_keeps_its_siblings_out,
        readers_and_permits_have_none_by_default,
        a_dropped_reader_keeps_only_writers_out,
        a_dropped_permit_keeps_only_itself,
    );
}

async fn enters_after_the_cooldown(call: Hold, cut: Instant) {
    call.run(async { assert_took(cut, COOLDOWN - ms(2), COOLDOWN) }).await.unwrap();
}

async fn a_dropped_body_keeps_its_key_from_other_processes(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let call = a.hold("key").cooldown(COOLDOWN).run(room.during(pending::<()>()));
    let cut = drop_inside(&room, call).await;
    a.flush().await;
    enters_after_the_cooldown(site.stranger.hold("key"), cut).await;
}

async fn a_dropped_body_keeps_its_key_from_its_own_process(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let hold = || a.hold("key").cooldown(COOLDOWN);
    let start = Instant::now();
    let first = drop_inside(&room, hold().run(room.during(pending::<()>())));
    let (cut, entered) = join!(biased; first, hold().run(async { Instant::now() }));
    assert!(entered.unwrap() >= cut + COOLDOWN - ms(2), "cut after {:?}", cut - start);
}

async fn an_expired_body_keeps_its_key(site: &Site) {
    let call = site.node().hold("key").duration(SHORT).cooldown(COOLDOWN);
    let asked = Instant::now();
    assert_error!(call.run(pending::<()>()).await, Expired);
    let next = site.stranger.hold("key").run(async { asked.elapsed() });
    assert!(next.await.unwrap() >= SHORT + COOLDOWN - ms(2));
}

async fn a_body_that_returns_and_a_guard_have_none(site: &Site) {
    let a = site.node();
    let hold = || a.hold("key").cooldown(LONG_COOLDOWN);
    assert_eq!(hold().run(async { Err::<(), _>("no") }).await.unwrap(), Err("no"));
    site.assert_freed("key").await;
    drop(hold().acquire().await.unwrap());
    site.assert_freed("key").await;
}

async fn a_call_that_never_started_has_none(site: &Site) {
    let guard = site.stranger.take("key").await;
    let mut waiter = Box::pin(site.node().hold("key").cooldown(LONG_COOLDOWN).run(forbidden()));
    stays_pending(SETTLE, waiter.as_mut()).await;
    guard.release().await.unwrap();
    sleep(SETTLE).await;
    drop(waiter);
    site.assert_freed("key").await;
}

async fn a_panic_keeps_the_key_for_a_second_by_default(site: &Site) {
    let body = async { std::panic::resume_unwind(Box::new(Instant::now())) };
    let panic = tokio::spawn(site.node().hold("key").run(body)).await.unwrap_err().into_panic();
    enters_after_the_cooldown(site.stranger.hold("key"), *panic.downcast().unwrap()).await;
}

async fn a_revoked_body_keeps_its_key(site: &Site) {
    let room = Room::default();
    let holder = tokio::spawn({
        let (hold, room) = (site.node().hold("key"), room.clone());
        async move { hold.run(room.during(pending::<()>())).await }
    });
    eventually("the body is inside", || room.inside() == 1).await;
    let asked = Instant::now();
    let (revocation, entered) = join!(
        site.stranger.revoke("key"),
        site.stranger.hold("key").run(async { asked.elapsed() })
    );
    revocation.unwrap();
    assert_error!(holder.await.unwrap(), Lost);
    assert!(entered.unwrap() >= COOLDOWN);
}

async fn a_dropped_list_keeps_every_key(site: &Site) {
    let (room, keys) = (Room::default(), ["x", "y", "z"]);
    let cut =
        drop_inside(&room, site.node().lock_all(keys).run(room.during(pending::<()>()))).await;
    join_all(keys.map(|key| enters_after_the_cooldown(site.stranger.hold(key), cut))).await;
}

async fn a_nested_call_that_is_dropped_keeps_the_key_after_its_outer_call(site: &Site) {
    let a = site.node();
    let outer = a.hold("key").run(async {
        let cut = Instant::now();
        assert!(a.hold("key").run(pending::<()>()).now_or_never().is_none());
        cut
    });
    // The second call is in line when the first returns, so it could be handed the lease.
    let (cut, next) = join!(biased; outer, a.hold("key").run(async { Instant::now() }));
    assert!(next.unwrap() >= cut.unwrap() + COOLDOWN - ms(2));
}

async fn a_nested_call_that_is_dropped_keeps_its_siblings_out(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let outer = a.hold("key").run(async {
        let cut = drop_inside(&room, a.hold("key").run(room.during(pending::<()>()))).await;
        enters_after_the_cooldown(a.hold("key"), cut).await;
    });
    outer.await.unwrap();
}

async fn readers_and_permits_have_none_by_default(site: &Site) {
    let (a, room) = (site.node_with_cooldown(LONG_COOLDOWN), Room::default());
    for (rule, rival) in [(Rule::Shared, Rule::Plain), (Rule::Permit(1), Rule::Permit(1))] {
        drop_inside(&room, rule.on(&a, "key").run(room.during(pending::<()>()))).await;
        rival.on(&site.stranger, "key").timeout(PATIENCE).run(async {}).await.unwrap();
    }
}

async fn a_dropped_reader_keeps_only_writers_out(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let call = a.lock("key").shared().cooldown(COOLDOWN).run(room.during(pending::<()>()));
    let cut = drop_inside(&room, call).await;
    assert!(Rule::Shared.on(&site.stranger, "key").is_free().await);
    enters_after_the_cooldown(site.stranger.hold("key"), cut).await;
}

async fn a_dropped_permit_keeps_only_itself(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let permit = |client| Rule::Permit(2).on(client, "key");
    let call = permit(&a).cooldown(COOLDOWN).run(room.during(pending::<()>()));
    let cut = drop_inside(&room, call).await;
    let _other = permit(&site.stranger).timeout(0).acquire().await.unwrap();
    enters_after_the_cooldown(permit(&site.stranger), cut).await;
}
