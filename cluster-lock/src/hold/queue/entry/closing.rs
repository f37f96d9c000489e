//! What a flush, a shutdown and the exit of the process do to an entry.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::Entry;
use crate::backend::Ticket;
use crate::hold::queue::Occupant;
use crate::hold::queue::lease::{Held, Lease, RESEND_AFTER, Stage, Timer};
use crate::hold::queue::step::Step;
use crate::runtime::Moment;

/// The longest that the exit of the process is delayed. It is under the documented second, so that
/// a late timer cannot break the bound.
pub(in crate::hold) const EXIT_WAIT: Duration = Duration::from_millis(900);
/// No release is put off for longer in an exit. The rest of the wait is for its round trips, since
/// one that is too late leaves the key taken for a whole session.
const LAST_RELEASE: Duration = Duration::from_millis(650);
/// A release that is due within this is brought forward to [`LAST_RELEASE`]. It covers the default
/// cooldown.
const DUE_SOON: Duration = Duration::from_secs(1);

/// A release that is under way.
pub(in crate::hold) struct PendingRelease {
    index: usize,
    ticket: Arc<Ticket>,
    not_before: Moment,
}

impl PendingRelease {
    /// When a flush that began at `start` stops waiting for it. The release of an unused
    /// `at_least` is retried for all of that time, which may be days.
    pub fn wait_until(&self, start: Moment) -> Moment {
        start.max(self.not_before) + self.ticket.terms.lease + RESEND_AFTER
    }

    pub fn is_sent_before(&self, moment: Moment) -> bool {
        self.not_before < moment
    }
}

impl Entry {
    pub fn releases(&self) -> Vec<PendingRelease> {
        let pending = |(index, lease): (_, &Lease)| {
            let Stage::Releasing(releasing) = &lease.stage else {
                return None;
            };
            let (ticket, not_before) = (lease.ticket.clone(), releasing.not_before);
            Some(PendingRelease { index, ticket, not_before })
        };
        self.leases.iter().filter_map(pending).collect()
    }

    pub fn poll_released(&mut self, release: &PendingRelease, waker: &Waker) -> Poll<()> {
        match self.leases.get_mut(release.index) {
            Some(Lease { ticket, stage: Stage::Releasing(releasing), .. })
                if Arc::ptr_eq(ticket, &release.ticket) =>
            {
                if !releasing.watchers.iter().any(|known| known.will_wake(waker)) {
                    releasing.watchers.push(waker.clone());
                }
                Poll::Pending
            }
            _ => Poll::Ready(()),
        }
    }

    /// Has every waiter polled, so that it sees a shutdown.
    pub fn wake_waiters(&mut self, step: &mut Step) {
        if let Some(waiting) = &mut self.waiting {
            waiting.queue.wake_all(step);
        }
    }

    pub fn occupants(&self) -> impl Iterator<Item = &Arc<dyn Occupant>> {
        self.leases.iter().filter_map(|(_, lease)| match &lease.stage {
            Stage::Held(held) => held.user.occupant.as_ref(),
            _ => None,
        })
    }

    /// Gives up every lease, and its place in the backend's queue, because the process is exiting.
    ///
    /// Other threads run on until it has gone, so a key in use stays taken for at least
    /// [`EXIT_WAIT`], and for a cooldown after that if its work cannot be stopped.
    ///
    /// A backend that cannot keep a key is told at the last moment instead. It is never told if the
    /// work cannot be stopped or the cooldown is long, and the key then goes with its session.
    pub fn exit(&mut self, step: &mut Step) {
        self.wake_waiters(step);
        for index in self.waiting.take().into_iter().flat_map(|waiting| waiting.wanted) {
            self.discard(index, step);
        }
        let gone = step.now + EXIT_WAIT;
        for index in Vec::from_iter(self.leases.iter().map(|(index, _)| index)) {
            let was_releasing = matches!(self.leases[index].stage, Stage::Releasing(_));
            if let Stage::Held(Held { user, .. }) = &mut self.leases[index].stage
                && let Some(occupant) = &user.occupant
            {
                let until = match occupant.can_be_stopped() {
                    true => gone,
                    false if self.can_keep => gone + occupant.cooldown(),
                    false => continue,
                };
                user.cooldown_until = user.cooldown_until.max(until);
            }
            self.evict(index, step);
            let lease = &mut self.leases[index];
            if let Stage::Releasing(releasing) = &mut lease.stage {
                // A release that was sent before may have been left to a runtime that has stopped.
                let send_again = was_releasing || releasing.not_before > step.now;
                if releasing.not_before <= step.now + DUE_SOON {
                    releasing.not_before = releasing.not_before.min(step.now + LAST_RELEASE);
                }
                if send_again {
                    lease.schedule(Timer::Send, step.now);
                }
            }
            self.drive(index, step);
        }
    }
}
