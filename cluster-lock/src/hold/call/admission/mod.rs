//! Waiting for every key of a call.
//!
//! Keys are taken in sorted order, and a call waits for one only while it has none that comes
//! later. So no two calls can wait for each other.

mod look_ahead;
mod refusals;

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::task::coop;

use self::look_ahead::LookAhead;
use super::hold::{HeldKey, Hold};
use super::{Form, HoldGuard, Plan, chain};
use crate::backend::{Fault, FaultKind, Resource, Rule};
use crate::hold::queue::{
    CallId, ExitReason, Loss, Obstacle, POLL_WITHIN, PROBE_EVERY, PollContext, PollOutcome, Slot,
    WaitRequest,
};
use crate::hold::{BACKEND_TIMEOUT, Engine};
use crate::key::Key;
use crate::runtime::{Clock, Moment, Timer, refuse_forked};
use crate::{Error, OnUnavailable, telemetry};

/// A call that holds some keys and waits for others must be polled to keep them, like any waiter.
/// It wakes itself this often to reserve them anew.
const RESERVE_EVERY: Duration = Duration::from_millis(400);

/// Time for an answer to a request that was sent just before the deadline. Without it a healthy
/// backend would be reported as unavailable.
const LAST_CHANCE: Duration = Duration::from_millis(250);

pub(crate) struct Admission {
    plan: Plan,
    outer: Option<Arc<Hold>>,
    /// `NEVER` until the first poll.
    start: Moment,
    last_poll: Moment,
    /// How long it may go unpolled after it is woken, before others get what was kept for it.
    poll_within: Duration,
    /// The first keys of the plan, which it has taken.
    held: SmallVec<[HeldKey; 1]>,
    /// When those must next be reserved.
    reserve_at: Moment,
    /// When it gives up on a backend that has not failed, but has not answered either.
    last_chance: Moment,
    /// Its place in the queue for the next key.
    waiting: Option<Waiting>,
    ahead: LookAhead,
    /// It enters through an enclosing hold that has the key, if there is one.
    borrows: bool,
    timer: Timer,
}

struct Waiting {
    slot: Arc<Slot>,
    call: CallId,
    lender: Option<Arc<Hold>>,
    /// It was made by looking ahead, so a refusal is not the call's.
    is_try: bool,
}

