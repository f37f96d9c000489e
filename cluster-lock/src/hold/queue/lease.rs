//! One ticket's dealings with the backend: wanted, then held, then leaving.
//!
//! A request that goes unanswered is sent again without waiting for the first to fail, and any
//! reply counts from its own send time. That leaves one race: an acquire that arrives after the
//! release. So a release is the last word only if every acquire was answered before it was sent,
//! or if it buries the token.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::step::{Request, Step};
use super::user::User;
use crate::backend::{
    Answer, Ask, Confirmation, Exit, Fault, FaultKind, RENEW_EVERY, Renewal, Terms, Ticket,
};
use crate::runtime::Moment;
use crate::telemetry;

/// An acquire or release that is unanswered for this long is sent again, by the keeper.
const SILENCE: Duration = Duration::from_secs(1);
/// Time for a stopped call to drop its body, before its key is freed without it.
const GRACE: Duration = Duration::from_millis(200);

/// Most bodies that start on a claim are over by then, and need no renewal.
const RENEW_CLAIM_AFTER: Duration = Duration::from_millis(10);

/// After this a caller goes on, and its release is retried in the background.
const CALLER_WAITS: Duration = Duration::from_secs(1);

/// The pause before a request is sent again.
pub(in crate::hold) fn backoff(failures: u8) -> Duration {
    Duration::from_millis(4 << failures.min(6))
}

pub(super) struct Lease {
    pub ticket: Arc<Ticket>,
    pub stage: Stage,
    /// When to send the next request.
    pub send_at: Moment,
    failures: u8,
    asks: Asks,
}

/// What the acquires of a ticket may have left at the backend.
#[derive(Default)]
struct Asks {
    sent: u8,
    unanswered: u8,
    last_sent: Moment,
    /// One failed in a way that could still let it arrive.
    in_doubt: bool,
    /// The backend may hold a lease or a place for this ticket.
    left_a_trace: bool,
}

pub(super) enum Stage {
    Wanted(Wanted),
    Held(Held),
    Leaving(Leaving),
}

pub(super) struct Wanted {
    /// This ticket is the process's contender: it keeps a place in the backend's queue.
    pub queue: bool,
    /// A dropped call was still releasing when this ticket first asked, and may be in its way.
    pub races_stray: bool,
    /// The backend has refused it, and is healthy as far as is known.
    pub refused: bool,
    /// Since when its requests may have taken the key without that being of any use.
    pub futile_since: Moment,
}

pub(super) struct Held {
    pub since: Moment,
    valid_for: Duration,
    valid_until: Moment,
    confirmed_until: Moment,
    loss: Option<Loss>,
    pub user: User,
}

/// How long a lease can be relied on.
#[derive(Clone, Copy)]
pub(in crate::hold) struct Validity {
    /// The lease ends here, unless it is renewed.
    pub valid_until: Moment,
    /// Up to here no other holder can exist, even if the store has forgotten the lease.
    /// It is no later than `valid_until`.
    pub confirmed_until: Moment,
}

pub(super) struct Leaving {
    keep_until: Moment,
    /// A backend that cannot keep a released key is not told before this.
    pub not_before: Moment,
    /// Until then, or until the backend has answered, the entry still counts the lease as held.
    pub cooldown_until: Option<Moment>,
    /// By now the backend has forgotten the ticket by itself.
    give_up: Moment,
    attempts: u8,
    /// No caller waits for this release, and it has not failed yet.
    pub stray: bool,
    /// Told whether the lease was intact to the end, or at the given time that it need not wait.
    pub caller: Option<(oneshot::Sender<bool>, Moment)>,
    /// Calls of `flush`, which wait to the end.
    pub watchers: Vec<oneshot::Sender<bool>>,
}

