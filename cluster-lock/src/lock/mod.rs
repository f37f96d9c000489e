//! The public face of locks, permits and elections: their builders, and a guard.

mod concurrency;
mod election;
mod guard;
mod mutex;
mod once;
mod options;
mod request;

pub use concurrency::ConcurrencyLimit;
pub use election::{Election, Leader};
pub use guard::Guard;
pub use mutex::Lock;
pub use once::{Marking, Once, Outcome, RunOnce};
pub(crate) use options::{Options, option_methods};
#[cfg(feature = "tower")]
pub(crate) use request::Request;

use crate::Error;

/// A number above any given to an earlier holder of the innermost lock's keys.
///
/// No lease can stop a process that is paused in the middle of a write. Send this token with the
/// write, and have the store refuse a token below the highest it has seen. The token fits an SQL
/// `BIGINT`. The first call in a body asks the backend, and later ones return the same number.
/// Only after a nested list with further keys has drawn its own do they return a higher one.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
/// # let client = cluster_lock::Client::builder().url("memory://").build()?;
/// let first = client.lock("ledger").run(cluster_lock::fencing_token()).await??;
/// let second = client.lock("ledger").run(cluster_lock::fencing_token()).await??;
/// assert!(second > first);
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Error::Config`] outside a guarded body, [`Error::Lost`] or [`Error::Expired`] if the lock is
/// no longer held, and [`Error::Unavailable`] after an outage of half the lease (at least 4.5 s),
/// or if a limit let the call in without a permit.
pub async fn fencing_token() -> Result<u64, Error> {
    crate::hold::chain::fencing_token().await
}

/// [`fencing_token`], for a blocking body.
///
/// # Errors
///
/// Those of [`fencing_token`].
pub fn fencing_token_blocking() -> Result<u64, Error> {
    crate::runtime::block_on(fencing_token())
}

/// Blocks until it is safe for a blocking body to act on its lock: at once, unless a renewal is
/// overdue.
///
/// Nothing can pause or stop such a body, so call this before each write, and return if it fails.
///
/// ```
/// use cluster_lock::{Error, cluster_lock, confirmed_blocking};
///
/// #[cluster_lock("'index'", blocking)]
/// fn rebuild(pages: u32) -> Result<(), Error> {
///     for page in 0..pages {
///         confirmed_blocking()?;
///         write(page);
///     }
///     Ok(())
/// }
/// # fn write(_page: u32) {}
/// # cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
/// rebuild(10)?;
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
///
/// [`Error::Lost`] or [`Error::Expired`] if its hold or one around it has ended, and
/// [`Error::Config`] outside a guarded body.
pub fn confirmed_blocking() -> Result<(), Error> {
    crate::hold::chain::wait_until_confirmed()
}