impl Admission {
    /// Nothing happens before the first poll, which is where the caller's chain and runtime are.
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            outer: None,
            start: Moment::NEVER,
            last_poll: Moment::NEVER,
            poll_within: POLL_WITHIN,
            held: SmallVec::new(),
            reserve_at: Moment::NEVER,
            last_chance: Moment::NEVER,
            waiting: None,
            ahead: LookAhead::new(),
            borrows: true,
            timer: Timer::default(),
        }
    }

    /// It must come before the first poll.
    pub fn set_form(&mut self, form: Form) {
        self.plan.form = form;
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<HoldGuard, Error>> {
        let clock = self.plan.engines.current().clock;
        let now = clock.now();
        refuse_forked()?;
        if self.start == Moment::NEVER {
            if !self.plan.terms.at_least.is_zero() {
                self.plan.engines.current().check_can_keep("at_least")?;
            }
            let key = || self.plan.keys[0].label(&self.plan.name);
            clock.start().map_err(|cause| Error::Unavailable { key: key(), cause })?;
            telemetry::waiting(&self.plan.name, self.plan.keys.iter());
            self.start = now;
            self.outer = self.plan.form.is_body().then(chain::innermost).flatten();
        }
        // Calls that never have to wait must still let other tasks run.
        ready!(coop::poll_proceed(cx)).made_progress();
        let outcome = match self.refuse_if_too_late(now).map(|()| self.poll_keys(clock, now, cx)) {
            Ok(Poll::Ready(outcome)) => outcome,
            Ok(Poll::Pending) => match self.refuse_if_too_late(now) {
                Ok(()) => {
                    self.last_poll = now;
                    return Poll::Pending;
                }
                Err(error) => Err(error),
            },
            Err(error) => Err(error),
        };
        Poll::Ready(outcome.or_else(|error| {
            self.withdraw();
            let now = clock.now();
            if self.plan.on_unavailable == OnUnavailable::Run
                && matches!(error, Error::Unavailable { .. })
            {
                telemetry::unguarded(&self.plan.name, &error);
                return self.begin(clock, now).map_err(|_| error);
            }
            telemetry::refused(&self.plan.name, &error, now.since(self.start));
            Err(error)
        }))
    }

    /// Takes the keys in order, and begins the hold once it has them all.
    fn poll_keys(
        &mut self,
        clock: Clock,
        mut now: Moment,
        cx: &mut Context<'_>,
    ) -> Poll<Result<HoldGuard, Error>> {
        loop {
            if now >= self.reserve_at {
                self.reserve(now);
            }
            if self.held.len() == self.plan.keys.len() {
                match self.begin(clock, now) {
                    // A lease ended before the body could start, and there is time to start over.
                    Err(Error::Unavailable { .. }) if now < self.gives_up_at() => {
                        self.note_gap(now)
                    }
                    outcome => return Poll::Ready(outcome),
                }
            } else {
                match self.poll_next_key(now, cx)? {
                    None | Some(PollOutcome::Granted(_)) => continue,
                    Some(PollOutcome::PassedOver) => self.note_gap(now),
                    Some(PollOutcome::GaveUp(obstacle)) => self.handle_obstacle(obstacle, now)?,
                    Some(PollOutcome::Pending { will_be_probed, .. }) => {
                        let deadline = self.next_deadline(now);
                        // Most calls are admitted long before they would need a timer.
                        if will_be_probed && deadline > now + PROBE_EVERY {
                            return Poll::Pending;
                        }
                        ready!(self.timer.poll_until(clock, deadline, cx));
                    }
                }
            }
            now = clock.now();
        }
    }

    /// Polls the queue for the first key that it lacks, which it joins if need be.
    /// Afterwards it is `waiting` only if that is pending. `None` means that a try was refused.
    fn poll_next_key(
        &mut self,
        now: Moment,
        cx: &Context<'_>,
    ) -> Result<Option<PollOutcome>, Error> {
        let gives_up_at = self.gives_up_at();
        // That gets later when the backend first answers, which cancels a last chance that has begun.
        let last_chance = if now >= gives_up_at {
            self.last_chance.min(now + LAST_CHANCE)
        } else {
            Moment::NEVER
        };
        self.last_chance = last_chance;
        let gives_up_if_down =
            now >= self.start + self.plan.timeout || self.plan.on_unavailable == OnUnavailable::Run;
        let gives_up = |fault: Option<&Fault>| match fault.map(|fault| fault.kind) {
            Some(FaultKind::Rejected { .. } | FaultKind::Overloaded) => true,
            Some(FaultKind::Down) if gives_up_if_down => true,
            Some(_) => now >= gives_up_at,
            None => now >= last_chance,
        };
        let reserve_until = self.reserve_until(now);
        let joined = self.waiting.take().or_else(|| self.ahead.tries.pop_front());
        let to_try = if joined.is_none() { self.keys_to_try() } else { 0..0 };
        let needs_answer = !to_try.is_empty() || !self.ahead.tries.is_empty();
        let cx =
            PollContext { waker: cx.waker(), reserve_until, needs_answer, gives_up: &gives_up };

        let (waiting, outcome) = match joined {
            Some(waiting) => (waiting, None),
            None => {
                self.refuse_if_impossible(now)?;
                self.give_way(now);
                self.join(self.next_key(), Some(&cx), now)
            }
        };
        let outcome = outcome.unwrap_or_else(|| waiting.slot.poll(waiting.call, &cx, now));
        self.look_ahead(&outcome, to_try, now);
        match outcome {
            PollOutcome::Granted(lease) => {
                self.held.push(HeldKey { slot: waiting.slot, lease, lender: waiting.lender });
                self.reserve_at = self.reserve_at.min(now + RESERVE_EVERY);
                if let Some(held) = self.held.last().filter(|held| held.is_lent_and_done()) {
                    return Err(Error::AlreadyDone { key: held.slot.resource.key.to_string() });
                }
            }
            PollOutcome::Pending { .. } => self.waiting = Some(waiting),
            PollOutcome::GaveUp(Obstacle::Taken(_) | Obstacle::TakenHere(..)) if waiting.is_try => {
                return Ok(None);
            }
            PollOutcome::PassedOver | PollOutcome::GaveUp(_) => {}
        }
        Ok(Some(outcome))
    }

    fn next_key(&self) -> &Key {
        &self.plan.keys[self.held.len()]
    }

    /// From here on it takes a refusal for an answer.
    fn timeout_at(&self) -> Moment {
        self.ahead.waits_until.max(self.start + self.plan.timeout)
    }

    /// From here on it takes a failure of the backend for an answer.
    fn gives_up_at(&self) -> Moment {
        self.plan.engines.current().gives_up(self.start, self.plan.timeout)
    }

    fn next_deadline(&self, now: Moment) -> Moment {
        let deadlines = [
            self.start + self.plan.timeout,
            self.ahead.waits_until,
            self.gives_up_at(),
            self.last_chance,
            self.reserve_at,
        ];
        deadlines.into_iter().filter(|&deadline| deadline > now).fold(Moment::NEVER, Moment::min)
    }

    fn reserve_until(&self, now: Moment) -> Moment {
        now + PROBE_EVERY + self.poll_within
    }

    /// The call has lost what was kept for it. If that is because its thread polls it seldom, it
    /// would do so each time, so from now on it is allowed as long a gap as this one was.
    fn note_gap(&mut self, now: Moment) {
        let needed = (now.since(self.last_poll) + POLL_WITHIN).min(BACKEND_TIMEOUT);
        self.poll_within = self.poll_within.max(needed);
    }

    /// Joins the queue for `key`: the process's, or that of the calls nested under its holder.
    /// Without `cx` it is looking ahead.
    fn join(
        &self,
        key: &Key,
        cx: Option<&PollContext<'_>>,
        now: Moment,
    ) -> (Waiting, Option<PollOutcome>) {
        let is_try = cx.is_none();
        let mut request = WaitRequest {
            terms: self.plan.terms,
            name: self.plan.stored_name(),
            timeout_at: if is_try { now } else { self.timeout_at() },
            poll_within: self.poll_within,
        };
        let resource = self.plan.resource(key);
        let Some(lender) = self.lender(&resource, now) else {
            let (slot, call, outcome) =
                Slot::join(&self.plan.engines.current(), &resource, request, cx, now);
            return (Waiting { slot, call, lender: None, is_try }, outcome);
        };

        request.terms.at_least = Duration::ZERO;
        if let Rule::Permit { .. } = request.terms.rule {
            request.terms.rule = Rule::Plain;
        }
        let resource = Resource { scope: lender.id().to_string().into(), ..resource };
        let (slot, call, outcome) =
            Slot::join(Engine::nested(lender.clock), &resource, request, cx, now);
        (Waiting { slot, call, lender: Some(lender.clone()), is_try }, outcome)
    }

    /// The innermost hold of the call chain that has `resource`.
    fn lender(&self, resource: &Resource, now: Moment) -> Option<&Arc<Hold>> {
        let outer = self.outer.as_ref().filter(|_| self.borrows)?;
        outer.and_outer().find(|hold| hold.lends(self.plan.client, resource, now))
    }

    /// Keeps the keys that it has for a while longer, or starts over if any was lost.
    fn reserve(&mut self, now: Moment) {
        self.reserve_at = now + RESERVE_EVERY;
        let until = self.reserve_until(now);
        if !self.held.iter().all(|held| held.slot.reserve(held.lease, until, None, now).is_ok()) {
            self.note_gap(now);
            self.withdraw();
        }
    }

    fn begin(&mut self, clock: Clock, now: Moment) -> Result<HoldGuard, Error> {
        let hold =
            Hold::new(&self.plan, clock, std::mem::take(&mut self.held), self.outer.clone(), now);
        let begun = hold.begin(now).map_err(|(index, loss)| {
            let key = hold.label(index);
            match loss {
                Loss::Outlived => Error::Lost { key, cause: loss.to_string(), started: false },
                _ => Error::Unavailable {
                    key,
                    cause: format!("the lease ended before the body began: {loss}"),
                },
            }
        });
        if let Err(error) = begun.and_then(|()| self.refuse_if_too_late(now)) {
            hold.abandon(ExitReason::Unused);
            return Err(error);
        }
        telemetry::admitted(&self.plan.name, self.plan.keys.iter(), now.since(self.start));
        Ok(HoldGuard::new(hold, self.plan.pauses))
    }

    /// Leaves the queue and gives back every key taken so far.
    fn withdraw(&mut self) {
        self.ahead.stop();
        if let Some(waiting) = self.waiting.take() {
            waiting.slot.withdraw(waiting.call);
        }
        for held in self.held.drain(..) {
            held.slot.abandon(held.lease, ExitReason::Unused);
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.withdraw();
    }
}
