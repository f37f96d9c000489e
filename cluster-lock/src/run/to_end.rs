//! A [`Run`] whose body goes on when its caller is dropped.
//!
//! The caller polls it like any other, so a call that is not dropped pays for a box and no task.

use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread;

use tokio::runtime::Handle;
use tracing::{Instrument, Span};

use super::{Gate, Run, Stage};
use crate::hold::Form;
use crate::runtime::current_runtime;
use crate::{Error, telemetry};

/// Like [`Run`], but once the body has started it runs to its end though this future is dropped.
///
/// # Cancel safety
///
/// Dropped while it waits for admission, it just leaves. Dropped later, the body moves to a task of
/// its own with its lock and its tracing span, and its output is discarded. `duration`, a lost
/// lease, a shutdown and the end of its runtime still stop it.
#[must_use = "futures do nothing unless they are awaited"]
pub struct RunToEnd<F: Future<Output: Send> + Send + 'static> {
    /// `None` once it has ended.
    run: Option<Pin<Box<Run<F>>>>,
    /// Where it was first polled. A destructor may have neither.
    origin: Option<(Handle, Span)>,
}

impl<F: Future<Output: Send> + Send + 'static> RunToEnd<F> {
    pub(crate) fn new(mut gate: Gate, body: F) -> Self {
        gate.outlive_caller(Form::FutureToEnd);
        Self { run: Some(Box::pin(Run::new(gate, body))), origin: None }
    }
}

impl<F: Future<Output: Send> + Send + 'static> Future for RunToEnd<F> {
    type Output = Result<F::Output, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.origin.get_or_insert_with(|| (current_runtime(), Span::current()));
        let run = self.run.as_mut().expect("`RunToEnd` was polled after it had finished");
        let outcome = ready!(poll_logging_panics(run.as_mut(), cx));
        self.run = None;
        Poll::Ready(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl<F: Future<Output: Send> + Send + 'static> Drop for RunToEnd<F> {
    fn drop(&mut self) {
        if let (Some(mut run), Some((runtime, span))) = (self.run.take(), self.origin.take())
            && run.gate.is_unfinished()
        {
            let rest = poll_fn(move |cx| poll_logging_panics(run.as_mut(), cx).map(drop));
            runtime.spawn(rest.instrument(span));
        }
    }
}

fn poll_logging_panics<F: Future>(
    future: Pin<&mut F>,
    cx: &mut Context<'_>,
) -> Poll<thread::Result<F::Output>> {
    match catch_unwind(AssertUnwindSafe(|| future.poll(cx))) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => {
            telemetry::panicked(&*panic);
            Poll::Ready(Err(panic))
        }
    }
}

impl Gate {
    /// Whether the body of a call that has been polled has started and not returned.
    fn is_unfinished(&self) -> bool {
        match &self.stage {
            Stage::Guarded(guard) | Stage::Overrunning(guard) => guard.is_unfinished(),
            Stage::Unguarded => true,
            _ => false,
        }
    }
}

impl<F: Future<Output: Send> + Send + 'static> fmt::Debug for RunToEnd<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunToEnd").finish_non_exhaustive()
    }
}