/// Why a lease ended under its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(in crate::hold) enum Loss {
    #[error("it could not be renewed in time")]
    Lapsed,
    #[error("the backend no longer has it, or it was revoked")]
    Gone,
    #[error("the enclosing call has ended")]
    Outlived,
    #[error("its client is shutting down")]
    Shutdown,
}

impl Held {
    /// Fails, with the cause, if the grant came too late to be worth starting a body.
    pub fn new(
        sent: Moment,
        grant: Confirmation,
        window: Duration,
        now: Moment,
        user: User,
    ) -> Result<Self, Fault> {
        let mut held = Self {
            since: now,
            valid_for: grant.valid_for,
            valid_until: Moment::LONG_AGO,
            confirmed_until: Moment::LONG_AGO,
            loss: None,
            user,
        };
        held.confirm(sent, grant, window);
        if held.confirmed_until < now + window / 4 {
            Err(Fault::unknown(format_args!(
                "its replies are too slow, since a body runs only within {window:?} of the last \
                 request that confirmed its lease"
            )))
        } else if held.valid_until < now + grant.valid_for / 3 {
            Err(Fault::unknown("its replies take most of the lease; set a longer `lease`"))
        } else {
            Ok(held)
        }
    }

    fn confirm(&mut self, sent: Moment, confirmation: Confirmation, window: Duration) {
        self.valid_until = self.valid_until.max(sent + less_margin(confirmation.valid_for));
        self.confirmed_until = self.confirmed_until.max(sent.min(confirmation.as_of) + window);
    }

    /// A user that finds the lease unconfirmed is woken by the next confirmation.
    pub fn validity(&mut self, now: Moment) -> Result<Validity, Loss> {
        if let Some(loss) = self.loss.or((now >= self.valid_until).then_some(Loss::Lapsed)) {
            return Err(loss);
        }
        self.user.awaits_confirmation |= now >= self.confirmed_until;
        let confirmed_until = self.confirmed_until.min(self.valid_until);
        Ok(Validity { valid_until: self.valid_until, confirmed_until })
    }

    /// When the user has had its chance to leave by itself.
    pub fn evict_at(&self) -> Moment {
        if self.user.occupant.as_ref().is_some_and(|occupant| occupant.is_blocking()) {
            return Moment::NEVER;
        }
        self.valid_until.min(self.user.until) + GRACE
    }

    fn renew_every(&self) -> Duration {
        if self.valid_for == Duration::MAX {
            Duration::MAX
        } else {
            RENEW_EVERY.min(self.valid_for / 4)
        }
    }

    /// Confirming is cheaper than prolonging, which only has to keep three quarters of the lease.
    fn needs_prolonging(&self, now: Moment) -> bool {
        self.valid_until <= now + self.valid_for / 4 * 3 + self.renew_every()
    }

    /// A renewal may go this much early, so that many holders of one key share a wake-up.
    fn slack(&self) -> Duration {
        RENEW_EVERY.min(self.valid_for / 4) / 8
    }

    fn lose(&mut self, loss: Loss, step: &mut Step) {
        self.loss.get_or_insert(loss);
        step.wake(self.user.waker());
    }
}

/// Allows for a server clock that runs fast, and for its rounding.
fn less_margin(valid_for: Duration) -> Duration {
    match valid_for {
        Duration::MAX => valid_for,
        _ => valid_for.saturating_sub(valid_for / 50 + Duration::from_millis(2)),
    }
}

impl Lease {
    pub fn wanted(ticket: Arc<Ticket>, wanted: Wanted) -> Self {
        Self {
            ticket,
            stage: Stage::Wanted(wanted),
            send_at: Moment::LONG_AGO,
            failures: 0,
            asks: Asks::default(),
        }
    }

    /// For a ticket whose acquire ended after it had been buried and forgotten.
    pub fn revenant(ticket: Arc<Ticket>) -> Self {
        Self::wanted(
            ticket,
            Wanted { queue: true, races_stray: false, refused: false, futile_since: Moment::NEVER },
        )
    }

