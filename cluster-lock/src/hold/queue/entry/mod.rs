//! Matches the calls that wait for one key with leases from the backend.
//!
//! Leases are asked for on behalf of the line, not of a call, and go to whoever is first when they
//! arrive. So the process keeps its place at the backend while calls come and go. Only one ticket
//! ever queues there, however many calls wait.

mod calls;
mod closing;
mod replies;
#[cfg(test)]
mod tests;
mod upkeep;

use std::time::Duration;

use slab::Slab;
use smallvec::SmallVec;
use tokio::sync::oneshot;

pub(in crate::hold) use calls::{Obstacle, Parting, Seat, Turn, Visit};
pub(in crate::hold) use closing::EXIT_WAIT;

use super::lease::{Lease, Stage, Wanted};
use super::line::Line;
use super::roll::CallId;
use super::step::Step;
use super::user::User;
use crate::backend::{Fault, Rule, same_text};
use crate::runtime::Moment;
use crate::{Holder, telemetry};

/// The most tickets that ask at once for one key.
const MAX_WIDTH: u16 = 256;

pub(super) struct Entry {
    /// The backend's confirmation window.
    window: Duration,
    /// The backend can keep a key taken after its release.
    can_keep: bool,
    leases: Slab<Lease>,
    /// Present while any call waits.
    waiting: Option<Box<Waiting>>,
    last_call: CallId,
    /// How many leases are held or in their cooldown, and whether that is one plain lease.
    held: u32,
    held_plain: bool,
    /// How many releases are under way that no caller waits for.
    strays: u32,
    /// Nothing needs attention before this.
    pub due: Moment,
}

struct Waiting {
    line: Line,
    /// The leases that are being asked for. They all have the same terms.
    wanted: SmallVec<[usize; 2]>,
    /// How many may be asked for at once. It grows with each grant and closes at a refusal.
    width: u16,
    /// The key was found taken after every call up to this one had arrived.
    refused_through: CallId,
    /// The last call to have arrived when the oldest ticket in `wanted` was made.
    asked_through: CallId,
    holder: Option<Box<Holder>>,
    fault: Option<Fault>,
}

impl Waiting {
    fn new(now: Moment) -> Self {
        Self {
            line: Line::new(now),
            wanted: SmallVec::new(),
            width: MAX_WIDTH,
            refused_through: CallId::default(),
            asked_through: CallId::default(),
            holder: None,
            fault: None,
        }
    }
}

impl Entry {
    pub fn new(window: Duration, can_keep: bool) -> Self {
        Self {
            window,
            can_keep,
            leases: Slab::with_capacity(1),
            waiting: None,
            last_call: CallId::default(),
            held: 0,
            held_plain: false,
            strays: 0,
            due: Moment::NEVER,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_none() && self.leases.is_empty()
    }

    /// How many more calls with this rule could enter, if no other process held the key.
    fn room_for(&self, rule: Rule) -> u32 {
        match rule {
            Rule::Plain => u32::from(self.held == 0),
            Rule::Shared if self.held_plain => 0,
            Rule::Shared => u32::MAX,
            Rule::Permit { max } => max.saturating_sub(self.held),
        }
    }

    /// Whether the key has been found taken since the call arrived.
    fn was_refused(&self, call: CallId) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| {
            waiting.fault.is_none()
                && (call <= waiting.refused_through
                    || self.wanted().any(|wanted| wanted.queue && wanted.refused))
        })
    }

    /// Whether that is final. A refusal may have overtaken a grant that is for this call.
    fn is_taken_for(&self, call: CallId) -> bool {
        let may_be_served = |waiting: &Waiting| {
            let open = self.wanted().filter(|wanted| !wanted.refused).count();
            waiting.line.unserved().take(open).any(|(next, _)| next == call)
        };
        self.was_refused(call) && !self.waiting.as_deref().is_some_and(may_be_served)
    }

    fn wanted(&self) -> impl Iterator<Item = &Wanted> {
        let indexes = self.waiting.iter().flat_map(|waiting| &waiting.wanted);
        indexes.filter_map(|&index| match &self.leases[index].stage {
            Stage::Wanted(wanted) => Some(wanted),
            _ => None,
        })
    }

    /// The first waiter without an offer, if it can use this lease.
    fn next_user(&self, index: usize) -> Option<User> {
        let ticket = &self.leases[index].ticket;
        let (call, wish) = self.waiting.as_ref()?.line.next_unserved()?;
        (wish.terms == ticket.terms).then(|| User {
            call,
            successor: (!same_text(&wish.name, &ticket.name)).then(|| wish.name.clone().into()),
            until: Moment::NEVER,
            occupant: None,
            awaits_confirmation: false,
            cooldown_until: Moment::LONG_AGO,
        })
    }

    fn offer(&mut self, call: CallId, index: usize, step: &mut Step) {
        if let Some(waiting) = &mut self.waiting {
            waiting.line.offer(call, index, step);
        }
    }

    /// Stops asking with this ticket.
    fn discard(&mut self, index: usize, step: &mut Step) {
        if let Some(waiting) = &mut self.waiting {
            waiting.wanted.retain(|wanted| *wanted != index);
        }
        if self.leases[index].needs_release() {
            self.release(index, Moment::LONG_AGO, None, step);
        } else {
            self.leases.remove(index);
        }
    }

    fn release(
        &mut self,
        index: usize,
        keep_until: Moment,
        caller: Option<oneshot::Sender<bool>>,
        step: &mut Step,
    ) {
        self.strays += u32::from(caller.is_none());
        let not_before = if self.can_keep { Moment::LONG_AGO } else { keep_until };
        self.leases[index].leave(keep_until, not_before, caller, step.now);
        self.drive(index, step);
    }

    fn abandon(&mut self, index: usize, fault: &Fault, step: &mut Step) {
        let ticket = &self.leases[index].ticket;
        telemetry::release_failed(&ticket.name, &ticket.resource.key, &fault.cause);
        self.forget(index, true, step);
    }

    /// Counts one lease less as held.
    fn make_room(&mut self) {
        self.held -= 1;
        self.held_plain = false;
    }

    fn forget(&mut self, index: usize, intact: bool, step: &mut Step) {
        if let Stage::Leaving(leaving) = self.leases.remove(index).stage {
            self.strays -= u32::from(leaving.stray);
            if leaving.cooldown_until.is_some() {
                self.make_room();
            }
            if let Some((caller, _)) = leaving.caller {
                step.tell(caller, intact);
            }
            leaving.watchers.into_iter().for_each(|watcher| step.tell(watcher, intact));
        }
    }

    fn drive(&mut self, index: usize, step: &mut Step) {
        if let Some(lease) = self.leases.get_mut(index) {
            self.due = self.due.min(lease.drive(index, step));
        }
    }
}
