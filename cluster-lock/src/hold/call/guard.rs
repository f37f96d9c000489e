//! The time during which a call is inside.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::time::Sleep;

use super::chain::{self, Frame};
use super::hold::Hold;
use super::{Form, Releasing};
use crate::hold::queue::ExitReason;
use crate::runtime::{Moment, Timer, block_on};
use crate::{Error, telemetry};

/// The owner of a [`Hold`]. Dropping it releases, after the cooldown if the body is unfinished.
pub(crate) struct HoldGuard {
    frame: Frame,
    timer: Timer,
    pauses: bool,
    paused_since: Option<Moment>,
    started: bool,
    left: bool,
}

impl HoldGuard {
    pub(super) fn new(hold: Arc<Hold>, pauses: bool) -> Self {
        Self {
            frame: Frame::new(hold),
            timer: Timer::default(),
            pauses,
            paused_since: None,
            started: false,
            left: false,
        }
    }

    /// Ties a body that takes no key to the holds of the call chain, if there are any.
    pub fn of_nothing(form: Form) -> Option<Result<Self, Error>> {
        let outer = chain::innermost()?;
        // The check comes second, since a hold that ends before it is pinned is left out.
        let guard = Self::new(Hold::of_nothing(outer.clone(), form), true);
        Some(outer.refuse_nested(form, |_| false).map(|()| guard))
    }

    /// Polls a body inside the call chain, unless the hold has ended or the body is paused.
    pub fn poll_guarded<T>(
        &mut self,
        cx: &mut Context<'_>,
        body: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Error>> {
        // Set before the check, so that a hold which has ended and is not polling stays idle.
        self.hold().polling.store(true, Relaxed);
        let outcome = self.poll_checked(cx, body);
        self.hold().polling.store(false, Relaxed);
        outcome
    }

    fn poll_checked<T>(
        &mut self,
        cx: &mut Context<'_>,
        body: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Error>> {
        let now = self.hold().clock.now();
        if now >= self.hold().check(now)? && self.pauses {
            ready!(self.poll_pause(cx, now))?;
        }
        if let Some(since) = self.paused_since.take() {
            telemetry::resumed(&self.hold().name, self.hold().key_names(), now.since(since));
        }
        if let Poll::Ready(output) = self.poll_unguarded(cx, body) {
            return Poll::Ready(Ok(output));
        }
        self.is_confirmed(cx.waker())?;
        if self.hold().needs_a_timer() {
            let (clock, deadline) = (self.hold().clock, self.hold().expires_at());
            ready!(self.timer.poll_until(clock, deadline, cx));
            self.hold().check(deadline)?;
        }
        Poll::Pending
    }

    /// Ready when the hold is confirmed again. A wake-up that the body gets meanwhile is not lost,
    /// since the body is polled then in any case.
    fn poll_pause(&mut self, cx: &mut Context<'_>, now: Moment) -> Poll<Result<(), Error>> {
        if self.is_confirmed(cx.waker())? {
            return Poll::Ready(Ok(()));
        }
        if self.paused_since.is_none() {
            self.paused_since = Some(now);
            telemetry::paused(&self.hold().name, self.hold().key_names());
        }
        Poll::Pending
    }

    /// Polls a body inside the call chain, whether or not the hold has ended.
    pub fn poll_unguarded<T>(
        &mut self,
        cx: &mut Context<'_>,
        body: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        if !std::mem::replace(&mut self.started, true) {
            self.hold().unfinished.store(true, Relaxed);
        }
        self.frame.within(|| body(cx)).map(|output| {
            self.hold().unfinished.store(false, Relaxed);
            output
        })
    }

    /// Runs a blocking body inside the call chain.
    pub fn run_blocking<T>(&mut self, body: impl FnOnce() -> T) -> T {
        self.hold().unfinished.store(true, Relaxed);
        let output = self.frame.within(body);
        self.hold().unfinished.store(false, Relaxed);
        output
    }

    /// Whether the body has started and not returned.
    pub fn is_unfinished(&self) -> bool {
        self.hold().unfinished.load(Relaxed)
    }

    /// Whether every lease has a fresh confirmation, or else why the hold has ended.
    ///
    /// `waker` is woken when the hold may have ended, and after a `false` when it is confirmed
    /// again. It takes the place of the waker given before.
    pub fn is_confirmed(&self, waker: &Waker) -> Result<bool, Error> {
        let now = self.hold().clock.now();
        Ok(now < self.hold().watch(waker, now)?)
    }

    /// Sleeps until `duration` ends.
    pub fn deadline(&self) -> Sleep {
        self.hold().clock.sleep_until(self.hold().deadline)
    }

    pub fn expires_in(&self) -> Duration {
        self.hold().time_left(|lease| lease.valid_until)
    }

    pub fn confirmed_for(&self) -> Duration {
        self.hold().time_left(|lease| lease.confirmed_until)
    }

    pub async fn fencing_token(&self) -> Result<u64, Error> {
        self.frame.hold.fencing_token().await
    }

    /// Frees the keys. The body must be over, or dropped.
    pub fn release(mut self) -> Releasing {
        let now = self.leave();
        Releasing::new(self, now)
    }

    /// Frees the keys of a hold that has ended, though its body runs on. After a shutdown the
    /// leases are still good, so the body keeps them.
    pub fn overrun(&mut self) {
        if !self.hold().was_shut_down() {
            self.abandon();
        }
    }

    /// Frees the keys without waiting for the backend, and with no cooldown.
    fn abandon(&mut self) {
        if !self.left {
            self.leave();
            self.hold().abandon(ExitReason::Stopped);
        }
    }

    pub(super) fn hold(&self) -> &Hold {
        &self.frame.hold
    }

    fn leave(&mut self) -> Moment {
        self.left = true;
        let (hold, now) = (self.hold(), self.hold().clock.now());
        if !hold.holds_nothing() {
            telemetry::released(&hold.name, hold.key_names(), now.since(hold.start));
        }
        now
    }
}

impl Drop for HoldGuard {
    fn drop(&mut self) {
        if self.left {
            return;
        }
        if self.hold().form == Form::BlockingGuard {
            // The hold reports a loss by itself, and nobody is left to return it to.
            _ = block_on(Self::new(self.frame.hold.clone(), false).release());
        } else {
            self.hold().cut_short();
            self.abandon();
        }
    }
}
