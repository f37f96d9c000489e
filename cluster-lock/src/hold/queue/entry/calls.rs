//! What calls do: join the queue, take a lease, and give it up.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{Entry, Waiting};
use crate::Holder;
use crate::backend::{Fault, FaultKind, Name, Ticket};
use crate::hold::queue::lease::{AwaitedBy, Held, Stage, Timer, User};
use crate::hold::queue::step::Step;
use crate::hold::queue::{CallId, Loss, Occupant, Validity, WaitRequest};
use crate::runtime::Moment;

/// How long a lease may pass from call to call in this process before others get their turn.
const TURN: Duration = Duration::from_millis(2);

const BACKLOG: &str = "the request was still waiting for its turn, since this process has more \
                       calls under way than the backend is answering";

/// A call's use of a lease. The index may come to mean another lease, which the call tells apart.
#[derive(Clone, Copy)]
pub(in crate::hold) struct LeaseRef {
    pub(super) index: usize,
    pub(super) call: CallId,
}

/// What a waiter brings when it is polled.
pub(in crate::hold) struct PollContext<'a> {
    pub waker: &'a Waker,
    /// A lease that it takes is kept for it until then.
    pub reserve_until: Moment,
    /// It must hear at once if the key is taken, though it has time to wait.
    pub needs_answer: bool,
    /// Whether the call has had enough of a backend that fails or is silent.
    pub gives_up: &'a dyn Fn(Option<&Fault>) -> bool,
}

/// What a waiter finds when it is polled.
pub(in crate::hold) enum PollOutcome {
    Granted(LeaseRef),
    /// If it `will_be_probed`, it is woken within [`PROBE_EVERY`](crate::hold::queue::PROBE_EVERY).
    Pending {
        will_be_probed: bool,
        /// It waits for more than a round trip: the key is taken, or the backend is failing.
        is_blocked: bool,
    },
    /// It was not polled in time, and has to join the queue again.
    PassedOver,
    /// It has left the queue.
    GaveUp(Obstacle),
}

pub(in crate::hold) enum Obstacle {
    /// A call of this process has the key: its name, and for how long it has had it.
    TakenHere(Name, Duration),
    Taken(Option<Box<Holder>>),
    /// The key is marked done.
    Done,
    Fault(Fault),
}

/// Why a call gives up its lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::hold) enum ExitReason {
    /// The body never started.
    Unused,
    /// The body ran to its end.
    Returned,
    /// The hold ended in any other way, so its lease is not passed on inside the process.
    Stopped,
}

impl Entry {
    pub fn join(&mut self, request: WaitRequest, now: Moment) -> CallId {
        self.last_call = self.last_call.next();
        let waiting = self.waiting.get_or_insert_with(|| Box::new(Waiting::new(now)));
        waiting.queue.join(self.last_call, request);
        self.last_call
    }

    pub fn poll(&mut self, call: CallId, cx: &PollContext<'_>, step: &mut Step) -> PollOutcome {
        let now = step.now;
        let Some(waiting) = self.waiting.as_deref_mut() else {
            return self.why_absent(call);
        };
        let Some(waiter) = waiting.queue.mark_polled(call) else {
            return self.why_absent(call);
        };
        if let Some(index) = waiter.offer {
            waiting.queue.remove(call);
            let lease = LeaseRef { index, call };
            if self.reserve(lease, cx.reserve_until, None, now).is_ok() {
                return PollOutcome::Granted(lease);
            }
            self.leave(lease, ExitReason::Unused, AwaitedBy::Nobody, step);
            return PollOutcome::PassedOver;
        }

        let overdue = now >= waiter.request.timeout_at;
        let needs_answer = overdue || cx.needs_answer;
        if needs_answer {
            self.settle_doubts(true, step);
        }
        let (is_taken, dormant) = (self.is_taken_for(call), self.is_dormant());
        let obstacle = if is_taken { overdue.then(|| self.taken(now)) } else { self.failure(cx) };
        let Some(Waiting { queue, fault, .. }) = self.waiting.as_deref_mut() else {
            return PollOutcome::PassedOver;
        };
        if let Some(obstacle) = obstacle {
            queue.remove(call);
            return PollOutcome::GaveUp(obstacle);
        }
        queue.keep_waiting(call, cx.waker, needs_answer);
        PollOutcome::Pending {
            will_be_probed: !dormant && queue.promise_probe(call),
            is_blocked: is_taken || fault.is_some(),
        }
    }

    /// The failure or silence of the backend, if the waiter has had enough of it.
    fn failure(&self, cx: &PollContext<'_>) -> Option<Obstacle> {
        let fault = self.waiting.as_ref()?.fault.as_ref();
        (cx.gives_up)(fault).then(|| {
            Obstacle::Fault(match fault {
                Some(fault) => fault.clone(),
                None if self.is_dormant() => Fault::new(FaultKind::NotYet, BACKLOG),
                None => Fault::silence(),
            })
        })
    }

