//! [`Run`] in two steps, for a body that lives in the annotated function's own frame.
//!
//! The compiler follows nested futures to a fixed depth to prove them `Send`. Holding the body in
//! a `Run` would spend seven levels of that on each annotated function; this way it is five.

use std::fmt;
use std::future::{Pending, poll_fn};
use std::pin::Pin;

use crate::run::Gate;
use crate::{Error, Run, RunToEnd};

/// A guarded call that borrows its body. It is declared before the body, and so dropped after it.
pub struct InlineRun(Gate);

impl InlineRun {
    /// Takes over a run whose own body is never polled.
    #[inline]
    pub fn new(run: Run<Pending<()>>) -> Self {
        Self(run.gate)
    }

    /// Waits for admission, and runs the body for as long as it may.
    pub fn run_body<F: Future>(
        &mut self,
        mut body: Pin<&mut F>,
    ) -> impl Future<Output = Option<F::Output>> {
        poll_fn(move |cx| {
            let mut output = None;
            let over = self
                .0
                .poll_body(cx, &mut |cx| body.as_mut().poll(cx).map(|done| output = Some(done)));
            over.map(|()| output)
        })
    }

    /// Frees what is held. The body must have been dropped.
    pub fn finish<T>(&mut self, mut output: Option<T>) -> impl Future<Output = Result<T, Error>> {
        poll_fn(move |cx| self.0.poll_outcome(cx, &mut output))
    }
}

/// Takes over a run for `on_drop = "finish"`. The compiler shows this name if a bound is not met.
pub fn on_drop_finish<F>(run: Run<Pending<()>>, body: F) -> RunToEnd<F>
where
    F: Future<Output: Send> + Send + 'static,
{
    RunToEnd::new(run.gate, body)
}

/// Takes over a run for `blocking`.
pub fn run_blocking<T>(run: Run<Pending<()>>, body: impl FnOnce() -> T) -> Result<T, Error> {
    run.gate.run_here(body)
}

impl fmt::Debug for InlineRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InlineRun").finish_non_exhaustive()
    }
}
