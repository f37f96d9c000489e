//! What calls do: join the line, take a seat, and give it up.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;

use super::{Entry, Waiting};
use crate::Holder;
use crate::backend::{Fault, Ticket};
use crate::hold::queue::Occupant;
use crate::hold::queue::lease::{Held, Lease, Loss, Stage, Validity};
use crate::hold::queue::line::Wish;
use crate::hold::queue::roll::CallId;
use crate::hold::queue::step::Step;
use crate::runtime::Moment;

/// How long a lease may pass from call to call in this process before others get their turn.
const TURN: Duration = Duration::from_millis(2);

/// A call's use of a lease.
#[derive(Clone, Copy)]
pub(in crate::hold) struct Seat {
    pub(super) lease: usize,
    pub(super) call: CallId,
}

/// What a waiter brings when it is polled.
pub(in crate::hold) struct Visit<'a> {
    pub waker: &'a Waker,
    /// A seat is the call's until then.
    pub reserve_until: Moment,
    /// Whether the call has had enough of a backend that fails or is silent.
    pub gives_up: &'a dyn Fn(Option<&Fault>) -> bool,
}

/// What a waiter finds when it is polled.
pub(in crate::hold) enum Turn {
    Seated(Seat),
    /// If it is `new`, it is woken soon in any case.
    Waiting {
        new: bool,
    },
    /// It was not polled for a while, and has to join the line again.
    Absent,
    /// It has given up, and left the line.
    Stopped(Obstacle),
}

pub(in crate::hold) enum Obstacle {
    Taken(Option<Box<Holder>>),
    Fault(Fault),
}

/// How a call gives up its seat.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::hold) enum Parting {
    /// The body never started.
    Unused,
    /// The body ran to its end.
    Returned,
    /// The hold ended in any other way, so its lease is not passed on inside the process.
    Stopped,
}

impl Entry {
    pub fn join(&mut self, wish: Wish, now: Moment) -> CallId {
        self.last_call = self.last_call.next();
        let waiting = self.waiting.get_or_insert_with(|| Box::new(Waiting::new(now)));
        waiting.line.join(self.last_call, wish);
        self.last_call
    }

    pub fn poll(&mut self, call: CallId, visit: &Visit<'_>, step: &mut Step) -> Turn {
        let now = step.now;
        let Some(waiting) = self.waiting.as_deref_mut() else {
            return Turn::Absent;
        };
        let Some(waiter) = waiting.line.answer(call) else {
            return Turn::Absent;
        };
        if let Some(lease) = waiter.offer {
            waiting.line.remove(call);
            let seat = Seat { lease, call };
            if self.reserve(seat, visit.reserve_until, None, now).is_ok() {
                return Turn::Seated(seat);
            }
            self.vacate(seat, Parting::Unused, false, step);
            return Turn::Absent;
        }

        let overdue = now >= waiter.wish.timeout_at;
        let obstacle = if self.is_taken_for(call) {
            overdue.then(|| Obstacle::Taken(self.holder(now)))
        } else {
            let fault = self.waiting.as_ref().and_then(|waiting| waiting.fault.as_ref());
            (visit.gives_up)(fault)
                .then(|| Obstacle::Fault(fault.cloned().unwrap_or_else(Fault::silence)))
        };
        let Some(waiting) = &mut self.waiting else {
            return Turn::Absent;
        };
        if let Some(obstacle) = obstacle {
            waiting.line.remove(call);
            return Turn::Stopped(obstacle);
        }
        waiting.line.keep_waiting(call, visit.waker, now);
        Turn::Waiting { new: waiting.line.will_call(call) }
    }

    /// Takes a dropped call out of the line.
    pub fn withdraw(&mut self, call: CallId, step: &mut Step) {
        if let Some(lease) =
            self.waiting.as_mut().and_then(|waiting| waiting.line.remove(call)?.offer)
        {
            self.vacate(Seat { lease, call }, Parting::Unused, false, step);
        }
    }

