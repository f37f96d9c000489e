//! Real processes that are killed and frozen.

use super::prelude::*;

pub fn add_all(suite: &mut Suite) {
    if suite.backend.variables().is_none() {
        return;
    }
    add!(suite.calm, EXCLUSIVE:
        a_killed_holder_blocks_others_for_one_lease,
        a_frozen_holder_wakes_up_lost_and_outranked,
        killed_and_frozen_waiters_are_passed_over,
        processes_take_turns,
    );
    add!(suite.calm, ONCE:
        a_killed_reader_frees_only_its_own_share,
        a_killed_holder_gives_back_only_its_own_permit,
    );
    if !suite.backend.has_sessions() {
        add!(suite.calm, EXCLUSIVE: dead_waiters_with_long_leases_delay_nobody_for_long);
    }
}

async fn a_killed_holder_blocks_others_for_one_lease(site: &Site) {
    let mut holder = site.actor(SHORT);
    let asked = Instant::now();
    holder.hold(site.rule, "key").await;
    holder.kill();
    let killed = asked.elapsed();
    drop(site.stranger.take("key").await);
    assert_took(asked, SHORT - ms(2), killed + SHORT + ms(750));
}

async fn a_frozen_holder_wakes_up_lost_and_outranked(site: &Site) {
    let mut holder = site.actor(SHORT);
    let stale = holder.hold(site.rule, "key").await;
    holder.freeze();
    // The body is ready to go on the moment the process resumes.
    holder.say("leave");
    let successor = site.node().take("key").await;
    assert!(successor.fencing_token().await.unwrap() > stale);

    holder.resume();
    let answer = holder.hear().await;
    assert!(answer.starts_with("Lost"), "{answer}");
    holder.call(site.rule, "key");
    stays_pending(SETTLE, pin!(holder.hear())).await;
    site.assert_held("key").await;
    successor.release().await.unwrap();
    holder.entered().await;
    holder.leave().await;
}

/// Starts processes that each have three calls waiting for `key`.
async fn waiters<const N: usize>(site: &Site, lease: Duration) -> [Actor; N] {
    let mut actors = [(); N].map(|()| site.actor(lease));
    for actor in &mut actors {
        actor.hold(site.rule, "warm-up").await;
        actor.leave().await;
        (0..3).for_each(|_| actor.call(site.rule, "key"));
        assert_eq!(actor.ask("ping").await, "pong");
    }
    sleep(SETTLE).await;
    actors
}

/// Kills half of six waiting processes, freezes the rest, and times the waiter behind them.
async fn assert_passed_over(site: &Site, lease: Duration) -> [Actor; 6] {
    let guard = site.node().take("key").await;
    let mut actors = waiters(site, lease).await;
    let mut live = pin!(site.stranger.hold("key").run(async {}));
    stays_pending(SETTLE, live.as_mut()).await;
    for pair in actors.chunks_mut(2) {
        pair[0].freeze();
        pair[1].kill();
    }
    guard.release().await.unwrap();
    let start = Instant::now();
    live.await.unwrap();
    assert_took(start, ms(0), if site.has_sessions() { lease + secs(1) } else { secs(2) });
    actors
}

async fn dead_waiters_with_long_leases_delay_nobody_for_long(site: &Site) {
    assert_passed_over(site, secs(60)).await;
}

async fn killed_and_frozen_waiters_are_passed_over(site: &Site) {
    let [mut frozen, ..] = assert_passed_over(site, SHORT).await;
    // The grant that was sent to it while it was frozen is worth nothing now.
    let guard = site.stranger.take("key").await;
    frozen.resume();
    stays_pending(secs(1), pin!(frozen.hear())).await;
    guard.release().await.unwrap();
    frozen.entered().await;
}

async fn processes_take_turns(site: &Site) {
    let guard = site.node().take("key").await;
    let [mut a, mut b] = waiters(site, SHORT).await;
    guard.release().await.unwrap();
    let mut turns = Vec::new();
    for _ in 0..6 {
        let (name, token, inside) = select! {
            token = a.entered() => ('a', token, &mut a),
            token = b.entered() => ('b', token, &mut b),
        };
        turns.push((name, token));
        // Long enough to use up a process's turn, and for the other to be back in line.
        sleep(SETTLE * 3).await;
        inside.leave().await;
    }
    assert!(
        turns.windows(2).all(|pair| pair[0].0 != pair[1].0 && pair[0].1 < pair[1].1),
        "{turns:?}"
    );
}

async fn a_killed_reader_frees_only_its_own_share(site: &Site) {
    let [mut doomed, mut reader] = [site.actor(SHORT), site.actor(SHORT)];
    doomed.hold(Rule::Shared, "key").await;
    reader.hold(Rule::Shared, "key").await;
    doomed.kill();
    let mut writer = pin!(site.stranger.take("key"));
    stays_pending(SHORT * 2, writer.as_mut()).await;
    reader.leave().await;
    let start = Instant::now();
    drop(writer.await);
    assert_took(start, ms(0), ms(100));
}

async fn a_killed_holder_gives_back_only_its_own_permit(site: &Site) {
    let three = Rule::Permit(3);
    let [mut doomed, mut steady] = [site.actor(SHORT), site.actor(SHORT)];
    doomed.hold(three, "key").await;
    steady.hold(three, "key").await;
    let own = three.on(&site.node(), "key").acquire().await.unwrap();
    assert!(!three.on(&site.stranger, "key").is_free().await);

    // The renewals of the living must not keep the dead one's permit alive.
    doomed.kill();
    let start = Instant::now();
    let _freed = three.on(&site.stranger, "key").timeout(PATIENCE).acquire().await.unwrap();
    assert_took(start, ms(0), SHORT + ms(750));
    assert_error!(
        three.on(&site.stranger, "key").timeout(secs(1)).run(forbidden()).await,
        AtCapacity
    );
    steady.leave().await;
    own.release().await.unwrap();
}
