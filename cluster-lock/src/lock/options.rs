//! The options that locks and concurrency limits have in common, apart from client and keys.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Name, Rule, Terms};
use crate::{OnLost, OnUnavailable, OnUnconfirmed, Release};

const LOCK_TIMEOUT: Duration = Duration::from_secs(120);
const DURATION: Duration = Duration::from_secs(300);
/// Anything shorter could not be renewed in time.
const SHORTEST_LEASE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub rule: Rule,
    pub name: Name,
    pub value: Option<Arc<str>>,
    pub timeout: Option<Duration>,
    pub duration: Duration,
    pub lease: Option<Duration>,
    pub at_least: Duration,
    pub cooldown: Option<Duration>,
    pub on_lost: OnLost,
    pub on_unavailable: OnUnavailable,
    pub on_unconfirmed: OnUnconfirmed,
    pub release: Release,
}

impl Options {
    #[inline]
    pub fn new(rule: Rule) -> Self {
        Self {
            rule,
            name: Name::default(),
            value: None,
            timeout: None,
            duration: DURATION,
            lease: None,
            at_least: Duration::ZERO,
            cooldown: None,
            on_lost: OnLost::default(),
            on_unavailable: OnUnavailable::default(),
            on_unconfirmed: OnUnconfirmed::default(),
            release: Release::default(),
        }
    }

    pub(super) fn timeout(&self) -> Duration {
        let waits = self.at_least.is_zero() && !matches!(self.rule, Rule::Permit { .. });
        self.timeout.unwrap_or(if waits { LOCK_TIMEOUT } else { Duration::ZERO })
    }

    /// A reader sends no writes, and a limit only guards capacity, so by default neither has one.
    pub(super) fn cooldown(&self, of_plain_locks: Duration) -> Duration {
        let default = if self.rule == Rule::Plain { of_plain_locks } else { Duration::ZERO };
        self.cooldown.unwrap_or(default)
    }

    /// A body that may run without its lease has no reason to wait for a confirmation.
    pub(super) fn pauses(&self) -> bool {
        self.on_unconfirmed == OnUnconfirmed::Pause
            && self.on_lost == OnLost::Cancel
            && self.on_unavailable == OnUnavailable::Refuse
    }

    pub(super) fn terms(&self, default_lease: Duration) -> Terms {
        let lease = self.lease.unwrap_or(default_lease).min(self.duration).max(SHORTEST_LEASE);
        Terms { rule: self.rule, lease, at_least: self.at_least }
    }
}

/// The builder methods of a type with a `set` for its [`Options`].
macro_rules! option_methods {
    () => {
        /// The longest wait for admission. `0` and `-1` mean one try.
        pub fn timeout(self, timeout: impl crate::Time) -> Self {
            let timeout = crate::config::timeout(timeout);
            self.set(timeout, |options, timeout| options.timeout = Some(timeout))
        }

        /// The longest hold, from the body's start. The default is 300 s; `"forever"` lifts it.
        pub fn duration(self, duration: impl crate::Time) -> Self {
            let duration = crate::config::positive("duration", duration);
            self.set(duration, |options, duration| options.duration = duration)
        }

        /// How long a crashed holder blocks others. It is renewed while the body runs.
        ///
        /// The default is the client's. It is cut to `duration`, and raised to 100 ms.
        pub fn lease(self, lease: impl crate::Time) -> Self {
            let lease = crate::config::lease("lease", lease);
            self.set(lease, |options, lease| options.lease = Some(lease))
        }

        /// How long the key stays taken after a started body is cut short, so that what it had
        /// sent can land first. A body that returns has no cooldown, and nor has a guard.
        ///
        /// The default is the client's 1 s for a plain lock, and 0 for shared locks and permits.
        pub fn cooldown(self, cooldown: impl crate::Time) -> Self {
            let cooldown = crate::config::cooldown("cooldown", cooldown);
            self.set(cooldown, |options, cooldown| options.cooldown = Some(cooldown))
        }

        /// Whether the body is stopped if the lease or `duration` ends first.
        pub fn on_lost(self, on_lost: crate::OnLost) -> Self {
            self.set(Ok(on_lost), |options, on_lost| options.on_lost = on_lost)
        }

        /// Whether the body is paused while the server has not confirmed the lease for 2 s.
        /// It never is with `OnLost::Finish` or `OnUnavailable::Run`.
        pub fn on_unconfirmed(self, policy: crate::OnUnconfirmed) -> Self {
            self.set(Ok(policy), |options, policy| options.on_unconfirmed = policy)
        }

        /// Whether a call whose body has returned waits for the backend to free its key.
        pub fn release(self, release: crate::Release) -> Self {
            self.set(Ok(release), |options, release| options.release = release)
        }
    };
}
pub(crate) use option_methods;
