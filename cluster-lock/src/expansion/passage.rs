//! [`Run`] in two steps, for a body that lives in the annotated function's own frame.
//!
//! The compiler follows nested futures to a fixed depth to prove them `Send`. Holding the body in
//! a `Run` would spend seven levels of that on each annotated function; this way it is five.

use std::fmt;
use std::future::{Pending, poll_fn};
use std::pin::Pin;

use crate::run::Gate;
use crate::{Error, Run};

/// One call's way through a guard. Declared before the body, it is dropped after it.
pub struct Passage(Gate);

impl Passage {
    /// Takes over a run whose own body is never polled.
    #[inline]
    pub fn new(run: Run<Pending<()>>) -> Self {
        Self(run.gate)
    }

    /// Waits for admission, and runs the body for as long as it may.
    pub fn enter<F: Future>(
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
    pub fn leave<T>(&mut self, mut output: Option<T>) -> impl Future<Output = Result<T, Error>> {
        poll_fn(move |cx| self.0.poll_outcome(cx, &mut output))
    }
}

impl fmt::Debug for Passage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Passage").finish_non_exhaustive()
    }
}
