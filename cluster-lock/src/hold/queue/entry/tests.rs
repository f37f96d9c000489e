//! Orders of replies that no server can be made to give at will.

use std::task::Waker;
use std::time::Duration;

use super::{Entry, Parting, Turn, Visit};
use crate::backend::{Answer, Confirmation, Kind, Name, Resource, Rule, Terms};
use crate::hold::queue::Wish;
use crate::hold::queue::roll::CallId;
use crate::hold::queue::step::{Effect, Step};
use crate::key::Key;
use crate::runtime::{Clock, Moment};

#[test]
fn a_refusal_does_not_turn_away_a_call_whose_grant_it_overtook() {
    let (now, lease) = (Clock::Real.now(), Duration::from_secs(30));
    let resource = Resource { kind: Kind::Permits, scope: Name::default(), key: Key::whole() };
    let terms = Terms { rule: Rule::Permit { max: 5 }, lease, at_least: Duration::ZERO };
    let mut entry = Entry::new(Duration::MAX, true);
    let [(first, granted), (_, refused)] = [(); 2].map(|()| {
        let mut step = Step::new(now);
        let call = entry.join(Wish { terms, name: Name::default(), timeout_at: now }, now);
        entry.follow_up(&resource, &mut step);
        let Some(Effect::Send(origin, _)) = step.effects.pop() else { panic!("it did not ask") };
        (call, origin)
    });
    let mut poll_after = |origin, answer| {
        let mut step = Step::new(now);
        entry.asked(origin, Ok(answer), &mut step);
        entry.follow_up(&resource, &mut step);
        poll(&mut entry, first, &mut step)
    };

    let refusal = Answer::Refused { ask_again: lease, holder: None };
    assert!(matches!(poll_after(refused, refusal), Turn::Waiting { .. }));
    assert!(matches!(
        poll_after(granted, Answer::Granted(Confirmation::new(lease))),
        Turn::Seated(_)
    ));
}

#[test]
fn a_call_that_waited_for_a_ticket_is_woken_when_that_is_discarded() {
    let (now, lease) = (Clock::Real.now(), Duration::from_secs(30));
    let resource = Resource { kind: Kind::Lock, scope: Name::default(), key: Key::whole() };
    let (mut entry, mut step) = (Entry::new(Duration::MAX, true), Step::new(now));
    let mut join = |rule, timeout_at| {
        let terms = Terms { rule, lease, at_least: Duration::ZERO };
        entry.join(Wish { terms, name: Name::default(), timeout_at }, now)
    };
    let holder = join(Rule::Plain, now);
    let readers = [(); 2].map(|()| join(Rule::Shared, Moment::NEVER));
    let writer = join(Rule::Plain, now);

    entry.follow_up(&resource, &mut step);
    let Some(Effect::Send(origin, _)) = step.effects.pop() else { panic!("it did not ask") };
    entry.asked(origin, Ok(Answer::Granted(Confirmation::new(lease))), &mut step);
    entry.follow_up(&resource, &mut step);
    let Turn::Seated(seat) = poll(&mut entry, holder, &mut step) else { panic!("it has no seat") };
    entry.vacate(seat, Parting::Returned, false, &mut step);
    entry.follow_up(&resource, &mut step);

    entry.withdraw(readers[0], &mut step);
    assert!(matches!(poll(&mut entry, writer, &mut step), Turn::Waiting { .. }));
    step.effects.clear();
    entry.withdraw(readers[1], &mut step);
    entry.follow_up(&resource, &mut step);
    assert!(step.effects.iter().any(|effect| matches!(effect, Effect::Wake(_))));
}

fn poll(entry: &mut Entry, call: CallId, step: &mut Step) -> Turn {
    let visit = Visit { waker: Waker::noop(), reserve_until: Moment::NEVER, gives_up: &|_| false };
    entry.poll(call, &visit, step)
}
