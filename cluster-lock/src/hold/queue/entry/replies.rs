//! What the backend says.

use std::sync::Arc;
use std::time::Duration;

use super::{Entry, MAX_WIDTH};
use crate::Holder;
use crate::backend::{Answer, Confirmation, Fault, FaultKind, Notice, Rule, Token};
use crate::hold::queue::lease::{Held, Lease, Stage, Timer, Wanted};
use crate::hold::queue::step::{Origin, Step};
use crate::runtime::Moment;

/// How long a call with one try waits for the release of a dropped call that was in its way.
const DETACHED_RELEASE: Duration = Duration::from_millis(100);

/// How long a ticket may keep a key from others with grants that it cannot use, because they come
/// too late or no replica confirms them.
const FUTILITY: Duration = Duration::from_secs(2);

impl Entry {
    pub fn handle_acquire(
        &mut self,
        origin: Origin,
        outcome: Result<Answer, Fault>,
        step: &mut Step,
    ) {
        let Origin { index, sent, .. } = origin;
        let Some(lease) = self.lease_of(&origin) else {
            // The ticket was released and forgotten. But this acquire may have been stuck in a
            // blocked runtime until its tombstone had expired, so it is released once more.
            let mut late = Lease::wanted(origin.ticket, Wanted::new(true, false, 0));
            late.handle_acquire(sent, &outcome, step);
            let index = self.leases.insert(late);
            return self.discard(index, step);
        };
        lease.handle_acquire(sent, &outcome, step);
        if let (Stage::Wanted(_), Some(waiting)) = (&self.leases[index].stage, &mut self.waiting) {
            waiting.queue.wake_overdue(step);
            let may_hold = matches!(
                outcome,
                Ok(Answer::Granted(_)) | Err(Fault { kind: FaultKind::Unknown, .. })
            );
            match outcome {
                Ok(Answer::Granted(grant)) => {
                    if let Err(too_slow) = self.granted(index, sent, grant, step)
                        && let Some(waiting) = &mut self.waiting
                    {
                        waiting.fail(too_slow, step);
                    }
                }
                Ok(Answer::Refused { holder, .. }) => self.refused(index, holder, step),
                Ok(Answer::Done) => self.found_done(index, step),
                Err(fault) if waiting.fault.is_none() && step.is_overloaded() => {
                    waiting.fail(overloaded(fault), step);
                }
                Err(fault) => waiting.fail(fault, step),
            }
            self.yield_if_futile(index, may_hold, step);
        }
        self.drive(index, step);
    }

    pub fn handle_renewal(
        &mut self,
        origin: Origin,
        outcome: Result<Option<Confirmation>, Fault>,
        step: &mut Step,
    ) {
        let window = self.window;
        if let Some(lease) = self.lease_of(&origin) {
            lease.handle_renewal(origin.sent, outcome, window, step);
            self.drive(origin.index, step);
        }
    }

    pub fn handle_release(
        &mut self,
        origin: Origin,
        last: bool,
        outcome: Result<bool, Fault>,
        step: &mut Step,
    ) {
        let Some(lease) = self.lease_of(&origin) else {
            return;
        };
        let finished = lease.handle_release(origin.sent, last, &outcome, step);
        if let Stage::Releasing(releasing) = &mut lease.stage
            && (last || outcome.is_err())
            && std::mem::take(&mut releasing.detached)
        {
            self.detached -= 1;
            self.retry_after_detached(step);
        }
        match (finished, outcome) {
            (Some(intact), Ok(_)) => self.remove(origin.index, intact, step),
            (Some(_), Err(fault)) => self.give_up_release(origin.index, fault, step),
            (None, _) => self.drive(origin.index, step),
        }
    }

