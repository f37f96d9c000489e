//! The future that runs a body under a lock or a limit.
//!
//! [`to_end`] lets it outlive its caller, and [`blocking`] takes a closure through the same gate.

mod blocking;
mod to_end;

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;

pub use to_end::RunToEnd;

use crate::hold::{Admission, Form, HoldGuard, Releasing};
use crate::{Error, OnLost};

pin_project! {
    /// Waits for admission, runs a body, and frees what it held.
    ///
    /// The output is the body's, or the reason why it was refused or stopped.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped at any point. The body is dropped first, and the key is then freed in
    /// the background: after the [`cooldown`](crate::Lock::cooldown), if the body had started.
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct Run<F: Future> {
        // Fields are dropped in this order, so the body never outlives its lock.
        #[pin]
        body: Option<F>,
        output: Option<F::Output>,
        pub(crate) gate: Gate,
    }
}

/// All that does not depend on the type of the body, so that it is compiled once.
pub(crate) struct Gate {
    stage: Stage,
    on_lost: OnLost,
    /// The form of a body that is yet to be admitted, if it can outlive its caller.
    outliving: Option<Form>,
}

/// The large stages are boxed, so that a call which holds a lock for long does not carry them.
enum Stage {
    Waiting(Box<Admission>),
    Checking(BoxFuture<'static, Result<(), Error>>),
    Refused(Error),
    Guarded(HoldGuard),
    /// The hold has ended, and the body is allowed to finish.
    Overrunning(HoldGuard),
    Unguarded,
    Releasing(Releasing),
    Done,
}

impl<F: Future> Run<F> {
    pub(crate) fn unguarded(body: F) -> Self {
        Self::new(Stage::Unguarded.into(), body)
    }

    pub(crate) fn new(gate: Gate, body: F) -> Self {
        Self { body: Some(body), output: None, gate }
    }
}

impl<F: Future> Future for Run<F> {
    type Output = Result<F::Output, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if this.body.is_some() {
            ready!(this.gate.poll_body(cx, &mut |cx| {
                let Some(body) = this.body.as_mut().as_pin_mut() else {
                    return Poll::Ready(());
                };
                body.poll(cx).map(|output| *this.output = Some(output))
            }));
            this.body.set(None);
        }
        this.gate.poll_outcome(cx, this.output)
    }
}

impl From<Stage> for Gate {
    fn from(stage: Stage) -> Self {
        Self { stage, on_lost: OnLost::Cancel, outliving: None }
    }
}

impl Gate {
    /// Holds the keys while the body runs.
    #[inline]
    pub(crate) fn holding(admission: Admission, on_lost: OnLost) -> Self {
        Self { stage: Stage::Waiting(Box::new(admission)), on_lost, outliving: None }
    }

    /// Runs the body if the check admits it, and holds nothing meanwhile.
    pub(crate) fn checking(check: BoxFuture<'static, Result<(), Error>>) -> Self {
        Stage::Checking(check).into()
    }

    pub(crate) fn refusing(error: Error) -> Self {
        Stage::Refused(error).into()
    }

    /// Says what will run, if that is not a future which is dropped with its caller.
    fn set_form(&mut self, form: Form) {
        if let Stage::Waiting(admission) = &mut self.stage {
            admission.set_form(form);
        }
    }

    /// Like [`Self::set_form`], for a body that goes on when its caller is dropped.
    fn outlive_caller(&mut self, form: Form) {
        self.set_form(form);
        self.outliving = Some(form);
    }

    /// Ready when the call is admitted or refused.
    fn poll_admission(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.stage {
            Stage::Waiting(admission) => {
                self.stage = ready!(admission.poll(cx)).map_or_else(Stage::Refused, Stage::Guarded);
            }
            Stage::Checking(check) => {
                let checked = ready!(check.as_mut().poll(cx));
                self.stage = checked.map_or_else(Stage::Refused, |()| Stage::Unguarded);
            }
            _ => {}
        }
        // A body that holds nothing must still not outlive the holds around it.
        if let (Some(form), Stage::Unguarded) = (self.outliving.take(), &self.stage)
            && let Some(guard) = HoldGuard::of_nothing(form)
        {
            self.stage = guard.map_or_else(Stage::Refused, Stage::Guarded);
        }
        Poll::Ready(())
    }

    /// Ready when the body has finished, or must not be polled again.
    pub(crate) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<()> {
        ready!(self.poll_admission(cx));
        loop {
            self.stage = match &mut self.stage {
                Stage::Guarded(guard) => match ready!(guard.poll_guarded(cx, &mut *body)) {
                    Err(_) if self.on_lost == OnLost::Finish => self.take().overrun(),
                    _ => return Poll::Ready(()),
                },
                Stage::Overrunning(guard) => return guard.poll_unguarded(cx, body),
                Stage::Unguarded => return body(cx),
                _ => return Poll::Ready(()),
            };
        }
    }

    /// The call's result, once what it held is free. `output` is the body's, if it finished.
    pub(crate) fn poll_outcome<T>(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut Option<T>,
    ) -> Poll<Result<T, Error>> {
        let outcome = ready!(self.poll_exit(cx));
        Poll::Ready(match (output.take(), outcome) {
            (Some(output), Ok(())) => Ok(output),
            (Some(output), Err(_)) if self.on_lost == OnLost::Finish => Ok(output),
            (_, Err(error)) => Err(error),
            (None, Ok(())) => panic!("`Run` was polled after it had finished"),
        })
    }

    /// Frees what is held. The body must have been dropped.
    fn poll_exit(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if matches!(self.stage, Stage::Guarded(_))
            && let Stage::Guarded(guard) = self.take()
        {
            self.stage = Stage::Releasing(guard.release());
        }
        let released = match &mut self.stage {
            Stage::Releasing(release) => ready!(Pin::new(release).poll(cx)),
            _ => Ok(()),
        };
        Poll::Ready(match self.take() {
            Stage::Refused(error) => Err(error),
            _ => released,
        })
    }

    fn take(&mut self) -> Stage {
        mem::replace(&mut self.stage, Stage::Done)
    }
}

impl Stage {
    /// Lets the body go on, though its hold has ended.
    fn overrun(self) -> Self {
        match self {
            Self::Guarded(mut guard) => {
                guard.overrun();
                Self::Overrunning(guard)
            }
            other => other,
        }
    }
}

impl<F: Future> fmt::Debug for Run<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}
