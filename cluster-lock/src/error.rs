//! The one error type of this crate.

use std::fmt::{self, Display};
use std::io;
use std::time::Duration;

/// Why a guarded call was refused or stopped.
///
/// Messages name the key and the cause. They never hold a password, and control
/// characters in a key are escaped.
///
/// ```
/// use cluster_lock::Error;
///
/// fn worth_retrying(error: &Error) -> bool {
///     !error.body_started() && matches!(error, Error::Busy { .. } | Error::Unavailable { .. })
/// }
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The lock was held for the whole `timeout`.
    #[error("the lock {key:?} is held{}", HeldBy(.holder.as_deref()))]
    #[non_exhaustive]
    Busy {
        /// The key that was asked for.
        key: String,
        /// Who held it, where the backend can tell.
        holder: Option<Box<crate::Holder>>,
    },

    /// Every permit was held for the whole `timeout`.
    #[error("all {max} permits for {key:?} are held")]
    #[non_exhaustive]
    AtCapacity {
        /// The key that was asked for.
        key: String,
        /// The number of permits.
        max: u32,
    },

    /// The quota is spent.
    #[error("the rate limit for {key:?} is spent; retry in {retry_after:.1?}")]
    #[non_exhaustive]
    RateLimited {
        /// The key that was asked for.
        key: String,
        /// How long until this call would be admitted, if no other comes first.
        retry_after: Duration,
    },

    /// A call with `once_per` has succeeded on this key, and its period has not ended.
    #[error("the work under {key:?} is already done")]
    #[non_exhaustive]
    AlreadyDone {
        /// The key that is marked done.
        key: String,
    },

    /// The body outran `duration`.
    #[error(
        "{key:?} was held for its whole duration of {duration:?}, so its body was stopped or told \
         to stop; for longer work, raise `duration` or write `duration = \"forever\"`"
    )]
    #[non_exhaustive]
    Expired {
        /// The key that was held.
        key: String,
        /// The longest hold that was allowed.
        duration: Duration,
    },

    /// The lease could not be kept while the body ran, or the grace of a shutdown ended.
    #[error("the lease on {key:?} was lost: {cause}")]
    #[non_exhaustive]
    Lost {
        /// The key that was held.
        key: String,
        /// What ended the lease.
        cause: String,
        /// Whether the body had begun. Only a nested or a blocking call can be lost before it has.
        started: bool,
    },

    /// A plain lock was asked for inside a shared lock on the same key, so it would wait for itself.
    #[error(
        "the plain lock {key:?} is asked for inside a shared lock on the same key; take the plain lock first"
    )]
    #[non_exhaustive]
    Deadlock {
        /// The key that was asked for.
        key: String,
    },

    /// The backend could not be reached in time.
    #[error("the backend is unavailable for {key:?}: {cause}")]
    #[non_exhaustive]
    Unavailable {
        /// The key that was asked for.
        key: String,
        /// The last failure.
        cause: String,
    },

    /// The client has been [shut down](crate::shutdown), so the body did not run.
    #[error("the call was refused because its client is shutting down")]
    ShuttingDown,

    /// The key could not be built.
    #[error("invalid key: {cause}")]
    #[non_exhaustive]
    Key {
        /// What is wrong with it.
        cause: String,
    },

    /// A setting is wrong, the server rejects the credentials, the process was forked after its
    /// first call, or a function that needs a lock is called outside one.
    #[error("invalid {setting}: {cause}")]
    #[non_exhaustive]
    Config {
        /// The option, environment variable or function at fault.
        setting: &'static str,
        /// What is wrong with it.
        cause: String,
    },
}

impl Error {
    /// Whether the body of the guard that raised this error may have begun.
    ///
    /// If not, that body has done nothing. With nested guards this speaks of the inner body alone:
    /// an outer one that passes the error on with `?` has begun.
    pub fn body_started(&self) -> bool {
        matches!(self, Self::Expired { .. } | Self::Lost { started: true, .. })
    }

    /// Whether a healthy backend turned the call away: `Busy`, `AtCapacity`, `RateLimited` or
    /// `AlreadyDone`.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::Busy { .. }
                | Self::AtCapacity { .. }
                | Self::RateLimited { .. }
                | Self::AlreadyDone { .. }
        )
    }
}

