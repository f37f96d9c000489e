//! Holding a lock or a permit without a body.

use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::task::Wake;
use std::time::Duration;

use tokio::sync::Notify;

use crate::Error;
use crate::hold::HoldGuard;
use crate::runtime::block_on;

/// A lock or permit that is held until it is released or dropped, or its `duration` ends.
///
/// Nothing pauses or stops the code that holds a guard, so prefer `run`. Otherwise await
/// [`confirmed`](Self::confirmed) before each write, and race long work against
/// [`lost`](Self::lost). Unlike a body under `run`, code that holds a guard and asks for its key
/// again waits like any other caller.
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
    pub(super) hold: HoldGuard,
    /// The period, if it is from [`Lock::acquire_once`](crate::Lock::acquire_once).
    pub(super) once_per: Option<Duration>,
    bell: OnceLock<Arc<Bell>>,
}

/// Passes the hold's one wake-up on to every task that waits on a guard.
#[derive(Default)]
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_waiters();
    }
}

impl Guard {
    pub(super) fn new(hold: HoldGuard) -> Self {
        Self { hold, once_per: None, bell: OnceLock::new() }
    }

    /// The [fencing token](crate::fencing_token) of this hold.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] or [`Error::Expired`] if it is no longer held, and [`Error::Unavailable`].
    pub async fn fencing_token(&self) -> Result<u64, Error> {
        self.hold.fencing_token().await
    }

    /// Waits until the hold ends by itself, and returns [`Error::Lost`] or [`Error::Expired`].
    ///
    /// It is cancel safe.
    pub async fn lost(&self) -> Error {
        let Err(error) = self.watch(|_| None::<Infallible>).await;
        error
    }

    /// Waits until it is safe to act on the lock: at once, unless a renewal is overdue.
    ///
    /// This is the check that `run` makes before each poll of a body. It is cancel safe.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
    /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
    /// # async fn write(_page: u32) {}
    /// let guard = client.lock("index").acquire().await?;
    /// for page in 0..10 {
    ///     guard.confirmed().await?;
    ///     write(page).await;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] or [`Error::Expired`] if the hold ends first.
    pub async fn confirmed(&self) -> Result<(), Error> {
        self.watch(|confirmed| confirmed.then_some(())).await
    }

    /// How long the latest confirmation lasts, or zero while a renewal is overdue.
    ///
    /// It is at most 2 s on Redis and PostgreSQL, and never more than
    /// [`expires_in`](Self::expires_in).
    pub fn confirmed_for(&self) -> Duration {
        self.hold.confirmed_for()
    }

    /// How long the hold lasts if its lease is never renewed again, or zero once it has ended.
    ///
    /// It never reaches past `duration`. Work that takes time to stop can use it to stop early.
    pub fn expires_in(&self) -> Duration {
        self.hold.expires_in()
    }

    /// Frees the key, and waits up to a second for the backend. A release that takes longer goes
    /// on in the background, as it does when the guard is dropped. With
    /// [`Release::Background`](crate::Release::Background) it does not wait.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] or [`Error::Expired`] if the hold had ended before this call.
    pub async fn release(self) -> Result<(), Error> {
        self.hold.release().await
    }

    /// [`fencing_token`](Self::fencing_token), for code that is not async.
    ///
    /// # Errors
    ///
    /// Those of [`Self::fencing_token`].
    pub fn fencing_token_blocking(&self) -> Result<u64, Error> {
        block_on(self.fencing_token())
    }

    /// [`confirmed`](Self::confirmed), for code that is not async.
    ///
    /// # Errors
    ///
    /// Those of [`Self::confirmed`].
    pub fn confirmed_blocking(&self) -> Result<(), Error> {
        block_on(self.confirmed())
    }

    /// [`release`](Self::release), for code that is not async.
    ///
    /// # Errors
    ///
    /// Those of [`Self::release`].
    pub fn release_blocking(self) -> Result<(), Error> {
        block_on(self.release())
    }

    /// Waits until the hold ends, or `pick` makes something of whether it is confirmed.
    async fn watch<T>(&self, pick: impl Fn(bool) -> Option<T>) -> Result<T, Error> {
        let bell = self.bell.get_or_init(Arc::default);
        loop {
            let rung = bell.0.notified();
            if let Some(picked) = pick(self.hold.is_confirmed(&bell.clone().into())?) {
                return Ok(picked);
            }
            tokio::select! {
                () = rung => {}
                () = self.hold.deadline() => {}
            }
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
