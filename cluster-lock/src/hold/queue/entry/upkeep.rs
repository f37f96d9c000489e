//! What follows from every change, and from the passing of time.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Entry, ExitReason, LeaseRef, Waiting};
use crate::backend::{Fault, Ticket};
use crate::hold::queue::WaitRequest;
use crate::hold::queue::lease::{AwaitedBy, Credit, Held, Lease, Stage, Timer, Wanted};
use crate::hold::queue::limiter::Class;
use crate::hold::queue::step::Step;
use crate::runtime::Moment;

impl Entry {
    /// Ends every change.
    pub fn follow_up(&mut self, new_ticket: impl Fn(&WaitRequest) -> Ticket, step: &mut Step) {
        if step.now >= self.due {
            self.handle_timeouts(step);
        }
        if self.waiting.is_some() {
            self.match_tickets(new_ticket, step);
        }
    }

    /// Takes a credit that the lease at `index` was queued for. It goes back if that lease no
    /// longer needs it.
    pub fn resume(&mut self, index: usize, class: Class, step: &mut Step) {
        match self.leases.get_mut(index) {
            Some(lease) if lease.credit == Credit::Awaited(class) => {
                lease.resume(index, class, step);
                self.drive(index, step);
            }
            _ => step.return_credit(class),
        }
    }

    /// Does what is due for each lease, and passes over waiters that are no longer polled.
    fn handle_timeouts(&mut self, step: &mut Step) {
        let now = step.now;
        self.due = Moment::NEVER;
        let indexes: SmallVec<[usize; 4]> = self.leases.iter().map(|(index, _)| index).collect();
        for index in indexes {
            let Lease { stage, timers, .. } = &mut self.leases[index];
            match stage {
                Stage::Held(held) if held.must_be_evicted(now) => self.evict(index, step),
                Stage::Wanted(wanted) if timers.has_expired(Timer::Resend, now) => {
                    wanted.refused = false;
                    if let Some(waiting) = &mut self.waiting {
                        waiting.fault.get_or_insert_with(Fault::silence);
                        waiting.queue.wake_overdue(step);
                    }
                }
                Stage::Releasing(_) if timers.has_expired(Timer::GiveUp, now) => {
                    self.give_up_release(index, Fault::silence(), step);
                }
                Stage::Releasing(_) if timers.has_expired(Timer::Cooldown, now) => {
                    timers.stop(Timer::Cooldown);
                    self.make_room();
                }
                _ => {}
            }
            self.drive(index, step);
        }
        while let Some((call, silent)) =
            self.waiting.as_mut().and_then(|waiting| waiting.queue.pop_silent(step))
        {
            if let Some(index) = silent.offer {
                self.leave(LeaseRef { index, call }, ExitReason::Unused, AwaitedBy::Nobody, step);
            }
        }
    }

    /// Takes a held lease from its user.
    pub(super) fn evict(&mut self, index: usize, step: &mut Step) {
        if let Stage::Held(Held { user, .. }) = &mut self.leases[index].stage {
            let started = user.occupant.is_some();
            let reason = if started { ExitReason::Stopped } else { ExitReason::Unused };
            user.cut_short(step.now);
            step.wake(user.waker());
            let lease = LeaseRef { index, call: user.call };
            self.leave(lease, reason, AwaitedBy::Nobody, step);
        }
    }

    /// Discards the tickets that no waiter can use, and makes those that are missing.
    fn match_tickets(&mut self, new_ticket: impl Fn(&WaitRequest) -> Ticket, step: &mut Step) {
        let Some(waiting) = &self.waiting else { return };

        let first = waiting.queue.next_unserved();
        let terms = first.map(|(_, request)| request.terms);
        let room = terms.map_or(0, |terms| self.room_for(terms.rule));
        let asked = waiting.wanted.first().map(|&index| self.leases[index].ticket.terms);
        // A call past its timeout that has had its refusal is about to leave.
        let leaving =
            first.is_some_and(|(call, it)| step.now >= it.timeout_at && self.was_refused(call));

        let outdated = asked.is_some() && (room == 0 || asked != terms);
        if outdated {
            for index in waiting.wanted.clone() {
                self.discard(index, step);
            }
        }
        if room > 0 && !leaving {
            self.make_tickets(new_ticket, room, step);
        }

        let Some(waiting) = &mut self.waiting else {
            return;
        };
        let is_full = room == 0 && terms.is_some();
        if is_full {
            waiting.refused_through = self.last_call;
            waiting.fault = None;
        }
        // The reply to a discarded ticket wakes nobody.
        if is_full || outdated {
            waiting.queue.wake_overdue(step);
        }
        if waiting.queue.is_empty() {
            self.waiting = None;
        }
        self.due = self.due.min(self.probe_due());
    }

    /// Makes a ticket for each of the first waiters that could enter together.
    fn make_tickets(
        &mut self,
        new_ticket: impl Fn(&WaitRequest) -> Ticket,
        room: u32,
        step: &mut Step,
    ) {
        let Some(Waiting { queue, wanted, width, asked_through, .. }) = self.waiting.as_deref_mut()
        else {
            return;
        };
        let width = room.min(u32::from(*width)) as usize;
        let Some((_, first)) = queue.next_unserved().filter(|_| wanted.len() < width) else {
            return;
        };
        if wanted.is_empty() {
            *asked_through = self.last_call;
        }

        let is_contender = |&index: &usize| {
            matches!(self.leases[index].stage, Stage::Wanted(Wanted { queue: true, .. }))
        };
        let mut contends = step.now < first.timeout_at && !wanted.iter().any(is_contender);
        let alike = queue.unserved().take(width).take_while(|(_, it)| it.terms == first.terms);
        for (_, request) in alike.skip(wanted.len()) {
            let races_release = self.detached > 0 && step.now >= request.timeout_at;
            let stage = Wanted::new(std::mem::take(&mut contends), races_release, self.background);
            let index = self.leases.insert(Lease::wanted(Arc::new(new_ticket(request)), stage));
            wanted.push(index);
            self.due = self.due.min(self.leases[index].drive(index, step));
        }
    }
}
