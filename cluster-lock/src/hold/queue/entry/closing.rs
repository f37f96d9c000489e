//! What a shutdown and the exit of the process do to an entry.

use std::sync::Arc;
use std::time::Duration;

use super::Entry;
use crate::hold::queue::Occupant;
use crate::hold::queue::lease::{Held, Stage};
use crate::hold::queue::step::Step;

/// The longest that the exit of the process is delayed.
pub(in crate::hold) const EXIT_WAIT: Duration = Duration::from_secs(1);
/// No release is put off for longer in an exit. The rest of the wait is for its round trips, since
/// one that is too late leaves the key taken for a whole session.
const LAST_RELEASE: Duration = Duration::from_millis(750);

impl Entry {
    /// Has every waiter polled, so that it sees a shutdown.
    pub fn wake_waiters(&mut self, step: &mut Step) {
        if let Some(waiting) = &mut self.waiting {
            waiting.line.call_all(step);
        }
    }

    pub fn occupants(&self) -> impl Iterator<Item = &Arc<dyn Occupant>> {
        self.leases.iter().filter_map(|(_, lease)| match &lease.stage {
            Stage::Held(held) => held.user.occupant.as_ref(),
            _ => None,
        })
    }

    /// Gives up every lease and place, because the process is exiting.
    ///
    /// Other threads run on until it has gone, so a key in use stays taken for at least
    /// [`EXIT_WAIT`]. A backend that cannot keep a key is told at the last moment instead. If the
    /// cooldown is longer than that, it is never told, and the key goes with its session.
    pub fn exit(&mut self, step: &mut Step) {
        self.wake_waiters(step);
        for index in self.waiting.take().into_iter().flat_map(|waiting| waiting.wanted) {
            self.discard(index, step);
        }
        let gone = step.now + EXIT_WAIT;
        for index in Vec::from_iter(self.leases.iter().map(|(index, _)| index)) {
            let lease = &mut self.leases[index];
            match &mut lease.stage {
                Stage::Held(Held { user, .. }) if user.occupant.is_some() => {
                    user.cooldown_until = user.cooldown_until.max(gone);
                }
                // Its release may have been left to a runtime that has stopped.
                _ => lease.send_at = step.now,
            }
            self.evict(index, step);
            if let Stage::Leaving(leaving) = &mut self.leases[index].stage
                && leaving.not_before <= gone
            {
                leaving.not_before = leaving.not_before.min(step.now + LAST_RELEASE);
            }
            self.drive(index, step);
        }
    }
}
