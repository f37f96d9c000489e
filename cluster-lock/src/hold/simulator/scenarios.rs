//! Chosen histories. Each message takes exactly 1 ms, so every time in them is exact.

use std::ops::Range;
use std::time::Duration;

use super::caller::History;
use super::script::{Call, Link, Outage, Script};
use super::world::{Report, World};
use super::{after, ms};
use crate::Release;
use crate::backend::Terms;
use crate::runtime::Moment;

const FOREVER: u64 = 60_000;

fn during(millis: Range<u64>) -> Range<Duration> {
    ms(millis.start)..ms(millis.end)
}

fn millis(moment: Moment) -> u64 {
    moment.since(after(Duration::ZERO)).as_millis() as u64
}

fn entered(call: &History) -> u64 {
    millis(call.entered.expect("the call did not enter").0)
}

/// When the call failed, which it did with this text in its error.
#[track_caller]
fn failed_with(call: &History, text: &str) -> u64 {
    assert!(matches!(&call.outcome, Some(Err(error)) if error.contains(text)), "{call:?}");
    millis(call.ended.expect("the call has an outcome"))
}

fn with_outage(link: Link, millis: Range<u64>, calls: impl IntoIterator<Item = Call>) -> Script {
    Script { outages: vec![Outage::new(link, during(millis))], ..Script::new(calls) }
}

fn holder(process: usize, body: u64) -> Call {
    Call { body: ms(body), ..Call::new(process, 0) }
}

fn parked(call: Call, from: u64) -> Call {
    Call { parked: vec![during(from..FOREVER)], dropped_at: Some(ms(FOREVER)), ..call }
}

#[test]
fn a_waiter_enters_one_message_after_the_release() {
    let calls = World::run(Script::new([holder(0, 100), Call::new(1, 50)])).calls;
    assert_eq!(entered(&calls[1]), 2 + 100 + 2);
}

fn in_background(call: Call) -> Call {
    Call { release: Release::Background, ..call }
}

#[test]
fn a_background_release_shares_a_round_trip_with_the_next_acquire() {
    let calls = [in_background(holder(0, 10)), Call { at: ms(12) + ms(1) / 2, ..holder(0, 10) }];
    let report = World::run(Script::new(calls));
    assert_eq!(report.calls[0].ended.map(millis), Some(2 + 10));
    assert_eq!((entered(&report.calls[1]), report.requests.len()), (12 + 2, 4));
}

#[test]
fn no_call_is_refused_because_it_overtook_a_background_release() {
    for (link, timeout) in [Link::Slow(ms(50)), Link::Slow(ms(900)), Link::Down]
        .into_iter()
        .flat_map(|link| [(link, 0), (link, 3)])
    {
        let next = Call { timeout: ms(timeout), ..Call::new(0, 13) };
        let calls = World::run(with_outage(link, 12..13, [in_background(holder(0, 10)), next]));
        assert!(entered(&calls.calls[1]) <= 12 + 100 + 4, "{link:?}");
    }
}

#[test]
fn a_call_behind_a_background_release_is_still_refused_by_another_holder() {
    for timeout in [0, 30] {
        let rival = Call { body: ms(1000), ..Call::new(1, 5) };
        let next = Call { timeout: ms(timeout), ..Call::new(0, 13) };
        let calls = World::run(Script::new([in_background(holder(0, 10)), rival, next])).calls;
        assert_eq!(failed_with(&calls[2], "refused"), 13 + timeout.max(2) + 2);
    }
}

#[test]
fn a_release_that_marks_the_key_done_is_always_awaited() {
    let once = Call { once_per: Some(ms(700)), ..in_background(holder(0, 10)) };
    assert_eq!(World::run(Script::new([once])).calls[0].ended.map(millis), Some(2 + 10 + 2));
}

#[test]
fn one_try_waits_100_ms_for_the_release_of_a_dropped_call() {
    let dropped = Call { dropped_at: Some(ms(50)), cooldown: ms(0), ..holder(0, FOREVER) };
    let calls = [dropped, Call { timeout: ms(0), ..Call::new(0, 51) }];
    let release_takes = |time| World::run(with_outage(Link::Slow(ms(time)), 50..51, calls.clone()));
    assert_eq!(entered(&release_takes(90).calls[1]), 50 + 90 + 1 + 2);
    assert_eq!(failed_with(&release_takes(110).calls[1], "refused"), 51 + 2 + 100 + 2);
}

#[test]
fn any_number_of_parked_waiters_delay_the_next_by_750_ms_and_250_more() {
    let behind = |count| {
        let waiters = (0..count).map(|at| parked(Call::new(0, 10 + at), 50));
        let calls = [holder(0, 100), Call::new(0, 90)].into_iter().chain(waiters);
        entered(&World::run(Script::new(calls)).calls[1])
    };
    assert_eq!(behind(1), 104 + 750 + 2);
    assert_eq!(behind(20), 104 + 250 + 750 + 2);
}

