//! Waiting, for a short while, until the backend has freed a call's keys.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::{Form, HoldGuard};
use crate::hold::queue::{AwaitedBy, ExitReason, Loss};
use crate::runtime::Moment;
use crate::{Error, Release, telemetry};

/// Ends with the reason why the hold did not last, if it did not.
pub(crate) struct Releasing {
    guard: HoldGuard,
    outcome: Result<(), Box<Error>>,
    /// How many releases it waits for, or zero once they are all over.
    awaited: usize,
}

impl Releasing {
    pub(super) fn new(guard: HoldGuard, now: Moment) -> Self {
        let hold = guard.hold();
        let outcome = hold.check(now).map(drop);
        let mut awaited = 0;
        hold.cut_short();
        if let Err(Error::Lost { .. } | Error::Config { .. }) = outcome {
            // The backend may be out of reach, and the caller should hear of the loss now.
            hold.abandon(ExitReason::Stopped);
        } else {
            let reason = if outcome.is_ok() { ExitReason::Returned } else { ExitReason::Stopped };
            let by = match (hold.release, reason) {
                (Release::Background, ExitReason::Returned) => AwaitedBy::NextCall,
                _ => AwaitedBy::Caller,
            };
            let on_keeper = hold.form == Form::BlockingGuard;
            hold.leave(reason, |held| {
                awaited += usize::from(held.slot.leave(held.lease, reason, by, on_keeper, now));
            });
        }
        Self { guard, outcome: outcome.map_err(Box::new), awaited }
    }
}

impl Future for Releasing {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let hold = this.guard.hold();
        if this.awaited > 0 {
            let mut state = hold.state.lock();
            if state.released < this.awaited {
                state.waker = Some(cx.waker().clone());
                return Poll::Pending;
            }
            this.awaited = 0;
            let gone = state.gone.filter(|_| this.outcome.is_ok());
            drop(state);
            if let Some(index) = gone {
                let error = hold.lost(index.into(), Loss::Gone);
                telemetry::stopped(&hold.name, &error);
                return Poll::Ready(Err(error));
            }
        }
        Poll::Ready(std::mem::replace(&mut this.outcome, Ok(())).map_err(|error| *error))
    }
}

impl Drop for Releasing {
    fn drop(&mut self) {
        if self.awaited > 0 {
            self.guard.hold().keys.iter().for_each(|held| held.slot.detach_release(held.lease));
        }
    }
}
