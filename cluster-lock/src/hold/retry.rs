//! The one retry policy.
//!
//! A request that fails is sent again after a pause, which doubles from 4 ms to 256 ms. How long
//! that goes on is up to whoever needs the answer.

use std::future::pending;
use std::time::Duration;

use super::Engine;
use crate::backend::{Backend, Fault, Reply};
use crate::runtime::Moment;

/// Counts the failures of a request since its last answer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backoff(u8);

impl Backoff {
    const DOUBLINGS: u8 = 6;
    pub(super) const LONGEST: Self = Self(Self::DOUBLINGS);

    /// Counts a failure, and returns the pause before the next try.
    pub fn fail(&mut self) -> Duration {
        let pause = Duration::from_millis(4 << self.0);
        self.0 = Self::DOUBLINGS.min(self.0 + 1);
        pause
    }

    pub(super) fn has_failed(self) -> bool {
        self.0 > 0
    }
}

impl Engine {
    /// Repeats a request until it is answered, the backend is known to be down, or it is `deadline`.
    pub fn request<T: Send + 'static>(
        &self,
        deadline: Moment,
        send: impl Fn(&dyn Backend, Reply<T>),
    ) -> impl Future<Output = Result<T, Fault>> {
        self.request_unless(Fault::is_final, deadline, send)
    }

    /// Repeats a request until it is answered, `gives_up` on a fault, or it is `deadline`.
    pub async fn request_unless<T: Send + 'static>(
        &self,
        gives_up: impl Fn(&Fault) -> bool,
        deadline: Moment,
        send: impl Fn(&dyn Backend, Reply<T>),
    ) -> Result<T, Fault> {
        let mut backoff = Backoff::default();
        loop {
            let (reply, outcome) = Reply::channel();
            self.send(|backend| send(backend, reply));
            let outcome = self.clock.until(deadline, outcome).await;
            let outcome = outcome.unwrap_or_else(|| Err(Fault::silence()));
            self.note(&outcome);
            if outcome.as_ref().err().is_none_or(&gives_up) {
                return outcome;
            }
            let retry_at = deadline.min(self.clock.now() + backoff.fail());
            self.clock.until(retry_at, pending::<()>()).await;
            if retry_at == deadline {
                return outcome;
            }
        }
    }
}
