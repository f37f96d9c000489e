//! The options of a rate limit, apart from its client and its key.

use std::time::Duration;

use crate::backend::{Algorithm, Name, Rate};
use crate::{Count, Error, OnUnavailable, Time, config};

const SHORTEST: Duration = Duration::from_millis(1);
/// Keeps every time exact in a Lua number.
const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 60 * 60);

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub name: Name,
    pub algorithm: Algorithm,
    pub timeout: Duration,
    pub on_unavailable: OnUnavailable,
    pub burst: Option<u32>,
    pub cost: u32,
    limit: u32,
    per: Duration,
}

impl Options {
    pub fn new(limit: impl Count, per: impl Time) -> Result<Self, Error> {
        let limit = config::count("limit", limit)?;
        let per = config::positive("per", per)?;
        if !(SHORTEST..=LONGEST).contains(&per) {
            return Err(Error::config("per", "it must be from 1 ms to ten years"));
        }
        Ok(Self {
            name: Name::default(),
            algorithm: Algorithm::default(),
            timeout: Duration::ZERO,
            on_unavailable: OnUnavailable::default(),
            burst: None,
            cost: 1,
            limit,
            per,
        })
    }

    /// The rate, if the options agree with each other. A `limit` of 0 gives a `burst` of 0.
    pub fn rate(&self) -> Result<Rate, Error> {
        let Self { algorithm, limit, per, cost, .. } = *self;
        let (burst, ceiling) = match self.burst {
            Some(_) if algorithm != Algorithm::Bucket => {
                return Err(Error::config("burst", "only the bucket algorithm has one"));
            }
            // A backend divides by the limit when it reads a bucket.
            _ if limit == 0 => return Ok(Rate { algorithm, limit: 1, per, burst: 0, cost }),
            None => (limit, "limit"),
            Some(0) => return Err(Error::config("burst", "it may be 0 only if `limit` is")),
            Some(burst) if per.saturating_mul(burst) > LONGEST * limit => {
                return Err(Error::config("burst", "it would take over ten years to refill"));
            }
            Some(burst) => (burst, "burst"),
        };
        if cost > burst {
            let cause = format!("{cost} can never fit in a {ceiling} of {burst}");
            return Err(Error::config("cost", cause));
        }
        Ok(Rate { algorithm, limit, per, burst, cost })
    }
}

/// The builder methods of a type whose `options` is a `Result<Options, Error>`.
macro_rules! option_methods {
    () => {
        /// The longest wait for quota. The default is `0`: one try.
        ///
        /// Callers of one process that wait on one key are admitted in order.
        pub fn timeout(self, timeout: impl crate::Time) -> Self {
            self.set(crate::config::timeout(timeout), |options, timeout| options.timeout = timeout)
        }

        /// How calls are counted. The default is [`Sliding`](crate::Algorithm::Sliding).
        pub fn algorithm(self, algorithm: crate::Algorithm) -> Self {
            self.set(Ok(algorithm), |options, algorithm| options.algorithm = algorithm)
        }

        /// The most units that a [`Bucket`](crate::Algorithm::Bucket) admits at once. The default is `limit`.
        pub fn burst(self, burst: impl crate::Count) -> Self {
            self.set(crate::config::count("burst", burst), |options, burst| {
                options.burst = Some(burst)
            })
        }

        /// The units that one call spends. The default is 1. A call that costs 0 is always admitted.
        pub fn cost(self, cost: impl crate::Count) -> Self {
            self.set(crate::config::count("cost", cost), |options, cost| options.cost = cost)
        }

        /// Whether to refuse or to admit calls while the backend is down.
        pub fn on_unavailable(self, policy: crate::OnUnavailable) -> Self {
            self.set(Ok(policy), |options, policy| options.on_unavailable = policy)
        }

        /// Keeps the first error for when the call is made.
        fn set<T>(mut self, value: Result<T, Error>, apply: impl FnOnce(&mut Options, T)) -> Self {
            crate::config::set(&mut self.options, value, apply);
            self
        }
    };
}
pub(crate) use option_methods;