    fn taken(&self, now: Moment) -> Obstacle {
        let here = self.leases.iter().find_map(|(_, lease)| {
            let Stage::Held(held) = &lease.stage else {
                return None;
            };
            let name = held.user.successor.as_deref().unwrap_or(&lease.ticket.name);
            Some(Obstacle::TakenHere(name.clone(), now.since(held.since)))
        });
        let elsewhere = || self.waiting.as_ref().and_then(|waiting| waiting.holder.clone());
        here.unwrap_or_else(|| Obstacle::Taken(elsewhere()))
    }

    /// Takes a dropped call out of the queue.
    pub fn withdraw(&mut self, call: CallId, step: &mut Step) {
        if let Some(index) =
            self.waiting.as_mut().and_then(|waiting| waiting.queue.remove(call)?.offer)
        {
            self.leave(LeaseRef { index, call }, ExitReason::Unused, AwaitedBy::Nobody, step);
        }
    }

    /// Keeps the lease for its call until `until`, and tells how long it is good for.
    /// An `occupant` means that the body starts, which takes a fresh confirmation.
    pub fn reserve(
        &mut self,
        lease: LeaseRef,
        until: Moment,
        occupant: Option<Arc<dyn Occupant>>,
        now: Moment,
    ) -> Result<Validity, Loss> {
        let held = self.held_by(lease).ok_or(Loss::Lapsed)?;
        let validity = held.validity(now)?;
        if occupant.is_some() && now >= validity.confirmed_until {
            return Err(Loss::Lapsed);
        }
        held.user.until = until;
        held.user.occupant = occupant;
        self.due = self.due.min(until);
        Ok(validity)
    }

    pub fn validity(&mut self, lease: LeaseRef, now: Moment) -> Result<Validity, Loss> {
        self.held_by(lease).ok_or(Loss::Lapsed)?.validity(now)
    }

    pub fn ticket(&mut self, lease: LeaseRef) -> Option<Arc<Ticket>> {
        self.held_by(lease)?;
        Some(self.leases[lease.index].ticket.clone())
    }

    /// Keeps the key from every other call until `until`, however the lease is given up.
    pub fn cool_down(&mut self, lease: LeaseRef, until: Moment) {
        if let Some(Held { user, .. }) = self.held_by(lease) {
            user.cooldown_until = user.cooldown_until.max(until);
        }
    }

    /// Hands the lease to the next call, or releases it. Tells whether the caller has a release to
    /// wait for.
    pub fn leave(
        &mut self,
        lease: LeaseRef,
        reason: ExitReason,
        by: AwaitedBy,
        step: &mut Step,
    ) -> bool {
        let Some(held) = self.held_by(lease) else { return false };
        let (since, valid) = (held.since, held.validity(step.now));
        let User { cooldown_until, done_until, .. } = held.user;
        let cools = cooldown_until > step.now;
        let terms = self.leases[lease.index].ticket.terms;

        if done_until > step.now {
            self.turn_away(self.last_call, step);
        } else if reason != ExitReason::Stopped
            && !cools
            && let Ok(Validity { valid_until, .. }) = valid
            && terms.at_least.is_zero()
            && step.now < since + TURN
            && let Some(user) = self.next_user(lease.index)
            // The backend learns a successor's name from a renewal, and an endless lease has none.
            && (user.successor.is_none() || valid_until < Moment::NEVER)
        {
            self.offer(user.call, lease.index, step);
            if let Some(held) = self.held_by(lease) {
                held.user = user;
            }
            return false;
        }

        if !cools {
            self.make_room();
        }
        let keep_until = match reason {
            ExitReason::Unused => Moment::LONG_AGO,
            _ => cooldown_until.max(since + terms.at_least).max(done_until),
        };
        let by = match by {
            // No caller waits for a release that is put off until the end of the cooldown.
            _ if cools && !self.can_keep => AwaitedBy::Nobody,
            // A crash would lose the mark, and repeat work that the caller has reported as done.
            AwaitedBy::NextCall if done_until > step.now => AwaitedBy::Caller,
            by => by,
        };
        self.release(lease.index, keep_until, by, step)
    }

    /// Sends an unanswered release again, because its caller and perhaps its runtime are going.
    pub fn detach_release(&mut self, LeaseRef { index, call }: LeaseRef, step: &mut Step) {
        if let Some(lease) = self.leases.get_mut(index)
            && let Stage::Releasing(releasing) = &mut lease.stage
            && releasing.caller.as_ref().is_some_and(|(caller, _)| *caller == call)
        {
            self.detached += u32::from(!std::mem::replace(&mut releasing.detached, true));
            lease.schedule(Timer::Send, step.now);
            self.drive(index, step);
        }
    }

    pub(super) fn held_by(&mut self, lease: LeaseRef) -> Option<&mut Held> {
        match &mut self.leases.get_mut(lease.index)?.stage {
            Stage::Held(held) if held.user.call == lease.call => Some(held),
            _ => None,
        }
    }
}
