//! Waiting for one of this crate's futures by blocking the thread.
//!
//! The thread may belong to a runtime, which then cannot run its timers or connections. So while
//! it waits here, whatever would have gone to that runtime goes to the keeper.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use tokio::task::coop;

thread_local!(static BLOCKED: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is inside [`block_on`].
#[inline]
pub(crate) fn is_blocked() -> bool {
    BLOCKED.get()
}

/// Unlike tokio's, it works with no runtime and inside one. `future` must run no user's body.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let _blocked = Blocked { before: BLOCKED.replace(true) };
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    // A task whose budget is spent is woken only after it has yielded, which this one cannot do.
    let mut future = pin!(coop::unconstrained(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

struct Blocked {
    before: bool,
}

impl Drop for Blocked {
    fn drop(&mut self) {
        BLOCKED.set(self.before);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
