//! Each rule fires on a history that breaks it. Times are in milliseconds.

use testbed::{ms, secs};

use super::{Rule, check};
use crate::history::FaultKind::{Flush, FreezeClient, FreezeServer, RestartEmpty, SilenceAllLinks};
use crate::history::{Call, Counter, Fault, FaultKind, History, Mode, Outcome, Round, Span};

const PERMIT: Mode = Mode::Permit { max: 2 };

fn span(from: u64, to: u64) -> Span {
    Span { from: ms(from), to: ms(to) }
}

fn call(process: u32, mode: Mode, from: u64, to: u64) -> Call {
    Call {
        process,
        number: from,
        mode,
        keys: vec!["key".to_owned()],
        lease: secs(5),
        timeout: secs(0),
        duration: secs(60),
        asked: ms(from),
        inside: Some(span(from, to)),
        write_lands: None,
        token: None,
        end: Some((Outcome::Done, ms(to))),
    }
}

fn plain(process: u32, from: u64, to: u64) -> Call {
    call(process, Mode::Plain, from, to)
}

fn fault(kind: FaultKind, process: Option<u32>, from: u64, to: u64) -> Fault {
    Fault { kind, process, span: span(from, to) }
}

/// A round that expects nothing of any process.
fn round(faults: Vec<Fault>) -> Round {
    Round { faults, healed: secs(1), cleared: secs(2), processes: Vec::new() }
}

fn history(calls: impl Into<Vec<Call>>, faults: impl Into<Vec<Fault>>) -> History {
    History { calls: calls.into(), rounds: vec![round(faults.into())], ..History::default() }
}

fn broken_by(calls: impl Into<Vec<Call>>) -> Vec<Rule> {
    check(&history(calls, [])).broken()
}

#[test]
fn bodies_overlap_only_as_their_mode_allows() {
    let overlapping = |modes: &[Mode]| {
        let calls = (0..).zip(modes).map(|(n, &mode)| call(n, mode, n.into(), 10));
        broken_by(calls.collect::<Vec<_>>())
    };
    assert_eq!(broken_by([plain(0, 0, 10), plain(1, 10, 20)]), []);
    assert_eq!(overlapping(&[Mode::Shared; 3]), []);
    assert_eq!(overlapping(&[PERMIT; 2]), []);
    for modes in [
        &[Mode::Plain, Mode::Plain][..],
        &[Mode::Plain, Mode::Shared],
        &[Mode::Shared, Mode::Plain],
        &[PERMIT; 3],
    ] {
        assert_eq!(overlapping(modes), [Rule::Exclusion], "{modes:?}");
    }

    let mut list = plain(1, 5, 20);
    list.keys.insert(0, "another".to_owned());
    assert_eq!(broken_by([plain(0, 0, 10), list]), [Rule::Exclusion]);
}

#[test]
fn a_holder_whose_key_is_gone_must_stop_before_the_next_begins() {
    let last_polled_at = |to| {
        let paused =
            Call { end: Some((Outcome::Lost(String::new()), ms(5000))), ..plain(0, 10, to) };
        let faults =
            [fault(RestartEmpty, None, 900, 1000), fault(FreezeClient, Some(0), 800, 4000)];
        check(&history([paused, plain(1, 3500, 3600)], faults)).broken()
    };
    assert_eq!(last_polled_at(3500), []);
    assert_eq!(last_polled_at(3501), [Rule::Exclusion]);
}

#[test]
fn a_write_in_flight_must_land_before_the_next_holder_begins() {
    let dropped = || Call { write_lands: Some(ms(300)), ..plain(0, 0, 10) };
    assert_eq!(broken_by([dropped(), plain(1, 300, 400)]), []);
    assert_eq!(broken_by([Call { end: None, ..dropped() }, plain(1, 20, 30)]), []);
    assert_eq!(broken_by([dropped(), plain(1, 299, 400)]), [Rule::LateWrite]);
    assert_eq!(broken_by([dropped(), call(0, Mode::Shared, 20, 30)]), [Rule::LateWrite]);
}

