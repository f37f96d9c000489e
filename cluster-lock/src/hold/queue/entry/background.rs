//! Ordering the next call after a release that its caller did not wait for.
//!
//! To hold the next acquire back would cost the round trip that the caller has saved. So it is sent
//! at once, and nearly always arrives second. If it is refused, it may have overtaken the release,
//! so that refusal turns no call away, and the ticket asks again when the release is over.
//!
//! A ticket only counts the releases that were under way when it was made, and waits until that
//! many have ended. Later ones may stand in for them, which happens only with permits, where any
//! release makes room. So a stream of releases cannot put a refusal off for ever.

use std::sync::Arc;

use super::Entry;
use crate::backend::Ticket;
use crate::hold::queue::Loss;
use crate::hold::queue::lease::{Stage, Timer};
use crate::hold::queue::step::{Effect, Setback, Step};

impl Entry {
    pub(super) fn end_background_release(
        &mut self,
        ticket: Arc<Ticket>,
        intact: bool,
        step: &mut Step,
    ) {
        self.background -= 1;
        if !intact {
            step.push(Effect::Report(Setback::Lost, ticket, Loss::Gone.to_string().into()));
        }
        let Some(waiting) = &mut self.waiting else { return };
        for &index in &waiting.wanted {
            if let Stage::Wanted(wanted) = &mut self.leases[index].stage
                && wanted.releases_ahead > 0
            {
                wanted.releases_ahead -= 1;
                wanted.clear_since = step.now;
            }
        }
        waiting.queue.wake_overdue(step);
        self.settle_doubts(false, step);
    }

    /// Repeats the acquires whose refusals were not believed, if no release is ahead of them now.
    ///
    /// The contender has its place in the backend's queue, and will be handed the key. So it asks
    /// again only if a call `needs_answer` now.
    pub(super) fn settle_doubts(&mut self, needs_answer: bool, step: &mut Step) {
        for &index in self.waiting.iter().flat_map(|waiting| &waiting.wanted) {
            let lease = &mut self.leases[index];
            if let Stage::Wanted(wanted) = &mut lease.stage
                && wanted.doubts_refusal
                && wanted.releases_ahead == 0
                && (needs_answer || !wanted.queue)
            {
                wanted.doubts_refusal = false;
                lease.schedule(Timer::Send, step.now);
                self.due = self.due.min(lease.drive(index, step));
            }
        }
    }
}
