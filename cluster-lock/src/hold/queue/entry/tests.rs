//! Orders of replies that are too rare for random histories to be sure of.

use std::task::Waker;
use std::time::Duration;

use super::{Entry, ExitReason, PollContext, PollOutcome};
use crate::backend::{Answer, Confirmation, Kind, Name, Resource, Rule, Terms, Ticket, Token};
use crate::hold::queue::step::{Effect, Step};
use crate::hold::queue::{AwaitedBy, CallId, Limiter, POLL_WITHIN, WaitRequest};
use crate::key::Key;
use crate::runtime::{Clock, Moment};

#[test]
fn a_refusal_does_not_turn_away_a_call_whose_grant_it_overtook() {
    let (now, lease) = (Clock::Real.now(), Duration::from_secs(30));
    let limiter = Limiter::new(Limiter::UNLIMITED);
    let resource = Resource { kind: Kind::Permits, scope: Name::default(), key: Key::whole() };
    let terms = Terms { rule: Rule::Permit { max: 5 }, lease, at_least: Duration::ZERO };
    let mut entry = Entry::new(Duration::MAX, true);
    let [(first, granted), (_, refused)] = [(); 2].map(|()| {
        let mut step = Step::new(now, &limiter);
        let call = entry.join(request(terms, now), now);
        entry.follow_up(tickets(&resource), &mut step);
        let Some(Effect::Send(origin, _)) = step.effects.pop() else { panic!("it did not ask") };
        (call, origin)
    });
    let mut poll_after = |origin, answer| {
        let mut step = Step::new(now, &limiter);
        entry.handle_acquire(origin, Ok(answer), &mut step);
        entry.follow_up(tickets(&resource), &mut step);
        poll(&mut entry, first, &mut step)
    };

    let refusal = Answer::Refused { ask_again: lease, holder: None };
    assert!(matches!(poll_after(refused, refusal), PollOutcome::Pending { .. }));
    assert!(matches!(
        poll_after(granted, Answer::Granted(Confirmation::new(lease))),
        PollOutcome::Granted(_)
    ));
}

#[test]
fn a_call_that_waited_for_a_ticket_is_woken_when_that_is_discarded() {
    let (now, lease) = (Clock::Real.now(), Duration::from_secs(30));
    let limiter = Limiter::new(Limiter::UNLIMITED);
    let resource = Resource { kind: Kind::Lock, scope: Name::default(), key: Key::whole() };
    let (mut entry, mut step) = (Entry::new(Duration::MAX, true), Step::new(now, &limiter));
    let mut join = |rule, timeout_at| {
        let terms = Terms { rule, lease, at_least: Duration::ZERO };
        entry.join(request(terms, timeout_at), now)
    };
    let holder = join(Rule::Plain, now);
    let readers = [(); 2].map(|()| join(Rule::Shared, Moment::NEVER));
    let writer = join(Rule::Plain, now);

    entry.follow_up(tickets(&resource), &mut step);
    let Some(Effect::Send(origin, _)) = step.effects.pop() else { panic!("it did not ask") };
    entry.handle_acquire(origin, Ok(Answer::Granted(Confirmation::new(lease))), &mut step);
    entry.follow_up(tickets(&resource), &mut step);
    let PollOutcome::Granted(granted) = poll(&mut entry, holder, &mut step) else {
        panic!("it has no lease")
    };
    entry.leave(granted, ExitReason::Returned, AwaitedBy::Nobody, &mut step);
    entry.follow_up(tickets(&resource), &mut step);

    entry.withdraw(readers[0], &mut step);
    assert!(matches!(poll(&mut entry, writer, &mut step), PollOutcome::Pending { .. }));
    step.effects.clear();
    entry.withdraw(readers[1], &mut step);
    entry.follow_up(tickets(&resource), &mut step);
    assert!(step.effects.iter().any(|effect| matches!(effect, Effect::Wake(_))));
}

fn poll(entry: &mut Entry, call: CallId, step: &mut Step) -> PollOutcome {
    let cx = PollContext {
        needs_answer: false,
        waker: Waker::noop(),
        reserve_until: Moment::NEVER,
        gives_up: &|_| false,
    };
    entry.poll(call, &cx, step)
}

fn request(terms: Terms, timeout_at: Moment) -> WaitRequest {
    WaitRequest { terms, name: Name::default(), timeout_at, poll_within: POLL_WITHIN }
}

fn tickets(resource: &Resource) -> impl Fn(&WaitRequest) -> Ticket {
    |WaitRequest { terms, name, .. }| Ticket {
        resource: resource.clone(),
        token: Token::new(),
        terms: *terms,
        name: name.clone(),
    }
}
