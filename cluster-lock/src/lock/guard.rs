//! Holding a lock or a permit without a body.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::task::Wake;
use std::time::Duration;

use tokio::sync::Notify;

use crate::Error;
use crate::hold::Tenure;

/// A lock or permit that is held until it is released or dropped, or its `duration` ends.
///
/// Nothing stops the code that holds a guard when its lease is lost, so prefer `run`, or race the
/// work against [`lost`](Self::lost). A guard is outside the call chain: asking for its key again
/// waits like any other caller.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
/// # let client = cluster_lock::Client::builder().url("memory://").build()?;
/// # async fn rebuild_index(_token: u64) {}
/// let guard = client.lock("index").acquire().await?;
/// tokio::select! {
///     () = rebuild_index(guard.fencing_token().await?) => {}
///     error = guard.lost() => return Err(error),
/// }
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping a guard releases it"]
pub struct Guard {
    tenure: Tenure,
    bell: OnceLock<Arc<Bell>>,
}

/// Passes the hold's one wake-up on to every task that waits in [`Guard::lost`].
#[derive(Default)]
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_waiters();
    }
}

impl Guard {
    pub(super) fn new(tenure: Tenure) -> Self {
        Self { tenure, bell: OnceLock::new() }
    }

    /// The [fencing token](crate::fencing_token) of this hold.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] or [`Error::Expired`] if it is no longer held, and [`Error::Unavailable`].
    pub async fn fencing_token(&self) -> Result<u64, Error> {
        self.tenure.fencing_token().await
    }

    /// Waits until the hold ends by itself, and returns [`Error::Lost`] or [`Error::Expired`].
    ///
    /// It is cancel safe.
    pub async fn lost(&self) -> Error {
        let bell = self.bell.get_or_init(Arc::default);
        loop {
            let rung = bell.0.notified();
            if let Err(error) = self.tenure.check(&bell.clone().into()) {
                return error;
            }
            tokio::select! {
                () = rung => {}
                () = self.tenure.deadline() => {}
            }
        }
    }

    /// How long the hold lasts if its lease is never renewed again, or zero once it has ended.
    ///
    /// It never reaches past `duration`. Work that takes time to stop can use it to stop early.
    pub fn expires_in(&self) -> Duration {
        self.tenure.expires_in()
    }

    /// Frees the key, and waits up to a second for the backend. A release that takes longer goes
    /// on in the background, as it does when the guard is dropped.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] or [`Error::Expired`] if the hold had ended before this call.
    pub async fn release(self) -> Result<(), Error> {
        self.tenure.release().await
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