#[test]
fn only_a_long_outage_or_a_loss_of_data_may_cost_a_lock() {
    let lost = || Call {
        end: Some((Outcome::Lost(String::new()), ms(15_000))),
        ..plain(0, 10_000, 12_000)
    };
    let silence = |process, from, to| fault(SilenceAllLinks, Some(process), from, to);
    let freeze = |from, to| fault(FreezeServer, None, from, to);
    for (why, faults, broken) in [
        ("nothing happened", vec![], true),
        ("its links were silent briefly", vec![silence(0, 11_000, 12_499)], true),
        ("the server was frozen briefly", vec![freeze(11_000, 12_499)], true),
        ("another was cut off", vec![silence(1, 11_000, 14_000)], true),
        ("the flush was long before", vec![fault(Flush, None, 7000, 7001)], true),
        ("the flush came after", vec![fault(Flush, None, 15_001, 15_002)], true),
        ("it was cut off for too long", vec![silence(0, 11_000, 12_500)], false),
        ("two outages add up", vec![silence(0, 11_000, 12_000), freeze(11_500, 12_500)], false),
        ("its key was flushed", vec![fault(Flush, None, 11_000, 11_001)], false),
        ("it was handed a flushed key", vec![fault(Flush, None, 9000, 9001)], false),
    ] {
        let expected = Vec::from_iter(broken.then_some(Rule::ShortOutage));
        assert_eq!(check(&history([lost()], faults)).broken(), expected, "{why}");
    }

    assert_eq!(broken_by([Call { lease: secs(1), ..lost() }]), []);
    let unpromised = History { shortest_resilient_lease: secs(20), ..history([lost()], []) };
    assert_eq!(check(&unpromised).broken(), []);
}

#[test]
fn tokens_rise_from_holder_to_holder() {
    let fenced =
        |mode, from, to, token| Call { token: Some((token, ms(to))), ..call(0, mode, from, to) };
    for first in [Mode::Plain, Mode::Shared] {
        for second in [Mode::Plain, Mode::Shared] {
            let after_five =
                |token| broken_by([fenced(first, 0, 10, 5), fenced(second, 20, 30, token)]);
            assert_eq!(after_five(6), []);
            assert_eq!(after_five(5), [Rule::Fencing]);
            assert_eq!(after_five(1 << 63), [Rule::Fencing]);
        }
    }
    assert_eq!(broken_by([fenced(PERMIT, 0, 30, 6), fenced(PERMIT, 10, 20, 5)]), []);
}

#[test]
fn every_key_and_process_must_recover() {
    let recovering = |call| {
        let mut history = history([call], []);
        history.keys = vec!["key".to_owned()];
        history.rounds[0].processes = vec![0];
        check(&history).broken()
    };
    let elsewhere = Call { keys: vec!["another".to_owned()], ..plain(0, 3000, 3001) };
    assert_eq!(recovering(plain(0, 3000, 3001)), []);
    for call in [plain(0, 500, 3001), plain(0, 20_000, 20_001), plain(1, 3000, 3001), elsewhere] {
        assert_eq!(recovering(call), [Rule::Progress]);
    }
}

#[test]
fn admission_ends_on_time_unless_the_caller_is_frozen() {
    let slow = || Call { asked: ms(0), ..plain(0, 7000, 7001) };
    let frozen_until =
        |to| check(&history([slow()], [fault(FreezeClient, Some(0), 1000, to)])).broken();
    assert_eq!(broken_by([slow()]), [Rule::Deadline]);
    assert_eq!(broken_by([Call { inside: None, ..slow() }]), [Rule::Deadline]);
    assert_eq!(broken_by([Call { timeout: secs(7), ..slow() }]), []);
    assert_eq!(frozen_until(6900), []);
    assert_eq!(frozen_until(3000), [Rule::Deadline]);
}

#[test]
fn overruns_strange_errors_lost_updates_and_leftovers_are_violations() {
    assert_eq!(broken_by([plain(0, 0, 60_001)]), [Rule::Duration]);
    let end = Some((Outcome::Unexpected("invalid key".to_owned()), ms(1)));
    assert_eq!(broken_by([Call { end, ..plain(0, 0, 1) }]), [Rule::KnownErrors]);

    let counter = Counter { key: "key".to_owned(), value: 1, accepted_writes: 2, rejected: 0 };
    let history = History {
        counters: vec![counter],
        leftovers: vec!["key".to_owned()],
        ..History::default()
    };
    assert_eq!(check(&history).broken(), [Rule::NoLostUpdate, Rule::NothingLeft]);
}