#[test]
fn a_key_that_is_freed_with_no_message_is_noticed_at_the_next_check_in() {
    let mut script = with_outage(Link::Down, 60..200, [holder(0, 100), Call::new(1, 50)]);
    script.outages[0].process = Some(1);
    assert_eq!(entered(&World::run(script).calls[1]), 50 + 500 + 2);
}

fn list(process: usize, at: u64, keys: Range<usize>) -> Call {
    Call { keys, timeout: ms(0), ..Call::new(process, at) }
}

#[test]
fn a_list_of_free_keys_takes_one_round_trip() {
    let report = World::run(Script::new([list(0, 0, 0..100)]));
    assert_eq!((entered(&report.calls[0]), report.requests.len()), (2, 200));
}

#[test]
fn a_list_that_waits_holds_no_later_key_and_looks_ahead_again() {
    for process in [0, 1] {
        let holder = Call { keys: 1..2, ..holder(process, 300) };
        let waits = Call { timeout: ms(1000), ..list(0, 10, 0..64) };
        let calls = World::run(Script::new([holder, waits, list(2, 15, 2..3)])).calls;
        assert_eq!(entered(&calls[2]), 15 + 2);
        assert!(entered(&calls[1]) <= 304 + 6 * 2);
    }
}

#[test]
fn of_two_lists_with_one_try_exactly_one_runs() {
    for seed in 0..200 {
        let lists = [0, 1].map(|process| Call { body: ms(500), ..list(process, 0, 0..4) });
        let calls = World::run(Script { seed, latency: 10..3000, ..Script::new(lists) }).calls;
        assert_eq!(calls.iter().filter(|call| call.body_returned).count(), 1, "seed {seed}");
    }
}

#[test]
fn a_parked_list_gives_up_its_keys_within_1500_ms() {
    let second_key = Call { keys: 1..2, ..holder(1, 5000) };
    let list = parked(Call { keys: 0..2, ..Call::new(0, 10) }, 20);
    let calls = World::run(Script::new([second_key, list, Call::new(2, 30)])).calls;
    assert_eq!(entered(&calls[2]), 12 + 1450 + 4);
}

#[test]
fn a_frozen_waiter_keeps_the_key_only_for_its_claim_of_1500_ms() {
    let calls = [holder(0, 100), Call::new(1, 50), Call::new(2, 60)];
    let script = Script { freeze: Some((1, during(70..FOREVER))), ..Script::new(calls) };
    assert_eq!(entered(&World::run(script).calls[2]), 51 + 1500 + 1);
}

#[test]
fn a_holder_notices_at_its_next_renewal_that_its_key_is_gone() {
    let script = Script { forgets_at: Some(ms(1002)), ..Script::new([holder(0, FOREVER)]) };
    let lost = failed_with(&World::run(script).calls[0], "no longer has it");
    assert!((1002 + 875..=2002).contains(&lost), "{lost}");
}

#[test]
fn a_body_that_is_cut_off_is_last_polled_within_2_s_and_then_another_may_start() {
    let calls = [Call { tick: ms(1), ..holder(0, 4000) }, Call::new(1, 10)];
    let mut script = Script { forgets_at: Some(ms(5)), ..with_outage(Link::Down, 3..9000, calls) };
    script.outages[0].process = Some(0);
    let calls = World::run(script).calls;
    assert_eq!(calls[0].last_poll.map(|(at, _)| millis(at)), Some(1999));
    assert!((5 + 2500..5 + 2500 + 260).contains(&entered(&calls[1])));
}

#[test]
fn an_at_least_acquire_that_arrives_after_a_long_stall_is_undone() {
    let mut call = Call::new(0, 0);
    call.terms = Terms { at_least: ms(86_400_000), ..call.terms };
    // Every release that is sent in the second outage is lost.
    let mut script = with_outage(Link::Slow(ms(40_000)), 0..1, [call, Call::new(1, 41_000)]);
    script.outages.push(Outage::new(Link::Down, during(1..40_500)));
    assert_eq!(entered(&World::run(script).calls[1]), 41_002);
}

#[test]
fn a_call_that_is_polled_only_every_1500_ms_enters() {
    let parked =
        (0..40).map(|turn| ms(turn * 1500) + Duration::from_micros(1)..ms(turn * 1500 + 1500));
    let call = Call { parked: parked.collect(), timeout: ms(0), body: ms(0), ..Call::new(0, 0) };
    assert_eq!(entered(&World::run(Script::new([call])).calls[0]), 3000);
}

#[test]
fn a_call_that_is_dropped_after_its_release_does_not_hide_the_loss_of_the_next() {
    // The list still waits for the release of key 1 when it is dropped. By then the index of its
    // lease on key 0 has gone to the last call, whose release is about to find the key gone.
    let dropped_at = Some(ms(109) + Duration::from_micros(500));
    let list = Call { keys: 0..2, dropped_at, ..holder(0, 10) };
    let last = Call { body: ms(80), ..Call::new(0, 20) };
    let mut script = with_outage(Link::Stalled, 13..900, [list, Call::new(0, 15), last]);
    script.outages[0].keys = 1..2;
    script.forgets_at = Some(ms(50));
    assert_eq!(failed_with(&World::run(script).calls[2], "no longer has it"), 111);
}

