//! A key that is marked done when its work succeeds.

use cluster_lock::{Client, Revocation};

use super::prelude::*;

/// It outlasts every wait, so a case clears its marks with [`clear`].
const PERIOD: Duration = secs(3600);

pub fn add_all(suite: &mut Suite) {
    if suite.backend.has_sessions() {
        add!(suite.calm, ONCE: sessions_cannot_keep_a_mark);
        return;
    }
    add!(suite.calm, ONCE:
        the_mark_lasts_for_its_period_from_the_success,
        only_a_success_marks,
        waiters_everywhere_are_turned_away,
        a_lease_is_not_passed_on_after_a_success,
        every_kind_of_call_sees_the_mark,
        a_list_marks_every_key_and_needs_all_undone,
        a_nested_call_marks_the_key_that_it_was_lent,
        a_guard_marks_only_when_it_is_told_to,
        a_shutdown_leaves_the_mark,
        contradictions_are_refused,
    );
}

async fn succeed() -> Result<(), ()> {
    Ok(())
}

async fn must_not_run() -> Result<(), ()> {
    panic!("the work was done again")
}

/// Asserts that `key` is marked done, and frees it.
async fn clear(site: &Site, key: &str) {
    assert_error!(site.stranger.lock(key).run_once(PERIOD, must_not_run()).await, AlreadyDone);
    let revocation = site.stranger.revoke(key).await.unwrap();
    assert!(matches!(&revocation, Revocation::Freed(kept) if kept[0].done), "{revocation:?}");
}

async fn sessions_cannot_keep_a_mark(site: &Site) {
    let error = assert_error!(site.node().lock("key").run_once(1, must_not_run()).await, Config);
    assert!(error.to_string().contains("once_per"), "{error}");
}

async fn the_mark_lasts_for_its_period_from_the_success(site: &Site) {
    let a = site.node();
    let work = async {
        sleep(secs(1)).await;
        Ok::<_, ()>(Instant::now())
    };
    let succeeded = a.lock("key").run_once(SHORT, work).await.unwrap().unwrap();
    while let refused @ Err(_) = site.stranger.hold("key").run(async {}).await {
        assert_error!(refused, AlreadyDone);
        assert_took(succeeded, ms(0), SHORT);
        sleep(ms(50)).await;
    }
    // Servers count whole milliseconds.
    assert_took(succeeded, SHORT - ms(2), SHORT);
}

async fn only_a_success_marks(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let failed = a.lock("key").cooldown(LONG_COOLDOWN).run_once(PERIOD, async { Err::<(), _>(7) });
    assert_eq!(failed.await.unwrap(), Err(7));
    assert!(site.stranger.hold("key").is_free().await);

    let stuck = || room.during(pending::<Result<(), ()>>());
    drop_inside(&room, a.lock("key").run_once(PERIOD, stuck())).await;
    assert_error!(a.lock("key").duration(2).run_once(PERIOD, stuck()).await, Expired);
    let panics = async { std::panic::resume_unwind(Box::new(())) };
    tokio::spawn(a.lock("key").run_once::<_, (), ()>(PERIOD, panics)).await.unwrap_err();

    a.lock("key").run_once(PERIOD, succeed()).await.unwrap().unwrap();
    clear(site, "key").await;
}

async fn waiters_everywhere_are_turned_away(site: &Site) {
    let (nodes, room) = ([site.node(), site.node(), site.node()], Room::default());
    let work = async || {
        room.stay(SETTLE).await;
        if room.visits() == 1 { Err(()) } else { Ok(()) }
    };
    let calls = nodes.iter().cycle().take(30).map(|node| node.lock("key").run_once(PERIOD, work()));
    let outcomes = soon("all are answered", join_all(calls)).await;
    let done = outcomes.iter().filter(|it| matches!(it, Err(Error::AlreadyDone { .. })));
    assert_eq!((room.visits(), done.count()), (2, 28), "{outcomes:?}");
    clear(site, "key").await;
}

