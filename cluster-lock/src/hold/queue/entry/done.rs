//! A key that `once_per` marks done: nobody waits for it.
//!
//! The waiters are taken out of the queue together, so one that is slow to be polled holds nobody
//! up. Each learns why at its next poll.

use super::{Entry, LeaseRef, Obstacle, PollOutcome};
use crate::hold::queue::CallId;
use crate::hold::queue::step::Step;
use crate::runtime::Moment;

impl Entry {
    /// Has the release mark the key done until `until`, however the lease is given up.
    pub fn mark_done(&mut self, lease: LeaseRef, until: Moment) {
        if let Some(held) = self.held_by(lease) {
            held.user.done_until = held.user.done_until.max(until);
        }
    }

    /// Whether a lease that is still held has been marked.
    pub fn is_done(&mut self, lease: LeaseRef, now: Moment) -> bool {
        self.held_by(lease).is_some_and(|held| held.user.done_until > now)
    }

    /// The backend has answered so to the ticket at `index`. The mark may have ended or been
    /// revoked since, so the calls that came after the ticket get a new one.
    pub(super) fn found_done(&mut self, index: usize, step: &mut Step) {
        let Some(waiting) = &mut self.waiting else { return };
        (waiting.fault, waiting.width) = (None, 1);
        let through = waiting.asked_through;
        self.turn_away(through, step);
        self.discard(index, step);
    }

    /// Refuses the waiters up to `through`.
    pub(super) fn turn_away(&mut self, through: CallId, step: &mut Step) {
        self.done_through = self.done_through.max(through);
        if let Some(waiting) = &mut self.waiting {
            waiting.queue.dismiss(through, step);
        }
    }

    /// What has become of a call that is no longer in the queue.
    pub(super) fn why_absent(&self, call: CallId) -> PollOutcome {
        if call <= self.done_through {
            PollOutcome::GaveUp(Obstacle::Done)
        } else {
            PollOutcome::PassedOver
        }
    }
}
