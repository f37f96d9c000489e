//! The options that locks and concurrency limits have in common.

use std::future::poll_fn;
use std::time::Duration;

use smallvec::SmallVec;

use crate::backend::{Name, Rule, Terms};
use crate::hold::{Admission, Plan};
use crate::key::Key;
use crate::{Client, Error, Guard, OnLost, OnUnavailable};

const LOCK_TIMEOUT: Duration = Duration::from_secs(120);
const DURATION: Duration = Duration::from_secs(300);
/// Anything shorter could not be renewed in time.
const SHORTEST_LEASE: Duration = Duration::from_millis(100);

/// A call that has not begun.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub client: Client,
    pub keys: SmallVec<[Key; 1]>,
    pub rule: Rule,
    pub name: Name,
    pub timeout: Option<Duration>,
    pub duration: Duration,
    pub lease: Duration,
    pub at_least: Duration,
    pub on_lost: OnLost,
    pub on_unavailable: OnUnavailable,
}

impl Request {
    pub fn new(client: &Client, keys: SmallVec<[Key; 1]>, rule: Rule) -> Self {
        Self {
            client: client.clone(),
            keys,
            rule,
            name: Name::default(),
            timeout: None,
            duration: DURATION,
            lease: client.default_lease(),
            at_least: Duration::ZERO,
            on_lost: OnLost::default(),
            on_unavailable: OnUnavailable::default(),
        }
    }

    /// Starts the clock. It must run in the caller's first poll, where its chain and runtime are.
    pub fn begin(self, chained: bool) -> Result<Admission, Error> {
        let waits = self.at_least.is_zero() && !matches!(self.rule, Rule::Permit { .. });
        let lease = self.lease.min(self.duration).max(SHORTEST_LEASE);
        let plan = Plan {
            client: self.client.id(),
            keys: self.keys,
            name: self.name,
            terms: Terms { rule: self.rule, lease, at_least: self.at_least },
            timeout: self.timeout.unwrap_or(if waits { LOCK_TIMEOUT } else { Duration::ZERO }),
            duration: self.duration,
            on_unavailable: self.on_unavailable,
        };
        Admission::new(self.client.engine(), plan, chained)
    }

    pub async fn acquire(self) -> Result<Guard, Error> {
        let mut admission = self.begin(false)?;
        poll_fn(|cx| admission.poll(cx)).await.map(Guard::new)
    }
}

/// The builder methods of a type that wraps `Result<Request, Error>`.
macro_rules! common_methods {
    () => {
        /// The longest wait for admission. `0` and `-1` mean one try.
        pub fn timeout(self, timeout: impl crate::Time) -> Self {
            self.set(crate::config::timeout(timeout), |request, timeout| {
                request.timeout = Some(timeout)
            })
        }

        /// The longest hold, from the body's start. The default is 300 s; `"forever"` lifts it.
        pub fn duration(self, duration: impl crate::Time) -> Self {
            self.set(crate::config::positive("duration", duration), |request, duration| {
                request.duration = duration
            })
        }

        /// How long a crashed holder blocks others. It is renewed while the body runs.
        ///
        /// The default is the client's. It is cut to `duration`, and raised to 100 ms.
        pub fn lease(self, lease: impl crate::Time) -> Self {
            self.set(crate::config::lease("lease", lease), |request, lease| request.lease = lease)
        }

        /// What [`run`](Self::run) does if the lease or `duration` ends before the body.
        pub fn on_lost(self, on_lost: crate::OnLost) -> Self {
            self.set(Ok(on_lost), |request, on_lost| request.on_lost = on_lost)
        }

        /// Runs `body` once it is admitted, and frees the key however it ends.
        ///
        /// Calls inside the body that ask this client for the same key enter at once.
        pub fn run<F: Future>(self, body: F) -> crate::Run<F> {
            crate::Run::holding(self.0, body)
        }

        /// Waits for admission, and returns a guard in place of running a body.
        ///
        /// # Errors
        ///
        /// A refusal at `timeout`, [`Error::Unavailable`], or what is wrong with the key or an option.
        pub async fn acquire(self) -> Result<crate::Guard, Error> {
            self.0?.acquire().await
        }

        fn set<T>(mut self, value: Result<T, Error>, apply: impl FnOnce(&mut Request, T)) -> Self {
            crate::config::set(&mut self.0, value, apply);
            self
        }
    };
}
pub(super) use common_methods;
