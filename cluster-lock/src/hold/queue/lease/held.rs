//! A lease that has been granted: how long it can be relied on, and who uses it.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::backend::{Confirmation, Fault, FaultKind, Name, RENEW_EVERY};
use crate::hold::queue::step::Step;
use crate::hold::queue::{CallId, Occupant};
use crate::runtime::Moment;

/// Time for a stopped call to drop its body, before its key is freed without it.
const GRACE: Duration = Duration::from_millis(200);

pub(in crate::hold::queue) struct Held {
    pub since: Moment,
    /// The length of the lease, which a renewal restores.
    pub(super) valid_for: Duration,
    valid_until: Moment,
    confirmed_until: Moment,
    pub(super) loss: Option<Loss>,
    pub user: User,
}

/// The call that a lease is offered to or used by.
pub(in crate::hold::queue) struct User {
    pub call: CallId,
    /// Its name, if that is not the ticket's.
    pub successor: Option<Box<Name>>,
    /// The lease is taken from it after this.
    pub until: Moment,
    /// Woken if the lease is lost, and at `until`. Set when the body starts.
    pub occupant: Option<Arc<dyn Occupant>>,
    /// It has found the lease unconfirmed, so the next confirmation must wake its occupant.
    pub awaits_confirmation: bool,
    /// A body under this lease was cut short, so no other call may have the key before this.
    pub cooldown_until: Moment,
    /// A body under this lease has succeeded, so its release marks the key done until this.
    pub done_until: Moment,
}

impl User {
    pub fn waker(&self) -> Option<Waker> {
        self.occupant.clone().map(Occupant::waker)
    }

    /// Starts the cooldown of a body that is cut short without its call knowing.
    pub fn cut_short(&mut self, now: Moment) {
        if let Some(occupant) = self.occupant.as_ref().filter(|it| it.has_running_body()) {
            self.cooldown_until = self.cooldown_until.max(now + occupant.cooldown());
        }
    }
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
        let cause = if held.confirmed_until < now + window / 4 {
            format!(
                "its replies are too slow, since a body runs only within {window:?} of the last \
                 request that confirmed its lease"
            )
        } else if held.valid_until < now + grant.valid_for / 3 {
            "its replies take most of the lease; set a longer `lease`".to_owned()
        } else {
            return Ok(held);
        };
        Err(Fault::new(FaultKind::TooSlow, cause))
    }

    pub(super) fn confirm(&mut self, sent: Moment, confirmation: Confirmation, window: Duration) {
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

    /// Whether the lease has run out, and its user has yet to be told.
    pub(super) fn has_lapsed(&self, now: Moment) -> bool {
        self.loss.is_none() && now >= self.valid_until
    }

    pub(super) fn lose(&mut self, loss: Loss, step: &mut Step) {
        self.loss.get_or_insert(loss);
        step.wake(self.user.waker());
    }

    /// Whether the user has had its chance to leave by itself, and must now be made to.
    pub fn must_be_evicted(&self, now: Moment) -> bool {
        now >= self.evict_at() && !self.is_blocking()
    }

    fn evict_at(&self) -> Moment {
        self.valid_until.min(self.user.until) + GRACE
    }

    fn is_blocking(&self) -> bool {
        self.user.occupant.as_ref().is_some_and(|occupant| occupant.is_blocking())
    }

    /// When the lease next lapses, its user's time is up, or that user is evicted.
    pub(super) fn due(&self, now: Moment) -> Moment {
        let lapses = if self.loss.is_none() { self.valid_until } else { Moment::NEVER };
        let time_is_up = if now < self.user.until { self.user.until } else { Moment::NEVER };
        let due = lapses.min(time_is_up);
        if self.evict_at() < due && !self.is_blocking() { self.evict_at() } else { due }
    }

    pub(super) fn renew_every(&self) -> Duration {
        if self.valid_for == Duration::MAX {
            Duration::MAX
        } else {
            RENEW_EVERY.min(self.valid_for / 4)
        }
    }

    /// Confirming is cheaper than prolonging, which only has to keep three quarters of the lease.
    pub(super) fn needs_prolonging(&self, now: Moment) -> bool {
        self.valid_until <= now + self.valid_for / 4 * 3 + self.renew_every()
    }

    /// A routine renewal may go this much early, so that many holders of one key share a wake-up.
    pub(super) fn slack(&self, now: Moment) -> Duration {
        let is_routine = self.valid_until > now + self.valid_for / 2;
        if is_routine { RENEW_EVERY.min(self.valid_for / 4) / 8 } else { Duration::ZERO }
    }
}

/// Allows for a server clock that runs fast, and for its rounding.
fn less_margin(valid_for: Duration) -> Duration {
    match valid_for {
        Duration::MAX => valid_for,
        _ => valid_for.saturating_sub(valid_for / 50 + Duration::from_millis(2)),
    }
}
