//! Waiting, for a short while, until the backend has freed a call's keys.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::{Form, HoldGuard};
use crate::hold::queue::{Loss, Parting};
use crate::runtime::Moment;
use crate::{Error, telemetry};

/// Ends with the reason why the hold did not last, if it did not.
pub(crate) struct Release {
    guard: HoldGuard,
    outcome: Result<(), Box<Error>>,
    /// The places whose release is unanswered.
    pending: SmallVec<[(usize, oneshot::Receiver<bool>); 1]>,
}

impl Release {
    pub(super) fn new(guard: HoldGuard, now: Moment) -> Self {
        let hold = guard.hold();
        let outcome = hold.check(now).map(drop);
        let mut pending = SmallVec::new();
        hold.cut_short();
        if let Err(Error::Lost { .. } | Error::Config { .. }) = outcome {
            // The backend may be out of reach, and the caller should hear of the loss now.
            hold.abandon(Parting::Stopped);
        } else {
            let parting = if outcome.is_ok() { Parting::Returned } else { Parting::Stopped };
            let in_background = hold.form == Form::BlockingGuard;
            hold.leave(parting, |index, place| {
                let intact = place.slot.vacate(place.seat, parting, in_background, now);
                pending.extend(intact.map(|intact| (index, intact)));
            });
        }
        Self { guard, outcome: outcome.map_err(Box::new), pending }
    }
}

impl Future for Release {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        while let Some((place, intact)) = this.pending.last_mut() {
            if ready!(Pin::new(intact).poll(cx)) == Ok(false) && this.outcome.is_ok() {
                let error = this.guard.hold().lost(*place, Loss::Gone);
                telemetry::stopped(&this.guard.hold().name, &error);
                this.outcome = Err(error.into());
            }
            this.pending.pop();
        }
        Poll::Ready(std::mem::replace(&mut this.outcome, Ok(())).map_err(|error| *error))
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        for (place, intact) in &mut self.pending {
            if intact.try_recv().is_err() {
                let place = &self.guard.hold().places[*place];
                place.slot.hurry(place.seat);
            }
        }
    }
}