    pub fn handle_notice(&mut self, token: Token, notice: Notice, step: &mut Step) {
        let wanted = self.waiting.iter().flat_map(|waiting| waiting.wanted.iter().copied());
        let mut candidates = wanted.chain(self.leases.iter().map(|(index, _)| index));
        let Some(index) = candidates.find(|&index| self.leases[index].ticket.token == token) else {
            return;
        };
        drop(candidates);

        let lease = &mut self.leases[index];
        let terms = lease.ticket.terms;
        match (&lease.stage, notice, lease.sole_acquire()) {
            // `at_least` must hold from the start, which takes the whole lease.
            (Stage::Wanted(_), Notice::Granted { claim }, Some(sent))
                if terms.at_least.is_zero() =>
            {
                // If too little is left of the claim, the ticket asks for its whole lease.
                lease.schedule(Timer::Send, step.now);
                let claim = Confirmation::new(terms.lease.min(claim));
                if self.granted(index, sent, claim, step).is_ok()
                    && let Some(lease) = self.leases.get_mut(index)
                {
                    lease.renew_claim_early(step.now);
                }
            }
            (Stage::Wanted(_), ..) | (Stage::Held(_), Notice::Changed, _) => {
                lease.schedule(Timer::Send, step.now);
            }
            _ => {}
        }
        self.drive(index, step);
    }

    /// Offers the lease to the next waiter, or releases it if none can use it. If the grant has
    /// come too late, this fails and the ticket is still wanted.
    fn granted(
        &mut self,
        index: usize,
        sent: Moment,
        grant: Confirmation,
        step: &mut Step,
    ) -> Result<(), Fault> {
        let rule = self.leases[index].ticket.terms.rule;
        // The backend may have lost a key that a call in this process still uses.
        let user = self.next_user(index).filter(|_| self.room_for(rule) > 0);
        let (Some(user), Some(waiting)) = (user, &mut self.waiting) else {
            self.discard(index, step);
            return Ok(());
        };
        let call = user.call;
        let held = Held::new(sent, grant, self.window, step.now, user)?;
        waiting.wanted.retain(|wanted| *wanted != index);
        waiting.width = MAX_WIDTH.min(waiting.width + 1);
        waiting.fault = None;
        self.leases[index].hold(held, sent, step);
        self.held += 1;
        self.held_plain = rule == Rule::Plain;
        self.offer(call, index, step);
        Ok(())
    }

    fn refused(&mut self, index: usize, holder: Option<Box<Holder>>, step: &mut Step) {
        let lease = &mut self.leases[index];
        let (Stage::Wanted(wanted), Some(waiting)) = (&mut lease.stage, &mut self.waiting) else {
            return;
        };
        waiting.fault = None;
        waiting.holder = holder;
        waiting.width = 1;
        if wanted.doubts_refusal {
            self.settle_doubts(false, step);
        } else if wanted.queue {
            waiting.refused_through = self.last_call;
        } else if std::mem::take(&mut wanted.races_release) {
            let wait = if self.detached > 0 { DETACHED_RELEASE } else { Duration::ZERO };
            lease.schedule(Timer::Send, step.now + wait);
        } else {
            waiting.refused_through = waiting.refused_through.max(waiting.asked_through);
            self.discard(index, step);
        }
    }

    /// Sends a ticket that is still wanted to the back of the backend's queue, by replacing it.
    fn yield_if_futile(&mut self, index: usize, may_hold: bool, step: &mut Step) {
        let Some(Lease { stage: Stage::Wanted(wanted), .. }) = self.leases.get_mut(index) else {
            return;
        };
        wanted.futile_since =
            if may_hold { wanted.futile_since.min(step.now) } else { Moment::NEVER };
        if step.now >= wanted.futile_since + FUTILITY {
            self.discard(index, step);
        }
    }

    /// Once the last detached release is over, the tries that it may have been in the way of are
    /// repeated.
    fn retry_after_detached(&mut self, step: &mut Step) {
        let waiting = self.waiting.as_ref().filter(|_| self.detached == 0);
        for index in waiting.map(|waiting| waiting.wanted.clone()).into_iter().flatten() {
            let lease = &mut self.leases[index];
            if let Stage::Wanted(Wanted { queue: false, refused: true, .. }) = lease.stage {
                lease.schedule(Timer::Send, step.now);
                self.drive(index, step);
            }
        }
    }

    fn lease_of(&mut self, origin: &Origin) -> Option<&mut Lease> {
        self.leases.get_mut(origin.index).filter(|lease| Arc::ptr_eq(&lease.ticket, &origin.ticket))
    }
}

/// Makes a failure final, unless it has a setting to name.
fn overloaded(fault: Fault) -> Fault {
    const CAUSE: &str = "too many other calls of this process already wait to retry";
    match fault.kind {
        FaultKind::Rejected { .. } => fault,
        _ => Fault::new(FaultKind::Overloaded, format_args!("{}; and {CAUSE}", fault.cause)),
    }
}