/// Bodies that never wait end within a turn, in which a lease goes from call to call.
async fn a_lease_is_not_passed_on_after_a_success(site: &Site) {
    let a = site.node();
    for key in ["a", "b", "c", "d", "e"] {
        let guard = a.lock(key).lease(10).acquire().await.unwrap();
        let first = a.lock(key).run_once(PERIOD, succeed());
        let second = a.lock(key).run_once(PERIOD, must_not_run());
        let (first, second, _) = join!(biased; first, second, guard.release());
        first.unwrap().unwrap();
        assert_error!(second, AlreadyDone);
        clear(site, key).await;
    }
}

async fn every_kind_of_call_sees_the_mark(site: &Site) {
    let a = site.node();
    a.lock("key").run_once(PERIOD, succeed()).await.unwrap().unwrap();
    for lock in [a.lock("key"), site.stranger.lock("key")] {
        let error = assert_error!(lock.clone().timeout(0).run(forbidden()).await, AlreadyDone);
        assert!(error.is_refusal() && !error.body_started());
        assert_error!(lock.clone().acquire().await, AlreadyDone);
        for reader in join_all([(); 3].map(|()| lock.clone().shared().run(forbidden()))).await {
            assert_error!(reader, AlreadyDone);
        }
    }
    a.concurrency_limit("key", 1).run(async {}).await.unwrap();
    clear(site, "key").await;
}

async fn a_list_marks_every_key_and_needs_all_undone(site: &Site) {
    let a = site.node();
    a.lock_all(["y", "z"]).run_once(PERIOD, succeed()).await.unwrap().unwrap();
    let overlapping = a.lock_all(["x", "y"]).run_once(PERIOD, must_not_run()).await;
    assert!(matches!(&overlapping, Err(Error::AlreadyDone { key, .. }) if key == "y"));
    site.assert_freed("x").await;
    clear(site, "y").await;
    clear(site, "z").await;
}

async fn a_nested_call_marks_the_key_that_it_was_lent(site: &Site) {
    let a: &Client = &site.node();
    let body = async {
        a.lock("key").run_once(PERIOD, async { Err::<(), ()>(()) }).await.unwrap().unwrap_err();
        a.lock("key").run_once(PERIOD, succeed()).await.unwrap().unwrap();
        assert_error!(a.lock("key").run_once(PERIOD, must_not_run()).await, AlreadyDone);
        site.assert_held("key").await;
    };
    a.lock_all(["key", "other"]).run(body).await.unwrap();
    site.assert_freed("other").await;
    clear(site, "key").await;

    // A plain call inside the work is no success of that work.
    let work = async { a.lock("key").run(succeed()).await.unwrap().and(Err::<(), ()>(())) };
    a.lock("key").run_once(PERIOD, work).await.unwrap().unwrap_err();
    site.assert_freed("key").await;
}

async fn a_guard_marks_only_when_it_is_told_to(site: &Site) {
    let a = site.node();
    drop(a.lock("key").acquire_once(PERIOD).await.unwrap());
    a.lock("key").acquire_once(PERIOD).await.unwrap().release().await.unwrap();
    assert_error!(a.take("key").await.release_done().await, Config);
    a.lock("key").acquire_once(PERIOD).await.unwrap().release_done().await.unwrap();
    clear(site, "key").await;
}

async fn a_shutdown_leaves_the_mark(site: &Site) {
    let (a, room) = (site.node(), Room::default());
    let work = async {
        room.stay(SETTLE).await;
        succeed().await
    };
    let (outcome, ()) = join!(a.lock("key").run_once(PERIOD, work), async {
        eventually("the work has begun", || room.visits() == 1).await;
        a.shutdown(PATIENCE).await;
    });
    outcome.unwrap().unwrap();
    clear(site, "key").await;
}

async fn contradictions_are_refused(site: &Site) {
    let lock = site.node().lock("key");
    for lock in [lock.clone().shared(), lock.clone().at_least(1)] {
        assert_error!(lock.run_once(1, must_not_run()).await, Config);
    }
    for period in ["0", "-1", "forever", "2y", "soon"] {
        let error = assert_error!(lock.clone().run_once(period, must_not_run()).await, Config);
        assert!(error.to_string().contains("once_per"), "{error}");
    }
}
