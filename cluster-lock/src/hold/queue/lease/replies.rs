//! What each reply means for a lease, and when its next request is due.

use std::time::Duration;

use super::{Lease, Loss, RESEND_AFTER, Stage, Timer, Wanted};
use crate::backend::{Answer, Confirmation, Fault, FaultKind};
use crate::hold::Backoff;
use crate::hold::queue::step::{Effect, Setback, Step};
use crate::runtime::Moment;

impl Lease {
    pub fn handle_acquire(
        &mut self,
        sent: Moment,
        outcome: &Result<Answer, Fault>,
        step: &mut Step,
    ) {
        let acquires = &mut self.acquires;
        acquires.unanswered = acquires.unanswered.saturating_sub(1);
        let queued = !matches!(self.stage, Stage::Wanted(Wanted { queue: false, .. }));
        match outcome {
            Ok(Answer::Granted(_)) => acquires.left_a_trace = true,
            Ok(Answer::Refused { .. }) => acquires.left_a_trace |= queued,
            Ok(Answer::Done) => {}
            Err(fault) => {
                acquires.in_doubt |= fault.kind == FaultKind::Unknown;
                acquires.left_a_trace |= acquires.in_doubt;
                acquires.rejected |= matches!(fault.kind, FaultKind::Rejected { .. });
            }
        }
        match &mut self.stage {
            Stage::Held(_) => {}
            // This acquire may have undone the releases that were sent before it was answered.
            Stage::Releasing(_) => self.schedule(Timer::Send, step.now),
            Stage::Wanted(wanted) => {
                let refused = matches!(outcome, Ok(Answer::Refused { .. }));
                let believed = wanted.releases_ahead == 0 && sent >= wanted.clear_since;
                wanted.refused = refused && believed;
                wanted.doubts_refusal = refused && !believed;
                match outcome {
                    // The entry takes it from here, unless the grant has come too late to be used.
                    Ok(Answer::Granted(_) | Answer::Done) => self.answered(sent, step.now, step),
                    Ok(Answer::Refused { ask_again, .. }) => {
                        self.answered(sent, sent + *ask_again, step);
                    }
                    Err(_) => self.failed(step.now),
                }
            }
        }
    }

    pub fn handle_renewal(
        &mut self,
        sent: Moment,
        outcome: Result<Option<Confirmation>, Fault>,
        window: Duration,
        step: &mut Step,
    ) {
        let Stage::Held(held) = &mut self.stage else {
            return;
        };
        match outcome {
            Ok(Some(confirmation)) => {
                held.confirm(sent, confirmation, window);
                if std::mem::take(&mut held.user.awaits_confirmation) {
                    step.wake(held.user.waker());
                }
                let renew_at = sent + held.renew_every();
                self.answered(sent, renew_at, step);
            }
            Ok(None) => {
                held.lose(Loss::Gone, step);
                self.stop_requests(step);
            }
            // Even a rejected renewal is repeated, since credentials may be rotating.
            Err(fault) => {
                if let Some(occupant) = held.user.occupant.clone() {
                    step.push(Effect::RenewalFailed(occupant, fault.cause));
                }
                self.failed(step.now);
            }
        }
    }

    /// `Some` once the ticket is finished with, telling whether the lease was intact to the end.
    pub fn handle_release(
        &mut self,
        sent: Moment,
        last: bool,
        outcome: &Result<bool, Fault>,
        step: &mut Step,
    ) -> Option<bool> {
        let Stage::Releasing(releasing) = &mut self.stage else {
            return None;
        };
        match outcome {
            // On a slow link every background release is repeated, so the answer to the first must
            // count. If the repeat has overtaken it after all, that costs only a false warning.
            Ok(found)
                if last
                    && releasing.background
                    && releasing.attempts == 2
                    && sent < self.last_sent =>
            {
                return Some(*found);
            }
            // A repeated release finds nothing because the first one worked.
            Ok(found) if last => return Some(*found || releasing.attempts > 1),
            // If the acquire is still unanswered by then, the next release leaves a tombstone.
            Ok(_) if self.acquires.unanswered > 0 => {
                self.answered(sent, self.acquires.last_sent + RESEND_AFTER, step);
            }
            // The answer to the acquire has caused another release already.
            Ok(_) => {}
            // Otherwise even a rejected release is repeated, since credentials may be rotating.
            Err(_) if !self.acquires.left_a_trace && self.acquires.unanswered == 0 => {
                return Some(true);
            }
            Err(fault) => {
                // One failure is routine: a connection that was idle is often found closed.
                if self.backoff.has_failed() && !std::mem::replace(&mut releasing.reported, true) {
                    let (ticket, cause) = (self.ticket.clone(), fault.cause.clone());
                    step.push(Effect::Report(Setback::Retrying, ticket, cause));
                }
                self.failed(step.now);
            }
        }
        None
    }

    /// The backend has answered the request from `sent`, and the next is due at `send_at`. If a
    /// later one is under way or queued, that is left to its answer.
    fn answered(&mut self, sent: Moment, send_at: Moment, step: &mut Step) {
        self.backoff = Backoff::default();
        if sent >= self.last_sent && !self.is_dormant() {
            self.stop_requests(step);
            self.schedule(Timer::Send, send_at);
        }
    }

    fn failed(&mut self, now: Moment) {
        let pause = self.backoff.fail();
        self.schedule(Timer::Retry, now + pause);
    }
}
