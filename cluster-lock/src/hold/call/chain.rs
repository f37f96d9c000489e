//! The call chain: the holds whose bodies are being polled on this thread.
//!
//! A hold is in the chain only during a poll of its body. So calls that merely share a task with
//! it, as under `join!`, are not nested in it, and nor is anything that it spawns.

use std::sync::Arc;
use std::time::Duration;

use tokio::task;

use super::hold::Hold;
use crate::Error;
use crate::hold::queue::Occupant;

/// How often a blocking body looks whether its lease is confirmed again. A hold wakes only its own
/// call, which may be on another thread.
const LOOK_EVERY: Duration = Duration::from_millis(10);

scoped_tls::scoped_thread_local!(static INNERMOST: Frame);

pub(super) struct Frame {
    pub hold: Arc<Hold>,
    /// A body may drive other tasks within its own poll, as a `LocalSet` does.
    task: Option<task::Id>,
}

impl Frame {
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
    let ours = |frame: &Frame| (frame.task == task::try_id()).then(|| frame.hold.clone());
    INNERMOST.is_set().then(|| INNERMOST.with(ours))?
}

/// The holds of the call chain, as their entries know them.
pub(in crate::hold) fn occupants() -> Vec<Arc<dyn Occupant>> {
    innermost().iter().flat_map(Hold::and_outer).map(|hold| hold.clone() as _).collect()
}

/// The fencing token of the innermost lock, or failing that of the innermost permit.
pub(crate) async fn fencing_token() -> Result<u64, Error> {
    let innermost = required_by("fencing_token")?;
    let lock = innermost.and_outer().find(|hold| hold.is_lock());
    let hold = lock.or_else(|| innermost.and_outer().find(|hold| !hold.holds_nothing()));
    hold.unwrap_or(&innermost).fencing_token().await
}

/// Whether the innermost hold is not known to have ended.
pub(crate) fn is_held() -> bool {
    innermost().is_some_and(|hold| hold.check(hold.clock.now()).is_ok())
}

/// Blocks until the innermost hold has a fresh confirmation, or has ended.
pub(crate) fn wait_until_confirmed() -> Result<(), Error> {
    let hold = required_by("confirmed_blocking")?;
    loop {
        let now = hold.clock.now();
        if now < hold.check(now)? {
            return Ok(());
        }
        std::thread::sleep(LOOK_EVERY);
    }
}

/// From here on the innermost body counts as having returned, though it is still polled.
#[cfg(feature = "tower")]
pub(crate) fn mark_finished() {
    if let Some(hold) = innermost() {
        hold.unfinished.store(false, std::sync::atomic::Ordering::Relaxed);
    }
}

fn required_by(function: &'static str) -> Result<Arc<Hold>, Error> {
    const CAUSE: &str = "it is called outside any lock; a spawned task inherits none";
    innermost().ok_or_else(|| Error::config(function, CAUSE))
}
