//! Plain locks, shared locks and permits behind one type, so that a test is written once for all.

use cluster_lock::{Client, ConcurrencyLimit, Error, Guard, Lock, OnLost, Run, RunToEnd, Time};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    Plain,
    Shared,
    Permit(u32),
}

impl Rule {
    /// A call with this rule. Like a lock, and unlike a limit, it waits by default.
    pub fn on(self, client: &Client, key: &str) -> Hold {
        match self {
            Self::Plain => Hold::Lock(client.lock(key)),
            Self::Shared => Hold::Lock(client.lock(key).shared()),
            Self::Permit(max) => Hold::Limit(client.concurrency_limit(key, max).timeout(120)),
        }
    }
}

/// The options that locks and concurrency limits have in common.
pub enum Hold {
    Lock(Lock),
    Limit(ConcurrencyLimit),
}

macro_rules! options {
    ($($option:ident($value:ty)),*) => {$(
        pub fn $option(self, value: $value) -> Self {
            match self {
                Self::Lock(lock) => Self::Lock(lock.$option(value)),
                Self::Limit(limit) => Self::Limit(limit.$option(value)),
            }
        }
    )*};
}

impl Hold {
    options!(
        timeout(impl Time),
        duration(impl Time),
        lease(impl Time),
        cooldown(impl Time),
        on_lost(OnLost)
    );

    pub fn run<F: Future>(self, body: F) -> Run<F> {
        match self {
            Self::Lock(lock) => lock.run(body),
            Self::Limit(limit) => limit.run(body),
        }
    }

    pub fn run_to_end<F: Future<Output: Send> + Send + 'static>(self, body: F) -> RunToEnd<F> {
        match self {
            Self::Lock(lock) => lock.run_to_end(body),
            Self::Limit(limit) => limit.run_to_end(body),
        }
    }

    pub async fn run_blocking<T: Send + 'static>(
        self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        match self {
            Self::Lock(lock) => lock.run_blocking(body).await,
            Self::Limit(limit) => limit.run_blocking(body).await,
        }
    }

    pub fn acquire_blocking(self) -> Result<Guard, Error> {
        match self {
            Self::Lock(lock) => lock.acquire_blocking(),
            Self::Limit(limit) => limit.acquire_blocking(),
        }
    }

    pub async fn acquire(self) -> Result<Guard, Error> {
        match self {
            Self::Lock(lock) => lock.acquire().await,
            Self::Limit(limit) => limit.acquire().await,
        }
    }

    /// Whether a single try is admitted. Panics on anything but this rule's own refusal.
    pub async fn is_free(self) -> bool {
        let is_lock = matches!(self, Self::Lock(_));
        match self.timeout(0).run(async {}).await {
            Ok(()) => true,
            Err(Error::Busy { .. }) if is_lock => false,
            Err(Error::AtCapacity { .. }) if !is_lock => false,
            Err(error) => panic!("expected an admission or a refusal, got {error:?}"),
        }
    }
}