    /// When the only acquire so far was sent. A hand-over has no clock of its own, so it is
    /// counted from there, and one that may have crossed a later request is not believed.
    pub fn sole_ask(&self) -> Option<Moment> {
        (self.asks.sent == 1).then_some(self.asks.last_sent)
    }

    pub fn is_unanswered(&self, now: Moment) -> bool {
        self.asks.unanswered > 0 && now >= self.asks.last_sent + SILENCE
    }

    pub fn needs_release(&self) -> bool {
        self.asks.left_a_trace || self.asks.unanswered > 0
    }

    pub fn hold(&mut self, held: Held, sent: Moment) {
        self.send_at = sent + held.renew_every();
        self.asks.left_a_trace = true;
        self.stage = Stage::Held(held);
    }

    /// An outage before the first renewal costs the holder its lock, so that comes very soon.
    pub fn renew_claim_early(&mut self, now: Moment) {
        if let Stage::Held(held) = &mut self.stage
            && held.valid_for < self.ticket.terms.lease
        {
            held.valid_for = self.ticket.terms.lease;
            self.send_at = now + RENEW_CLAIM_AFTER;
        }
    }

    pub fn leave(
        &mut self,
        keep_until: Moment,
        not_before: Moment,
        caller: Option<oneshot::Sender<bool>>,
        now: Moment,
    ) {
        let (lease, cooldown_until) = match &self.stage {
            Stage::Held(held) => (held.valid_for, Some(held.user.cooldown_until)),
            _ => (self.ticket.terms.lease, None),
        };
        let give_up = now.max(not_before) + lease + SILENCE;

        self.stage = Stage::Leaving(Leaving {
            keep_until,
            not_before,
            cooldown_until: cooldown_until.filter(|&until| until > now),
            give_up,
            attempts: 0,
            stray: caller.is_none(),
            caller: caller.map(|caller| (caller, now + CALLER_WAITS)),
            watchers: Vec::new(),
        });
        self.send_at = now;
        self.failures = 0;
    }

    pub fn has_given_up(&self, now: Moment) -> bool {
        matches!(&self.stage, Stage::Leaving(leaving) if now >= leaving.give_up)
    }

    /// Sends what is due, and returns when to come back.
    pub fn drive(&mut self, index: usize, step: &mut Step) -> Moment {
        let now = step.now;
        let mut send = |request| step.send(index, &self.ticket, request);
        match &mut self.stage {
            Stage::Wanted(wanted) if now >= self.send_at => {
                send(Request::Acquire(Ask { queue: wanted.queue, first: self.asks.sent == 0 }));
                self.asks.sent = self.asks.sent.saturating_add(1);
                self.asks.unanswered = self.asks.unanswered.saturating_add(1);
                self.asks.last_sent = now;
                self.send_at = now + SILENCE;
            }
            Stage::Leaving(leaving) if now >= self.send_at.max(leaving.not_before) => {
                let overdue = self.asks.unanswered > 0 && now >= self.asks.last_sent + SILENCE;
                let bury = self.asks.in_doubt || overdue;
                let exit = Exit { keep: leaving.keep_until.since(now), bury };
                send(Request::Release { exit, last: bury || self.asks.unanswered == 0 });
                leaving.attempts = leaving.attempts.saturating_add(1);
                self.send_at = now + SILENCE;
            }
            Stage::Held(held) => {
                let is_routine = self.failures == 0 && held.valid_until > now + held.valid_for / 2;
                let slack = if is_routine { held.slack() } else { Duration::ZERO };
                if held.loss.is_none() && now >= held.valid_until {
                    held.lose(Loss::Lapsed, step);
                } else if held.loss.is_none() && now + slack >= self.send_at {
                    let successor = held.user.successor.as_deref().cloned();
                    send(Request::Renew(Renewal {
                        prolong: held.needs_prolonging(now),
                        successor,
                    }));
                    let terms = Terms { lease: held.valid_for, ..self.ticket.terms };
                    self.send_at = now + terms.retry_every();
                }
                let mut due = held.evict_at();
                if now < held.user.until {
                    due = due.min(held.user.until);
                } else {
                    step.wake(held.user.waker());
                }
                return match held.loss {
                    Some(_) => due,
                    None => due.min(held.valid_until).min(self.send_at),
                };
            }
            _ => {}
        }
        if let Stage::Leaving(Leaving { caller, not_before, cooldown_until, .. }) = &mut self.stage
        {
            if let Some((caller, _)) = caller.take_if(|(_, until)| now >= *until) {
                step.tell(caller, true);
            }
            let others =
                caller.as_ref().map(|(_, until)| *until).into_iter().chain(*cooldown_until);
            return others.fold(self.send_at.max(*not_before), Moment::min);
        }
        self.send_at
    }

