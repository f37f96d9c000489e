//! The state machine of one key: it matches the calls that wait with leases from the backend.
//!
//! # Algorithm
//!
//! Calls wait in a queue. Leases are asked for on behalf of that queue, not of a call, so the
//! process keeps its place at the backend while calls come and go.
//!
//! 1. After every change, [`Entry::follow_up`] makes one ticket for each of the first waiters that
//!    could enter together, and discards the tickets that no waiter can use. Only one ticket, the
//!    *contender*, queues at the backend. The others try once.
//! 2. A grant becomes an *offer* to the first waiter that has none, who takes it at its next poll.
//!    A waiter that is not polled in time is passed over, and its offer is given up.
//! 3. A held lease is renewed until its call leaves. If it lapses, or the call outstays its time,
//!    the call is woken, and is evicted unless it leaves within a short grace.
//! 4. A call that leaves hands its lease to the next waiter, or else it is released. If it
//!    has marked the key [`done`], the waiters are turned away instead.
//!
//! The entry counts what is held here, and makes no offer beyond that. So calls in one process
//! exclude each other even if the backend grants a key twice.
//!
//! # Fairness
//!
//! Within the process, calls are served strictly in order of arrival: a shared call does not pass
//! a plain one that waits before it. A lease is handed from call to call only for a turn of 2 ms
//! from its grant. Then it is released, and the process queues behind the others at the backend.
//!
//! # What it does not do
//!
//! It reads no clock, draws no token, and runs no code but its own. Each method is given the time
//! in a [`Step`], and leaves there what is to be sent, woken or logged.

mod background;
mod calls;
#[cfg(test)]
mod check;
mod closing;
mod done;
mod replies;
#[cfg(test)]
mod tests;
mod upkeep;

use std::time::Duration;

use slab::Slab;
use smallvec::SmallVec;

pub(in crate::hold) use calls::{ExitReason, LeaseRef, Obstacle, PollContext, PollOutcome};
pub(in crate::hold) use closing::{EXIT_WAIT, PendingRelease};

use super::CallId;
use super::lease::{AwaitedBy, Lease, Stage, User, Wanted};
use super::step::{Effect, Setback, Step};
use super::wait_queue::WaitQueue;
use crate::Holder;
use crate::backend::{Fault, FaultKind, Rule, same_text};
use crate::runtime::Moment;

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
    /// The key was found done after every call up to this one had arrived.
    done_through: CallId,
    /// How many leases are held or in their cooldown, and whether that is one plain lease.
    held: u32,
    held_plain: bool,
    /// How many releases of dropped calls are under way.
    detached: u32,
    /// How many releases are under way in the [`background`].
    background: u32,
    /// Nothing needs attention before this.
    pub due: Moment,
}

struct Waiting {
    queue: WaitQueue,
    /// The leases that are being asked for. They all have the same terms.
    wanted: SmallVec<[usize; 2]>,
    /// How many may be asked for at once. It grows with each grant and closes at a refusal.
    width: u16,
    /// The key was found taken after every call up to this one had arrived.
    refused_through: CallId,
    /// The last call to have arrived when the oldest ticket in `wanted` was made.
    asked_through: CallId,
    /// Who had the key at the last refusal.
    holder: Option<Box<Holder>>,
    /// What has gone wrong since the last refusal or usable grant.
    fault: Option<Fault>,
}

impl Waiting {
    fn new(now: Moment) -> Self {
        Self {
            queue: WaitQueue::new(now),
            wanted: SmallVec::new(),
            width: MAX_WIDTH,
            refused_through: CallId::default(),
            asked_through: CallId::default(),
            holder: None,
            fault: None,
        }
    }

    /// Records a fault, and wakes the waiters that may give up because of it.
    fn fail(&mut self, fault: Fault, step: &mut Step) {
        let known = self.fault.as_ref().map(|known| known.kind);
        if fault.is_final() && (known != Some(fault.kind) || fault.kind != FaultKind::Down) {
            self.queue.wake_all(step);
        }
        // A link that is too slow also makes requests time out, which would hide the real cause.
        if fault.is_final() || known != Some(FaultKind::TooSlow) {
            self.fault = Some(fault);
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
            done_through: CallId::default(),
            held: 0,
            held_plain: false,
            detached: 0,
            background: 0,
            due: Moment::NEVER,
        }
    }

