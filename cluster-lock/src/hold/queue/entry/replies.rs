//! What the backend says.

use std::sync::Arc;
use std::time::Duration;

use super::{Entry, MAX_WIDTH};
use crate::Holder;
use crate::backend::{Answer, Confirmation, Fault, FaultKind, Notice, Rule, Token};
use crate::hold::queue::lease::{Held, Lease, Stage, Wanted};
use crate::hold::queue::step::{Origin, Step};
use crate::runtime::Moment;

/// How long a call with one try waits for the release of a dropped call that was in its way.
const STRAY_RELEASE: Duration = Duration::from_millis(100);

/// How long a ticket may keep a key from others with grants that it cannot use, because they come
/// too late or no replica confirms them.
const FUTILITY: Duration = Duration::from_secs(2);

impl Entry {
    pub fn asked(&mut self, origin: Origin, outcome: Result<Answer, Fault>, step: &mut Step) {
        let Origin { index, sent, .. } = origin;
        let Some(lease) = self.lease_of(&origin) else {
            // It may have left a blocked runtime only after its tombstone had expired.
            let mut revenant = Lease::revenant(origin.ticket);
            revenant.asked(sent, &outcome, step.now);
            let index = self.leases.insert(revenant);
            return self.discard(index, step);
        };
        lease.asked(sent, &outcome, step.now);
        if let (Stage::Wanted(_), Some(waiting)) = (&self.leases[index].stage, &mut self.waiting) {
            waiting.line.call_overdue(step);
            let may_hold = matches!(
                outcome,
                Ok(Answer::Granted(_)) | Err(Fault { kind: FaultKind::Unknown, .. })
            );
            match outcome {
                Ok(Answer::Granted(grant)) => self.granted(index, sent, grant, step),
                Ok(Answer::Refused { holder, .. }) => self.refused(index, holder, step),
                Err(fault) => {
                    let news = waiting.fault.as_ref().is_none_or(|known| known.kind != fault.kind);
                    if fault.is_final() && (news || fault.kind != FaultKind::Down) {
                        waiting.line.call_all(step);
                    }
                    waiting.fault = Some(fault);
                }
            }
            self.yield_if_futile(index, may_hold, step);
        }
        self.drive(index, step);
    }

    pub fn renewed(
        &mut self,
        origin: Origin,
        outcome: Result<Option<Confirmation>, Fault>,
        step: &mut Step,
    ) {
        let window = self.window;
        if let Some(lease) = self.lease_of(&origin) {
            lease.renewed(origin.sent, outcome, window, step);
            self.drive(origin.index, step);
        }
    }

    pub fn released(
        &mut self,
        origin: Origin,
        last: bool,
        outcome: Result<bool, Fault>,
        step: &mut Step,
    ) {
        let Some(lease) = self.lease_of(&origin) else {
            return;
        };
        let finished = lease.released(last, &outcome, step.now);
        if let Stage::Leaving(leaving) = &mut lease.stage
            && (last || outcome.is_err())
            && std::mem::take(&mut leaving.stray)
        {
            self.strays -= 1;
            self.retry_after_strays(step);
        }
        match (finished, outcome) {
            (Some(intact), Ok(_)) => self.forget(origin.index, intact, step),
            (Some(_), Err(fault)) => self.abandon(origin.index, &fault, step),
            (None, _) => self.drive(origin.index, step),
        }
    }

    pub fn notify(&mut self, token: Token, notice: Notice, step: &mut Step) {
        let wanted = self.waiting.iter().flat_map(|waiting| waiting.wanted.iter().copied());
        let mut candidates = wanted.chain(self.leases.iter().map(|(index, _)| index));
        let Some(index) = candidates.find(|&index| self.leases[index].ticket.token == token) else {
            return;
        };
        drop(candidates);

        let lease = &mut self.leases[index];
        match (&lease.stage, notice, lease.sole_ask()) {
            // `at_least` must hold from the start, which takes the whole lease.
            (Stage::Wanted(_), Notice::Granted { claim }, Some(sent))
                if lease.ticket.terms.at_least.is_zero() =>
            {
                let whole = lease.ticket.terms.lease;
                lease.send_at = step.now;
                self.granted(index, sent, Confirmation::new(whole.min(claim)), step);
                if let Some(lease) = self.leases.get_mut(index) {
                    lease.renew_claim_early(step.now);
                }
            }
            (Stage::Wanted(_), ..) | (Stage::Held(_), Notice::Changed, _) => {
                lease.send_at = step.now
            }
            _ => {}
        }
        self.drive(index, step);
    }

    fn granted(&mut self, index: usize, sent: Moment, grant: Confirmation, step: &mut Step) {
        let rule = self.leases[index].ticket.terms.rule;
        // The backend may have lost a key that a call in this process still uses.
        let user = self.next_user(index).filter(|_| self.room_for(rule) > 0);
        let Some(waiting) = &mut self.waiting else {
            return;
        };
        let Some(user) = user else {
            return self.discard(index, step);
        };
        let held = match Held::new(sent, grant, self.window, step.now, user) {
            Ok(held) => held,
            Err(fault) => return waiting.fault = Some(fault),
        };
        waiting.wanted.retain(|wanted| *wanted != index);
        waiting.width = MAX_WIDTH.min(waiting.width + 1);
        waiting.fault = None;
        let call = held.user.call;
        self.leases[index].hold(held, sent);
        self.held += 1;
        self.held_plain = rule == Rule::Plain;
        self.offer(call, index, step);
    }

    fn refused(&mut self, index: usize, holder: Option<Box<Holder>>, step: &mut Step) {
        let lease = &mut self.leases[index];
        let (Stage::Wanted(wanted), Some(waiting)) = (&mut lease.stage, &mut self.waiting) else {
            return;
        };
        waiting.fault = None;
        waiting.holder = holder;
        waiting.width = 1;
        if wanted.queue {
            waiting.refused_through = self.last_call;
        } else if std::mem::take(&mut wanted.races_stray) {
            lease.send_at = step.now + if self.strays > 0 { STRAY_RELEASE } else { Duration::ZERO };
        } else {
            waiting.refused_through = waiting.refused_through.max(waiting.asked_through);
            self.discard(index, step);
        }
    }

    /// Sends a ticket that is still wanted to the back of the queue, by replacing it.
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

    fn retry_after_strays(&mut self, step: &mut Step) {
        let wanted = self
            .waiting
            .as_ref()
            .filter(|_| self.strays == 0)
            .map(|waiting| waiting.wanted.clone());
        for index in wanted.into_iter().flatten() {
            let lease = &mut self.leases[index];
            if let Stage::Wanted(Wanted { queue: false, refused: true, .. }) = lease.stage {
                lease.send_at = step.now;
                self.drive(index, step);
            }
        }
    }

    fn lease_of(&mut self, origin: &Origin) -> Option<&mut Lease> {
        self.leases.get_mut(origin.index).filter(|lease| Arc::ptr_eq(&lease.ticket, &origin.ticket))
    }
}
