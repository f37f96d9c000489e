//! What follows from every change, and from the passing of time.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Entry, Parting, Seat, Waiting};
use crate::backend::{Fault, Resource, Ticket, Token};
use crate::hold::queue::lease::{Held, Lease, Stage, Wanted};
use crate::hold::queue::step::Step;
use crate::runtime::Moment;

impl Entry {
    /// Ends every change.
    pub fn follow_up(&mut self, resource: &Resource, step: &mut Step) {
        if step.now >= self.due {
            self.catch_up(step);
        }
        if self.waiting.is_some() {
            self.settle(resource, step);
        }
    }

    /// Does what is due for each lease, and passes over waiters that are absent.
    fn catch_up(&mut self, step: &mut Step) {
        self.due = Moment::NEVER;
        let indexes: SmallVec<[usize; 4]> = self.leases.iter().map(|(index, _)| index).collect();
        for index in indexes {
            let lease = &mut self.leases[index];
            let (unanswered, given_up) =
                (lease.is_unanswered(step.now), lease.has_given_up(step.now));
            match &mut lease.stage {
                Stage::Held(held) if step.now >= held.evict_at() => self.evict(index, step),
                Stage::Wanted(wanted) if unanswered => {
                    wanted.refused = false;
                    if let Some(waiting) = &mut self.waiting {
                        waiting.fault.get_or_insert_with(Fault::silence);
                    }
                }
                Stage::Leaving(_) if given_up => self.abandon(index, &Fault::silence(), step),
                Stage::Leaving(leaving)
                    if leaving.cooldown_until.is_some_and(|it| step.now >= it) =>
                {
                    leaving.cooldown_until = None;
                    self.make_room();
                }
                _ => {}
            }
            self.drive(index, step);
        }
        while let Some((call, absent)) =
            self.waiting.as_mut().and_then(|waiting| waiting.line.pop_absent(step))
        {
            if let Some(lease) = absent.offer {
                self.vacate(Seat { lease, call }, Parting::Unused, false, step);
            }
        }
    }

    /// Takes a held lease from its user.
    pub(super) fn evict(&mut self, index: usize, step: &mut Step) {
        if let Stage::Held(Held { user, .. }) = &mut self.leases[index].stage {
            let parting = if user.occupant.is_some() { Parting::Stopped } else { Parting::Unused };
            user.cut_short(step.now);
            step.wake(user.waker());
            let seat = Seat { lease: index, call: user.call };
            self.vacate(seat, parting, false, step);
        }
    }

    /// Brings the tickets that are asked for in line with the calls that wait.
    fn settle(&mut self, resource: &Resource, step: &mut Step) {
        let Some(waiting) = &self.waiting else { return };

        let first = waiting.line.next_unserved();
        let terms = first.map(|(_, wish)| wish.terms);
        let room = terms.map_or(0, |terms| self.room_for(terms.rule));
        let asked = waiting.wanted.first().map(|&index| self.leases[index].ticket.terms);
        // A call past its timeout that has had its refusal is about to leave.
        let leaving =
            first.is_some_and(|(call, wish)| step.now >= wish.timeout_at && self.was_refused(call));

        let outdated = asked.is_some() && (room == 0 || asked != terms);
        if outdated {
            for index in waiting.wanted.clone() {
                self.discard(index, step);
            }
        }
        if room > 0 && !leaving {
            self.ask(resource, room, step);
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
            waiting.line.call_overdue(step);
        }
        self.due = self.due.min(waiting.line.due());
        if waiting.line.is_empty() {
            self.waiting = None;
        }
    }

    /// Makes a ticket for each of the first waiters that could enter together.
    fn ask(&mut self, resource: &Resource, room: u32, step: &mut Step) {
        let Some(Waiting { line, wanted, width, asked_through, .. }) = self.waiting.as_deref_mut()
        else {
            return;
        };
        let width = room.min(u32::from(*width)) as usize;
        let Some((_, first)) = line.next_unserved().filter(|_| wanted.len() < width) else {
            return;
        };
        if wanted.is_empty() {
            *asked_through = self.last_call;
        }

        let is_contender = |&index: &usize| {
            matches!(self.leases[index].stage, Stage::Wanted(Wanted { queue: true, .. }))
        };
        let mut queue = step.now < first.timeout_at && !wanted.iter().any(is_contender);
        let alike = line.unserved().take(width).take_while(|(_, wish)| wish.terms == first.terms);
        for (_, wish) in alike.skip(wanted.len()) {
            let ticket = Ticket {
                resource: resource.clone(),
                token: Token::new(),
                terms: wish.terms,
                name: wish.name.clone(),
            };
            let races_stray = self.strays > 0 && step.now >= wish.timeout_at;
            let stage = Wanted {
                queue: std::mem::take(&mut queue),
                races_stray,
                refused: false,
                futile_since: Moment::NEVER,
            };
            let index = self.leases.insert(Lease::wanted(Arc::new(ticket), stage));
            wanted.push(index);
            self.due = self.due.min(self.leases[index].drive(index, step));
        }
    }
}