#[test]
fn a_link_that_is_too_slow_is_named_though_other_requests_time_out() {
    let call = Call { timeout: ms(0), ..Call::new(0, 0) };
    let mut script = with_outage(Link::Slow(ms(900)), 0..950, [call]);
    script.outages.push(Outage::new(Link::Stalled, during(950..9000)));
    failed_with(&World::run(script).calls[0], "its replies are too slow");
}

#[test]
fn a_lease_that_lapses_gives_the_last_failure_of_its_renewals() {
    let script = with_outage(Link::Rejecting, 10..FOREVER, [holder(0, FOREVER)]);
    let lost = failed_with(&World::run(script).calls[0], "the last failure: wrong password");
    assert_eq!(lost, 30_000 - 600 - 2);
}

#[test]
fn a_rejected_acquire_gets_one_release() {
    let report = World::run(with_outage(Link::Rejecting, 0..FOREVER, [Call::new(0, 0)]));
    failed_with(&report.calls[0], "wrong password");
    assert_eq!(report.requests.len(), 2);
}

/// A holder on key 0, and from 100 ms on a call every 10 ms on a new key, with very few credits.
fn backlog(link: Link, millis: Range<u64>, calls: usize) -> Script {
    let new =
        (1..=calls).map(|key| Call { keys: key..key + 1, ..Call::new(0, 90 + key as u64 * 10) });
    let calls = [holder(0, 14_000)].into_iter().chain(new);
    Script { credits: [1, 1, 4, 2], spurious_polls: false, ..with_outage(link, millis, calls) }
}

fn requests(report: &Report, millis: Range<u64>) -> usize {
    let within = after(ms(millis.start))..after(ms(millis.end));
    report.requests.iter().filter(|(key, sent)| *key > 0 && within.contains(sent)).count()
}

#[test]
fn an_outage_costs_a_bounded_rate_loses_no_holder_and_drains() {
    for link in [Link::Down, Link::Stalled] {
        let report = World::run(backlog(link, 50..12_000, 60));
        assert!(report.calls.iter().all(|call| call.outcome == Some(Ok(()))), "{link:?}");
        // Each retry credit serves one request in 256 ms, and each other credit one a second.
        assert!(requests(&report, 2000..12_000) <= 2 * 40 + 4 * 10, "{link:?}");
        assert!(report.calls.iter().all(|call| entered(call) < 12_500), "{link:?}");
    }
}

#[test]
fn a_dead_shard_does_not_hold_up_first_attempts_on_another() {
    let mut script = backlog(Link::Down, 50..3000, 60);
    script.outages[0].keys = 1..60;
    assert_eq!(entered(&World::run(script).calls[60]), 690 + 2);
}

#[test]
fn one_try_fails_at_once_behind_a_backlog_if_the_backend_is_down() {
    let mut script = backlog(Link::Down, 50..3000, 60);
    script.calls[60].timeout = ms(0);
    assert_eq!(failed_with(&World::run(script).calls[60], "connection refused"), 690 + 1);
}

#[test]
fn a_dormant_call_ends_at_its_deadline_and_says_why() {
    let mut script = backlog(Link::Stalled, 50..6000, 60);
    script.calls[60].timeout = ms(0);
    let report = World::run(script);
    assert_eq!(failed_with(&report.calls[60], "waiting for its turn"), 690 + 4750);
    assert!(report.requests.iter().all(|(key, _)| *key != 60));
}

#[test]
fn new_calls_are_refused_while_too_many_wait_to_retry_and_only_if_they_fail() {
    let mut script = backlog(Link::Down, 50..2300, 210);
    script.credits[3] = 1;
    script.outages[0].keys = 1..210;
    let calls = World::run(script).calls;
    assert!(calls[..=200].iter().all(|call| call.outcome == Some(Ok(()))));
    let cause = "connection refused; and too many other calls";
    assert_eq!(failed_with(&calls[209], cause), 2180 + 1);
    assert_eq!(entered(&calls[210]), 2190 + 2);
}

#[test]
fn a_first_answer_in_the_last_moment_gives_a_call_its_whole_timeout() {
    // The last call would give up at 5,440 ms if the backend had still never answered.
    let mut script = backlog(Link::Stalled, 0..5300, 60);
    script.outages.push(Outage::new(Link::Slow(ms(50)), during(5300..FOREVER)));
    assert!(entered(&World::run(script).calls[60]) > 5440);
}

#[test]
fn a_burst_on_a_healthy_backend_waits_its_turn_and_never_pauses_a_holder() {
    let mut script = backlog(Link::Slow(ms(100)), 50..FOREVER, 60);
    script.calls[0].tick = ms(100);
    script.calls.iter_mut().for_each(|call| call.timeout = ms(0));
    script.credits[0] = 4;
    let calls = World::run(script).calls;
    assert!(calls.iter().all(|call| call.outcome == Some(Ok(())) && !call.was_paused));
    assert!(calls.iter().map(entered).is_sorted());
}
