//! What every history must obey.
//!
//! Safety is checked whatever goes wrong. The bounds that promise speed on a healthy backend are
//! checked in calm histories, where callers still drop and park, and the store still forgets.

use std::mem::discriminant;
use std::time::Duration;

use super::caller::{History, Phase};
use super::script::{Call, LONG_LEASE, Link};
use super::store::{RESTART_PAUSE, Request, WINDOW};
use super::world::World;
use super::{after, ms};
use crate::Release;
use crate::backend::Rule;
use crate::runtime::Moment;

/// A key is released, and a waiter enters a key that was released.
const PROMPTLY: Duration = ms(100);
/// A waiter enters a key that was freed with no message.
const NOTICES_EXPIRY: Duration = ms(750);
/// A holder stops whose key is gone.
const NOTICES_LOSS: Duration = ms(1500);
/// A waiter that is no longer polled stops delaying others.
const PASSES_PARKED: Duration = ms(2000);

/// What the checks must remember.
pub struct Ledger {
    /// Which processes have run since time last moved.
    pub changed: Vec<bool>,
    /// By process and key: when the latest request was sent whose confirmation has arrived.
    confirmed: Vec<Vec<Moment>>,
    /// By key: until when it may stand empty while a call waits for it.
    may_idle_until: Vec<Moment>,
    /// The calls whose bodies were cut short, and when.
    cut_short: Vec<(usize, Moment)>,
}

impl Ledger {
    pub fn new(processes: usize, keys: usize) -> Self {
        Self {
            changed: vec![false; processes],
            confirmed: vec![vec![Moment::LONG_AGO; keys]; processes],
            may_idle_until: vec![Moment::LONG_AGO; keys],
            cut_short: Vec::new(),
        }
    }

    pub fn confirm(&mut self, request: &Request) {
        let confirmed = &mut self.confirmed[request.process][request.key];
        *confirmed = request.sent.max(*confirmed);
    }

    pub fn note_restart(&mut self, now: Moment) {
        self.allow_idling(0..self.may_idle_until.len(), now + RESTART_PAUSE + NOTICES_EXPIRY);
    }

    pub fn note_parking(&mut self, call: &Call, now: Moment) {
        self.allow_idling(call.keys.clone(), now + PASSES_PARKED);
    }

    /// A call is no longer inside.
    pub fn note_exit(&mut self, index: usize, call: &Call, history: &History, now: Moment) {
        let mut kept = call.terms.at_least;
        if let (false, Some((last_poll, _))) = (history.body_returned, history.last_poll) {
            kept = kept.max(call.cooldown);
            // A parked body may have been evicted long before its call came to know.
            self.cut_short.push((index, if call.parked.is_empty() { now } else { last_poll }));
        }
        if history.body_returned && call.once_per.is_some() {
            // The model sends no message, so waiters find the mark when they check in.
            kept = PROMPTLY;
        }
        let wait = if kept.is_zero() { PROMPTLY } else { kept + NOTICES_EXPIRY };
        self.allow_idling(call.keys.clone(), now + wait);
    }

    fn allow_idling(&mut self, keys: std::ops::Range<usize>, until: Moment) {
        self.may_idle_until[keys].iter_mut().for_each(|known| *known = until.max(*known));
    }
}

impl World {
    /// After each step: the entries of the process are consistent, and agree with its limiter.
    pub fn check_process(&self, process: usize) {
        let engine = &self.engines[process];
        let mut leases = [(0, 0); 4];
        engine.table.slots().iter().for_each(|slot| slot.check(self.now, &mut leases));
        // A keeper that has tasks may have yet to queue a lease, or to hand out a credit.
        let settled = !self.keeper_has_tasks(process);
        for ((credits, taken, queued), (holding, dormant)) in
            engine.limiter.usage().into_iter().zip(leases)
        {
            // A late acquire is released by a slot that has left the table, so it is not counted.
            assert!(holding <= taken, "a lease has a credit that it never took");
            assert!(taken <= credits, "too many requests are in flight");
            assert!(!settled || queued >= dormant, "a dormant lease is not queued");
            assert!(!settled || queued == 0 || taken == credits, "a free credit is not handed out");
        }
    }