    /// Keeps the seat for its call until `until`, and tells how long its lease is good for.
    /// An `occupant` means that the body starts, which takes a fresh confirmation.
    pub fn reserve(
        &mut self,
        seat: Seat,
        until: Moment,
        occupant: Option<Arc<dyn Occupant>>,
        now: Moment,
    ) -> Result<Validity, Loss> {
        let held = self.held_by(seat).ok_or(Loss::Lapsed)?;
        held.user.until = until;
        held.user.occupant = occupant;
        let (starts, validity) = (held.user.occupant.is_some(), held.validity(now)?);
        self.due = self.due.min(until);
        if starts && now >= validity.confirmed_until { Err(Loss::Lapsed) } else { Ok(validity) }
    }

    pub fn validity(&mut self, seat: Seat, now: Moment) -> Result<Validity, Loss> {
        self.held_by(seat).ok_or(Loss::Lapsed)?.validity(now)
    }

    pub fn ticket(&mut self, seat: Seat) -> Option<Arc<Ticket>> {
        self.held_by(seat)?;
        Some(self.leases[seat.lease].ticket.clone())
    }

    /// Keeps the key from every other call until `until`, however the seat is given up.
    pub fn cool_down(&mut self, seat: Seat, until: Moment) {
        if let Some(Held { user, .. }) = self.held_by(seat) {
            user.cooldown_until = user.cooldown_until.max(until);
        }
    }

    /// Hands the lease to the next call, or releases it. A caller that `waits` can hear how that went.
    pub fn vacate(
        &mut self,
        seat: Seat,
        parting: Parting,
        waits: bool,
        step: &mut Step,
    ) -> Option<oneshot::Receiver<bool>> {
        let held = self.held_by(seat)?;
        let (since, valid) = (held.since, held.validity(step.now));
        let cooldown_until = held.user.cooldown_until;
        let cools = cooldown_until > step.now;
        let terms = self.leases[seat.lease].ticket.terms;

        if parting != Parting::Stopped
            && !cools
            && let Ok(Validity { valid_until, .. }) = valid
            && terms.at_least.is_zero()
            && step.now < since + TURN
            && let Some(user) = self.next_user(seat.lease)
            // The backend learns a successor's name from a renewal, and an endless lease has none.
            && (user.successor.is_none() || valid_until < Moment::NEVER)
        {
            self.offer(user.call, seat.lease, step);
            self.held_by(seat)?.user = user;
            return None;
        }

        if !cools {
            self.make_room();
        }
        let keep_until = match parting {
            Parting::Unused => Moment::LONG_AGO,
            _ => cooldown_until.max(since + terms.at_least),
        };
        // No caller waits for a release that is put off until the end of the cooldown.
        let waits = waits && (self.can_keep || !cools);
        let (watcher, outcome) = waits.then(oneshot::channel).unzip();
        self.release(seat.lease, keep_until, watcher, step);
        outcome
    }

    /// Sends an unanswered release again, because its caller and perhaps its runtime are going.
    pub fn hurry(&mut self, seat: Seat, step: &mut Step) {
        if let Some(Lease { stage: Stage::Leaving(leaving), send_at, .. }) =
            self.leases.get_mut(seat.lease)
        {
            self.strays += u32::from(!std::mem::replace(&mut leaving.stray, true));
            *send_at = step.now;
            self.drive(seat.lease, step);
        }
    }

    pub fn releases(&mut self) -> Vec<oneshot::Receiver<bool>> {
        let watch = |(_, lease): (_, &mut Lease)| {
            let Stage::Leaving(leaving) = &mut lease.stage else {
                return None;
            };
            let (sender, receiver) = oneshot::channel();
            leaving.watchers.push(sender);
            Some(receiver)
        };
        self.leases.iter_mut().filter_map(watch).collect()
    }

    fn holder(&self, now: Moment) -> Option<Box<Holder>> {
        let here = self.leases.iter().find_map(|(_, lease)| {
            let Stage::Held(held) = &lease.stage else {
                return None;
            };
            let name = held.user.successor.as_deref().unwrap_or(&lease.ticket.name);
            Some(Holder::here(name, SystemTime::now().checked_sub(now.since(held.since))?).into())
        });
        here.or_else(|| self.waiting.as_ref()?.holder.clone())
    }

    fn held_by(&mut self, seat: Seat) -> Option<&mut Held> {
        match &mut self.leases.get_mut(seat.lease)?.stage {
            Stage::Held(held) if held.user.call == seat.call => Some(held),
            _ => None,
        }
    }
}
