//! The call chain: the holds whose bodies are being polled on this thread.
//!
//! A hold is in the chain only during a poll of its body. So calls that merely share a task with
//! it, as under `join!`, are strangers, and so is anything that it spawns.

use std::sync::Arc;

use tokio::task;

use super::hold::Hold;

scoped_tls::scoped_thread_local!(static INNERMOST: Link);

pub(super) struct Link {
    pub hold: Arc<Hold>,
    /// A body may drive other tasks within its own poll, as a `LocalSet` does.
    task: Option<task::Id>,
}

impl Link {
    pub fn new(hold: Arc<Hold>) -> Self {
        Self { hold, task: None }
    }

    /// Puts the hold in the chain for one poll.
    pub fn within<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        self.task = task::try_id();
        INNERMOST.set(self, poll)
    }
}

pub(super) fn innermost() -> Option<Arc<Hold>> {
    let ours = |link: &Link| (link.task == task::try_id()).then(|| link.hold.clone());
    INNERMOST.is_set().then(|| INNERMOST.with(ours))?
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
