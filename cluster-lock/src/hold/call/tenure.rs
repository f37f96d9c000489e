//! The time during which a call is inside.

use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::time::Sleep;

use super::Release;
use super::chain::Link;
use super::hold::Hold;
use crate::hold::queue::Parting;
use crate::runtime::{Moment, Timer};
use crate::{Error, telemetry};

/// The owner of a [`Hold`]. Dropping it releases in the background.
pub(crate) struct Tenure {
    link: Link,
    timer: Timer,
    left: bool,
}

impl Tenure {
    pub(super) fn new(hold: Arc<Hold>) -> Self {
        Self { link: Link::new(hold), timer: Timer::default(), left: false }
    }

    /// Polls a body inside the call chain, unless the hold has ended.
    pub fn poll_guarded<T>(
        &mut self,
        cx: &mut Context<'_>,
        body: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Error>> {
        self.hold().check(self.hold().clock.now())?;
        if let Poll::Ready(output) = self.poll_unguarded(cx, body) {
            return Poll::Ready(Ok(output));
        }
        self.check(cx.waker())?;
        if self.hold().needs_a_timer() {
            let Hold { clock, deadline, .. } = *self.hold();
            ready!(self.timer.poll_until(clock, deadline, cx));
            self.hold().check(deadline)?;
        }
        Poll::Pending
    }

    /// Polls a body inside the call chain, whether or not the hold has ended.
    pub fn poll_unguarded<T>(
        &mut self,
        cx: &mut Context<'_>,
        body: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.link.within(|| body(cx))
    }

    /// Whether the hold has ended. If not, `waker` is woken when that may have changed.
    /// It takes the place of the waker given before.
    pub fn check(&self, waker: &Waker) -> Result<(), Error> {
        self.hold().watch(waker)
    }

    /// Sleeps until `duration` ends.
    pub fn deadline(&self) -> Sleep {
        self.hold().clock.sleep_until(self.hold().deadline)
    }

    pub fn expires_in(&self) -> Duration {
        self.hold().expires_in()
    }

    pub async fn fencing_token(&self) -> Result<u64, Error> {
        self.link.hold.fencing_token().await
    }

    /// Frees the keys. The body must be over, or dropped.
    pub fn release(mut self) -> Release {
        let now = self.leave();
        Release::new(self, now)
    }

    /// Frees the keys without waiting for the backend.
    pub fn abandon(&mut self) {
        if !self.left {
            self.leave();
            self.hold().abandon(Parting::Stopped);
        }
    }

    pub(super) fn hold(&self) -> &Hold {
        &self.link.hold
    }

    fn leave(&mut self) -> Moment {
        self.left = true;
        let (hold, now) = (self.hold(), self.hold().clock.now());
        telemetry::released(&hold.name, hold.keys(), now.since(hold.start));
        now
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.abandon();
    }
}