    /// Books the reply to an acquire, and when to repeat it.
    pub fn asked(&mut self, sent: Moment, outcome: &Result<Answer, Fault>, now: Moment) {
        self.asks.unanswered = self.asks.unanswered.saturating_sub(1);
        let queued = !matches!(self.stage, Stage::Wanted(Wanted { queue: false, .. }));
        match outcome {
            Ok(Answer::Granted(_)) => self.asks.left_a_trace = true,
            Ok(Answer::Refused { .. }) => self.asks.left_a_trace |= queued,
            Err(fault) => {
                self.asks.in_doubt |= fault.kind == FaultKind::Unknown;
                self.asks.left_a_trace |= !matches!(
                    fault.kind,
                    FaultKind::Down | FaultKind::NotYet | FaultKind::Recovering
                );
            }
        }
        match (&mut self.stage, outcome) {
            (Stage::Held(_), _) => {}
            (Stage::Leaving(_), _) => self.send_at = now,
            (Stage::Wanted(wanted), Ok(answer)) => {
                self.failures = 0;
                (wanted.refused, self.send_at) = match answer {
                    // A notice may have overtaken this reply and caused a later request.
                    Answer::Refused { .. } if self.asks.unanswered > 0 => (true, self.send_at),
                    Answer::Refused { ask_again, .. } => (true, sent + *ask_again),
                    Answer::Granted(_) => (false, now),
                };
            }
            (Stage::Wanted(wanted), Err(_)) => {
                wanted.refused = false;
                self.fail(now);
            }
        }
    }

    pub fn renewed(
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
                self.send_at = self.send_at.max(sent + held.renew_every());
                self.failures = 0;
            }
            Ok(None) => held.lose(Loss::Gone, step),
            Err(_) => {
                let planned = self.send_at;
                self.fail(step.now);
                self.send_at = self.send_at.min(planned);
            }
        }
    }

    /// `Some` once the ticket is finished with, telling whether the lease was intact to the end.
    pub fn released(
        &mut self,
        last: bool,
        outcome: &Result<bool, Fault>,
        now: Moment,
    ) -> Option<bool> {
        let Stage::Leaving(leaving) = &self.stage else {
            return None;
        };
        match outcome {
            // A repeated release finds nothing because the first one worked.
            Ok(found) if last => return Some(*found || leaving.attempts > 1),
            Ok(_) if self.asks.unanswered > 0 => self.send_at = self.asks.last_sent + SILENCE,
            Ok(_) => {}
            Err(Fault { kind: FaultKind::Rejected { .. }, .. }) => return Some(true),
            Err(fault) => {
                if self.failures == 1 {
                    let Ticket { name, resource, .. } = &*self.ticket;
                    telemetry::release_delayed(name, &resource.key, &fault.cause);
                }
                self.fail(now);
            }
        }
        None
    }

    fn fail(&mut self, now: Moment) {
        self.send_at = now + backoff(self.failures);
        self.failures = self.failures.saturating_add(1);
    }
}
