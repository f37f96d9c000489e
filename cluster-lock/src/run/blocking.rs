//! Running a closure under a lock or a limit.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::task::Poll;

use tracing::Span;

use super::{Gate, Stage};
use crate::hold::Form;
use crate::runtime::{block_on, current_runtime};
use crate::{Error, telemetry};

impl Gate {
    /// Waits for admission, runs `body` and frees what it held, all on this thread.
    pub(crate) fn run_here<T>(mut self, body: impl FnOnce() -> T) -> Result<T, Error> {
        self.set_form(Form::Blocking);
        // An empty body makes the checks that come before a first poll. The real one runs outside
        // `block_on`, where it has its own thread's runtime.
        let mut admitted = false;
        block_on(poll_fn(|cx| {
            self.poll_body(cx, &mut |_| {
                admitted = true;
                Poll::Ready(())
            })
        }));
        let mut output = admitted.then(|| match &mut self.stage {
            Stage::Guarded(guard) | Stage::Overrunning(guard) => guard.run_blocking(body),
            _ => body(),
        });
        let mut outcome = block_on(poll_fn(|cx| self.poll_outcome(cx, &mut output)));
        // A closure can lose its hold while it waits for a thread of the pool.
        if let Err(Error::Lost { started, .. }) = &mut outcome {
            *started = admitted;
        }
        outcome
    }

    /// Waits for admission, and then hands the hold to a thread of the runtime's blocking pool.
    pub(crate) async fn run_on_pool<T: Send + 'static>(
        mut self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.outlive_caller(Form::Blocking);
        poll_fn(|cx| self.poll_admission(cx)).await;
        if let Stage::Refused(error) = self.stage {
            return Err(error);
        }
        let span = Span::current();
        let thread = current_runtime().spawn_blocking(move || {
            let _entered = span.enter();
            catch_unwind(AssertUnwindSafe(|| self.run_here(body)))
                .inspect_err(|panic| telemetry::panicked(&**panic))
        });
        // The pool turns work away only while its runtime shuts down.
        thread.await.map_err(|_| Error::ShuttingDown)?.unwrap_or_else(|panic| resume_unwind(panic))
    }
}