/// Constructors, for testing code that handles errors. The variants may gain fields, so they cannot
/// be written out.
///
/// ```
/// use cluster_lock::Error;
/// use std::time::Duration;
///
/// let second = Duration::from_secs(1);
/// let refusals = [
///     Error::busy("shop:7"),
///     Error::held_by("shop:7", "restock"),
///     Error::at_capacity("reports", 10),
///     Error::rate_limited("ann", second),
///     Error::already_done("hook:7"),
/// ];
/// assert!(refusals.iter().all(Error::is_refusal));
///
/// let cut_short = [Error::expired("shop:7", second), Error::lost("shop:7", "revoked", true)];
/// assert!(cut_short.iter().all(Error::body_started));
///
/// let others = [
///     Error::deadlock("shop:7"),
///     Error::unavailable("shop:7", "connection refused"),
///     Error::ShuttingDown,
///     Error::key("it is empty"),
///     Error::config("timeout", "it is negative"),
/// ];
/// assert!(others.iter().all(|error| !error.is_refusal() && !error.body_started()));
/// ```
impl Error {
    /// A [`Busy`](Self::Busy) whose holder is unknown.
    pub fn busy(key: impl Display) -> Self {
        Self::Busy { key: key.to_string(), holder: None }
    }

    /// A [`Busy`](Self::Busy) whose holder is a call with this `name`, in this process since now.
    pub fn held_by(key: impl Display, name: &str) -> Self {
        let holder = crate::Holder::here(name, std::time::SystemTime::now());
        Self::Busy { key: key.to_string(), holder: Some(holder.into()) }
    }

    /// An [`AtCapacity`](Self::AtCapacity).
    pub fn at_capacity(key: impl Display, max: u32) -> Self {
        Self::AtCapacity { key: key.to_string(), max }
    }

    /// A [`RateLimited`](Self::RateLimited).
    pub fn rate_limited(key: impl Display, retry_after: Duration) -> Self {
        Self::RateLimited { key: key.to_string(), retry_after }
    }

    /// An [`AlreadyDone`](Self::AlreadyDone).
    pub fn already_done(key: impl Display) -> Self {
        Self::AlreadyDone { key: key.to_string() }
    }

    /// An [`Expired`](Self::Expired).
    pub fn expired(key: impl Display, duration: Duration) -> Self {
        Self::Expired { key: key.to_string(), duration }
    }

    /// A [`Lost`](Self::Lost). `started` says whether the body had begun.
    pub fn lost(key: impl Display, cause: impl Display, started: bool) -> Self {
        Self::Lost { key: key.to_string(), cause: cause.to_string(), started }
    }

    /// A [`Deadlock`](Self::Deadlock).
    pub fn deadlock(key: impl Display) -> Self {
        Self::Deadlock { key: key.to_string() }
    }

    /// An [`Unavailable`](Self::Unavailable).
    pub fn unavailable(key: impl Display, cause: impl Display) -> Self {
        Self::Unavailable { key: key.to_string(), cause: cause.to_string() }
    }

    /// A [`Key`](Self::Key).
    pub fn key(cause: impl Display) -> Self {
        Self::Key { cause: cause.to_string() }
    }

    /// A [`Config`](Self::Config).
    pub fn config(setting: &'static str, cause: impl Display) -> Self {
        Self::Config { setting, cause: cause.to_string() }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Busy { .. } | Error::AtCapacity { .. } => io::ErrorKind::ResourceBusy,
            Error::RateLimited { .. } => io::ErrorKind::QuotaExceeded,
            Error::AlreadyDone { .. } => io::ErrorKind::AlreadyExists,
            Error::Expired { .. } => io::ErrorKind::TimedOut,
            Error::Lost { .. } => io::ErrorKind::ConnectionAborted,
            Error::Deadlock { .. } => io::ErrorKind::Deadlock,
            Error::Unavailable { .. } | Error::ShuttingDown => io::ErrorKind::NotConnected,
            Error::Key { .. } | Error::Config { .. } => io::ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}

struct HeldBy<'a>(Option<&'a crate::Holder>);

impl Display for HeldBy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |holder| write!(f, " by {holder}"))
    }
}
