//! Orders of replies that no server can be made to give at will.

use std::task::Waker;
use std::time::Duration;

use super::{Entry, Turn, Visit};
use crate::backend::{Answer, Kind, Name, Resource, Rule, Terms};
use crate::hold::queue::step::{Effect, Step};
use crate::hold::queue::Wish;
use crate::key::Key;
use crate::runtime::{Clock, Moment};

#[test]
fn a_refusal_does_not_turn_away_a_call_whose_grant_it_overtook() {
    let (now, lease) = (Clock::Real.now(), Duration::from_secs(30));
    let resource = Resource { kind: Kind::Permits, scope: Name::default(), key: Key::whole() };
    let terms = Terms { rule: Rule::Permit { max: 5 }, lease, at_least: Duration::ZERO };
    let mut entry = Entry::default();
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
        let visit =
            Visit { waker: Waker::noop(), reserve_until: Moment::NEVER, gives_up: &|_| false };
        entry.poll(first, &visit, &mut step)
    };

    let refusal = Answer::Refused { ask_again: lease, holder: None };
    assert!(matches!(poll_after(refused, refusal), Turn::Waiting { .. }));
    assert!(matches!(poll_after(granted, Answer::Granted { valid_for: lease }), Turn::Seated(_)));
}
