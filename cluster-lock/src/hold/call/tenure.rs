//! The time during which a call is inside.

use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::time::Sleep;

use super::hold::Hold;
use super::{Release, chain};
use crate::hold::queue::Parting;
use crate::runtime::Timer;
use crate::{Error, telemetry};

/// The owner of a [`Hold`]. Dropping it releases in the background.
pub(crate) struct Tenure {
    hold: Arc<Hold>,
    timer: Timer,
    left: bool,
}

impl Tenure {
    pub(super) fn new(hold: Arc<Hold>) -> Self {
        Self { hold, timer: Timer::default(), left: false }
    }

    /// Polls a body inside the call chain, unless the hold has ended.
    pub fn poll_guarded<T>(
        &mut self,
        cx: &mut Context<'_>,
        body: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Error>> {
        self.hold.check(self.hold.clock.now())?;
        if let Poll::Ready(output) = self.poll_unguarded(cx, body) {
            return Poll::Ready(Ok(output));
        }
        self.check(cx.waker())?;
        if self.hold.needs_a_timer() {
            ready!(self.timer.poll_until(self.hold.clock, self.hold.deadline, cx));
            self.hold.check(self.hold.deadline)?;
        }
        Poll::Pending
    }

    /// Polls a body inside the call chain, whether or not the hold has ended.
    pub fn poll_unguarded<T>(
        &self,
        cx: &mut Context<'_>,
        body: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        chain::within(&self.hold, || body(cx))
    }

    /// Whether the hold has ended. If not, `waker` is woken when that may have changed.
    /// It takes the place of the waker given before.
    pub fn check(&self, waker: &Waker) -> Result<(), Error> {
        self.hold.watch(waker)
    }

    /// Sleeps until `duration` ends.
    pub fn deadline(&self) -> Sleep {
        self.hold.clock.sleep_until(self.hold.deadline)
    }

    pub fn expires_in(&self) -> Duration {
        self.hold.expires_in()
    }

    pub async fn fencing_token(&self) -> Result<u64, Error> {
        self.hold.fencing_token().await
    }

    /// Frees the keys. The body must be over, or dropped.
    pub fn release(&mut self) -> Release {
        let now = self.hold.clock.now();
        self.left = true;
        telemetry::released(&self.hold.name, self.hold.keys(), now.since(self.hold.start));
        Release::new(self.hold.clone(), now)
    }

    /// Frees the keys without waiting for the backend.
    pub fn abandon(&mut self) {
        if !std::mem::replace(&mut self.left, true) {
            let held = self.hold.clock.now().since(self.hold.start);
            telemetry::released(&self.hold.name, self.hold.keys(), held);
            self.hold.abandon(Parting::Stopped);
        }
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.abandon();
    }
}