    pub fn is_idle(&self) -> bool {
        debug_assert!(self.held.max(self.detached) as usize <= self.leases.len());
        debug_assert!(!self.held_plain || self.held == 1);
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

    /// Whether the call was refused, and no ticket that is still unanswered could serve it.
    /// The refusal of one ticket may have overtaken the grant of another.
    fn is_taken_for(&self, call: CallId) -> bool {
        let may_be_served = |waiting: &Waiting| {
            let open = self.wanted().filter(|wanted| !wanted.refused).count();
            waiting.queue.unserved().take(open).any(|(next, _)| next == call)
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

    /// Whether calls wait, and every request on their behalf is queued for a credit.
    fn is_dormant(&self) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| {
            !waiting.wanted.is_empty()
                && waiting.wanted.iter().all(|&index| self.leases[index].is_dormant())
        })
    }

    /// When the wait queue next needs attention. A parked call holds nobody up while the entry is
    /// dormant, so a backlog of such entries costs no probes.
    fn probe_due(&self) -> Moment {
        let queue = self.waiting.as_ref().map(|waiting| &waiting.queue);
        let probed = queue.filter(|queue| queue.needs_probes() || !self.is_dormant());
        probed.map_or(Moment::NEVER, WaitQueue::due)
    }

    /// The first waiter without an offer, if it can use this lease.
    fn next_user(&self, index: usize) -> Option<User> {
        let ticket = &self.leases[index].ticket;
        let (call, request) = self.waiting.as_ref()?.queue.next_unserved()?;
        let is_renamed = !same_text(&request.name, &ticket.name);
        (request.terms == ticket.terms).then(|| User {
            call,
            successor: is_renamed.then(|| request.name.clone().into()),
            until: Moment::NEVER,
            occupant: None,
            awaits_confirmation: false,
            cooldown_until: Moment::LONG_AGO,
            done_until: Moment::LONG_AGO,
        })
    }

    fn offer(&mut self, call: CallId, index: usize, step: &mut Step) {
        if let Some(waiting) = &mut self.waiting {
            waiting.queue.offer(call, index, step);
        }
    }

    /// Stops asking with this ticket.
    fn discard(&mut self, index: usize, step: &mut Step) {
        if let Some(waiting) = &mut self.waiting {
            waiting.wanted.retain(|wanted| *wanted != index);
        }
        if self.leases[index].needs_release() {
            self.release(index, Moment::LONG_AGO, AwaitedBy::Nobody, step);
        } else {
            self.remove(index, true, step);
        }
    }

    /// Begins a release, and tells whether a caller waits for it.
    fn release(
        &mut self,
        index: usize,
        keep_until: Moment,
        by: AwaitedBy,
        step: &mut Step,
    ) -> bool {
        let not_before = if self.can_keep { Moment::LONG_AGO } else { keep_until };
        let waits = self.leases[index].release(keep_until, not_before, by, step);
        match by {
            AwaitedBy::NextCall => self.background += 1,
            _ => self.detached += u32::from(!waits),
        }
        self.drive(index, step);
        waits
    }

    /// Leaves the key to expire.
    fn give_up_release(&mut self, index: usize, fault: Fault, step: &mut Step) {
        let lease = &self.leases[index];
        if lease.left_a_trace() {
            step.push(Effect::Report(Setback::GaveUp, lease.ticket.clone(), fault.cause));
        }
        self.remove(index, true, step);
    }

    /// Counts one lease less as held.
    fn make_room(&mut self) {
        self.held -= 1;
        self.held_plain = false;
    }

    /// Forgets a lease that needs no more requests. Its caller is told whether it was `intact`.
    fn remove(&mut self, index: usize, intact: bool, step: &mut Step) {
        let mut lease = self.leases.remove(index);
        lease.stop_requests(step);
        if lease.counts_as_held() {
            self.make_room();
        }
        if let Stage::Releasing(releasing) = lease.stage {
            self.detached -= u32::from(releasing.detached);
            if releasing.background {
                self.end_background_release(lease.ticket, intact, step);
            }
            if let Some((_, caller)) = releasing.caller {
                step.push(Effect::Released(caller, intact));
            }
            releasing.watchers.into_iter().for_each(|watcher| step.wake(Some(watcher)));
        }
    }

    fn drive(&mut self, index: usize, step: &mut Step) {
        if let Some(lease) = self.leases.get_mut(index) {
            self.due = self.due.min(lease.drive(index, step));
        }
    }
}