    /// A body has just been polled.
    pub fn check_body_poll(&self, index: usize) {
        let call = &self.script.calls[index];
        for key in call.keys.clone() {
            let confirmed = self.ledger.confirmed[call.process][key];
            assert!(self.now < confirmed + WINDOW, "call {index} ran on a stale confirmation");

            // A body is inside from its first poll to its last. The most are inside together at
            // the first poll of one of them.
            let stays = || {
                self.on_key(key).filter_map(|(_, call, history)| {
                    Some((call.terms.rule, history.entered?.1..=history.last_poll?.1))
                })
            };
            for (_, stay) in stays() {
                let inside = || stays().filter(|(_, other)| other.contains(stay.start()));
                let most = inside().map(|(rule, _)| match rule {
                    Rule::Plain => 1,
                    Rule::Shared => usize::MAX,
                    Rule::Permit { max } => max as usize,
                });
                assert!(Some(inside().count()) <= most.min(), "too many bodies are in key {key}");
            }
        }
    }

    /// A body has just started: no cooldown or mark covers its keys, and it has passed nobody.
    pub fn check_entry(&self, index: usize) {
        if !self.script.is_calm() || self.script.forgets_at.is_some() {
            return;
        }
        let (call, arrived) = (&self.script.calls[index], self.callers[index].history.arrived);
        for (other, rival, history) in call.keys.clone().flat_map(|key| self.on_key(key)) {
            if other == index || ![call, rival].iter().any(|it| it.terms.rule == Rule::Plain) {
                continue;
            }
            for (_, at) in self.ledger.cut_short.iter().filter(|(cut, _)| *cut == other) {
                assert!(self.now >= *at + rival.cooldown, "call {index} entered in a cooldown");
            }
            if let (Some(period), true, Some((returned, _))) =
                (rival.once_per, history.body_returned, history.last_poll)
            {
                assert!(self.now >= returned + period, "call {index} entered a key that is done");
            }
            let was_first = rival.process == call.process
                && rival.keys.len() == 1
                && rival.parked.is_empty()
                && history.arrived < arrived;
            let waits = matches!(self.callers[other].phase, Phase::Waiting(_));
            assert!(!(was_first && waits), "call {index} passed call {other}");
        }
    }

    /// Polls a call that nobody has woken, which must then have nothing to do. So a lost wake-up
    /// is found at once, before any probe or check-in could make up for it.
    pub fn check_needs_no_wake_up(&mut self, index: usize) {
        let before = (discriminant(&self.callers[index].phase), self.callers[index].paused);
        self.poll(index);
        let caller = &self.callers[index];
        let went_on = discriminant(&caller.phase) != before.0 || before.1 && !caller.paused;
        assert!(!went_on, "call {index} could go on, and was not woken");
    }

    /// Nothing is going to happen before `next`, so no deadline may come sooner.
    pub fn check_nothing_is_overdue(&self, next: Moment) {
        assert!(self.now < after(ms(200_000)), "the history does not end");
        let calm = self.script.is_calm();
        for (index, caller) in self.callers.iter().enumerate() {
            if !self.is_active(index) {
                continue;
            }
            let call = &self.script.calls[index];
            let by = |deadline: Moment, what: &str| {
                let deadline = self.thawed(call.process, deadline.max(caller.since));
                assert!(next <= deadline, "call {index} {what}");
            };
            match caller.phase {
                Phase::Waiting(_) => {
                    let gives_up =
                        self.thawed(call.process, caller.since + call.timeout.max(ms(4500)));
                    by(gives_up + ms(250), "waits past its deadline");
                    if calm && self.has_only_waiters(call.keys.start) {
                        let until = self.ledger.may_idle_until[call.keys.start];
                        by(until.max(caller.since + PROMPTLY), "waits for a key that nobody uses");
                    }
                }
                Phase::Inside(_) => {
                    let entered = caller.history.entered.map_or(caller.since, |(at, _)| at);
                    by(entered + call.duration, "outruns its duration");
                    if let Some(loss) = self.script.forgets_at.map(after)
                        && calm
                        && entered < loss + RESTART_PAUSE
                    {
                        by(loss + NOTICES_LOSS, "has not noticed that its key is gone");
                    }
                }
                _ if call.release == Release::Background
                    && call.once_per.is_none()
                    && caller.history.body_returned
                    && call.duration == Duration::MAX =>
                {
                    panic!("call {index} waits for a background release")
                }
                _ => by(caller.since + ms(1000), "waits too long for its release"),
            }
        }
        if calm && next < Moment::NEVER {
            self.check_progress(next);
            self.check_prompt_release(next);
        }
    }

