//! The call chain: the holds whose bodies are being polled on this thread.
//!
//! A hold is in the chain only during a poll of its body. So calls that merely share a task with
//! it, as under `join!`, are strangers, and so is anything that it spawns.

use std::cell::RefCell;
use std::sync::Arc;

use tokio::task;

use super::hold::Hold;

thread_local! {
    static INNERMOST: RefCell<Option<Link>> = const { RefCell::new(None) };
}

struct Link {
    hold: Arc<Hold>,
    /// A body may drive other tasks within its own poll, as a `LocalSet` does.
    task: Option<task::Id>,
}

pub(super) fn innermost() -> Option<Arc<Hold>> {
    INNERMOST.with_borrow(|link| {
        let link = link.as_ref().filter(|link| link.task == task::try_id())?;
        Some(link.hold.clone())
    })
}

pub(super) fn within<T>(hold: &Arc<Hold>, poll: impl FnOnce() -> T) -> T {
    struct Restore(Option<Link>);

    impl Drop for Restore {
        fn drop(&mut self) {
            INNERMOST.replace(self.0.take());
        }
    }

    let _restore =
        Restore(INNERMOST.replace(Some(Link { hold: hold.clone(), task: task::try_id() })));
    poll()
}

/// The fencing token of the innermost lock, or failing that of the innermost permit.
pub(crate) async fn fencing_token() -> Result<u64, crate::Error> {
    let outside = || {
        crate::Error::config(
            "fencing_token",
            "it is called outside any lock; a spawned task inherits none",
        )
    };
    let innermost = innermost().ok_or_else(outside)?;
    let hold = innermost.and_outer().find(|hold| hold.is_lock()).unwrap_or(&innermost);
    hold.fencing_token().await
}
