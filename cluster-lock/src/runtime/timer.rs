//! Deadlines for futures.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::Sleep;

use super::{Clock, Moment, Wakeup};

/// A timer for hand-written futures. It costs nothing until it has to wait.
#[derive(Default)]
pub(crate) struct Timer(State);

#[derive(Default)]
enum State {
    #[default]
    Unset,
    Real(#[expect(dead_code, reason = "dropping it calls the wake-up off")] Wakeup),
    Tokio {
        set_for: Moment,
        sleep: Pin<Box<Sleep>>,
    },
}

impl Timer {
    pub fn poll_until(&mut self, clock: Clock, moment: Moment, cx: &mut Context<'_>) -> Poll<()> {
        if moment == Moment::NEVER {
            return Poll::Pending;
        }
        while clock.now() < moment {
            match &mut self.0 {
                _ if clock == Clock::Real => {
                    self.0 = State::Real(Wakeup::new(moment, cx.waker().clone()));
                    return Poll::Pending;
                }
                // A timer that is set too early is left alone: most are dropped before they ring.
                State::Tokio { set_for, sleep } if *set_for <= moment => {
                    ready!(sleep.as_mut().poll(cx));
                    self.0 = State::Unset;
                }
                _ => {
                    let sleep = Box::pin(clock.sleep_until(moment));
                    self.0 = State::Tokio { set_for: moment, sleep };
                }
            }
        }
        Poll::Ready(())
    }
}

impl Clock {
    /// The output of `future`, or `None` if it is not ready by `deadline`.
    pub fn until<F: Future>(self, deadline: Moment, future: F) -> Until<F> {
        Until { future, clock: self, deadline, timer: Timer::default() }
    }

    /// The output of `future`, or `None` if it takes longer than `limit`.
    pub async fn within<T>(self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        self.until(self.now() + limit, future).await
    }
}

pin_project! {
    pub(crate) struct Until<F> {
        #[pin]
        future: F,
        clock: Clock,
        deadline: Moment,
        timer: Timer,
    }
}

impl<F: Future> Future for Until<F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.future.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => this.timer.poll_until(*this.clock, *this.deadline, cx).map(|()| None),
        }
    }
}