    /// Calls do not wait for each other: while any waits, some body runs or is about to.
    fn check_progress(&self, next: Moment) {
        let live = || self.callers.iter().filter(|caller| caller.is_live());
        if live().all(|caller| matches!(caller.phase, Phase::Waiting(_)) && !caller.parked)
            && let Some(arrived) = live().map(|caller| caller.since).max()
        {
            let ends = self.callers.iter().filter_map(|caller| caller.history.ended);
            let idles = self.ledger.may_idle_until.iter().copied();
            let until = ends.chain(idles).fold(arrived, Moment::max) + PROMPTLY;
            assert!(next <= until, "every call waits");
        }
    }

    /// Whether no body is in the key, and no list of keys can be keeping it for one.
    fn has_only_waiters(&self, key: usize) -> bool {
        self.on_key(key).all(|(index, call, _)| {
            call.keys.len() == 1 && !matches!(self.callers[index].phase, Phase::Inside(_))
        })
    }

    fn check_prompt_release(&self, next: Moment) {
        for request in self.store.keys.iter().flat_map(|key| key.unreleased(self.now)) {
            let is_needed = self.on_key(request.key).any(|(_, call, history)| {
                call.process == request.process
                    && history.arrived.is_some()
                    && history.ended.is_none_or(|ended| next <= ended + PROMPTLY)
            });
            assert!(is_needed, "{request} is not released promptly");
        }
    }

    /// Nothing is left to happen.
    pub fn check_end(&self) {
        for (index, caller) in self.callers.iter().enumerate() {
            assert!(!caller.is_live(), "call {index} never ends");
            let undisturbed = self.script.is_calm()
                && self.script.forgets_at.is_none()
                && self.script.calls[index].parked.is_empty();
            let History { backend_failed, was_paused, outcome, .. } = &caller.history;
            assert!(!(undisturbed && *was_paused), "call {index} was paused");
            assert!(!(undisturbed && *backend_failed), "call {index} failed: {outcome:?}");
            let mut rivals = self.script.calls[index].keys.clone().flat_map(|key| self.on_key(key));
            let was_done = rivals.any(|(_, call, it)| call.once_per.is_some() && it.body_returned);
            assert!(was_done || !caller.history.found_done, "call {index} saw a mark of nobody's");
        }
        for engine in &self.engines {
            assert!(engine.table.slots().is_empty(), "an entry is left behind");
            assert!(engine.limiter.usage().iter().all(|it| it.1 == 0), "a credit has leaked");
        }
        // A release is given up if it is rejected, or if an outage outlasts its lease.
        let rejects = self.script.outages.iter().any(|outage| outage.link == Link::Rejecting);
        for request in self.store.keys.iter().flat_map(|key| key.unreleased(self.now)) {
            let terms = request.ticket.terms;
            assert!(
                rejects || terms.lease.max(terms.at_least) < LONG_LEASE,
                "{request} is never released"
            );
        }
    }

    fn on_key(&self, key: usize) -> impl Iterator<Item = (usize, &Call, &History)> {
        let calls = self.script.calls.iter().enumerate();
        let on_key = calls.filter(move |(_, call)| call.keys.contains(&key));
        on_key.map(|(index, call)| (index, call, &self.callers[index].history))
    }
}
