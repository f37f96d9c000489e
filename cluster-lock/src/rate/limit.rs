//! The builder.

use std::borrow::Cow;
use std::fmt::Display;

use super::account::Account;
use super::check::{Check, Quota};
use super::options::{Options, option_methods};
use crate::hold::Engines;
use crate::key::Key;
use crate::run::Gate;
use crate::{Client, Count, Error, Run, Time};

/// A call against a rate limit that is yet to be made, from [`Client::rate_limit`].
///
/// Unless it is given a `timeout`, it is refused at once with [`Error::RateLimited`] when the
/// quota is spent. A refused call spends nothing.
///
/// A client repeats a server's refusal from memory for up to 250 ms, to one-try calls with the same
/// `limit` and `burst` and no lower `cost`. It never does so past `retry_after`, or after a refund
/// or a reset by this process.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
/// # let client = cluster_lock::Client::builder().url("memory://").build()?;
/// let qr_code = client.rate_limit("ann", 2, "30s").name("qr-code");
///
/// assert_eq!(qr_code.clone().check().await?.remaining, 1);
/// qr_code.clone().run(async { /* draw it */ }).await?;
/// assert!(qr_code.check().await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a rate limit is applied by `run` or `check`"]
pub struct RateLimit {
    subject: Result<(Engines, u64, Key), Error>,
    options: Result<Options, Error>,
}

impl Client {
    /// A limit of `limit` calls on `key` in any span of `per`, across all processes.
    ///
    /// `per` is from a millisecond to ten years.
    pub fn rate_limit(&self, key: impl Display, limit: impl Count, per: impl Time) -> RateLimit {
        RateLimit::from_key(Ok(self), Key::new(key), limit, per)
    }

    /// A rate limit that has only a name: that of an attribute without a key, or of a layer with
    /// `KeyBy::nothing()`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
    /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
    /// assert_eq!(client.keyless_rate_limit("sms", 100, "1h").peek().await?.remaining, 100);
    /// # Ok(()) }
    /// ```
    pub fn keyless_rate_limit(
        &self,
        name: impl Into<Cow<'static, str>>,
        limit: impl Count,
        per: impl Time,
    ) -> RateLimit {
        RateLimit::from_key(Ok(self), Ok(Key::whole()), limit, per).name(name)
    }
}

impl RateLimit {
    pub(crate) fn from_key(
        client: Result<&Client, Error>,
        key: Result<Key, Error>,
        limit: impl Count,
        per: impl Time,
    ) -> Self {
        Self {
            subject: client.and_then(|client| Ok((client.engines().clone(), client.id(), key?))),
            options: Options::new(limit, per),
        }
    }

    /// The identity of the limit: calls share a quota if they have the same name, key,
    /// algorithm and `per`. It is also the label in traces and metrics.
    pub fn name(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.set(crate::config::name(name.into()), |options, name| options.name = name)
    }

    option_methods!();

    /// Runs `body` once the call is admitted. What it spent is not given back if the body fails.
    pub fn run<F: Future>(self, body: F) -> Run<F> {
        Run::new(self.into_gate(), body)
    }

    /// Runs a closure on the runtime's blocking pool once the call is admitted.
    ///
    /// # Errors
    ///
    /// Those of [`check`](Self::check).
    pub async fn run_blocking<T: Send + 'static>(
        self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.into_gate().run_on_pool(body).await
    }

    /// Spends from the quota, and tells what is left.
    ///
    /// # Errors
    ///
    /// [`Error::RateLimited`] at `timeout`, [`Error::Unavailable`], or what is wrong with the key
    /// or an option.
    ///
    /// # Cancel safety
    ///
    /// A check that is dropped while it waits spends nothing. One that is dropped on its way to
    /// the backend may be charged.
    pub async fn check(self) -> Result<Quota, Error> {
        self.into_check()?.complete().await
    }

    /// Like [`check`](Self::check), but blocks the thread. It needs no runtime.
    ///
    /// ```
    /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
    /// assert_eq!(client.rate_limit("ann", 5, "1m").check_blocking()?.remaining, 4);
    /// # Ok::<(), cluster_lock::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Self::check`].
    pub fn check_blocking(self) -> Result<Quota, Error> {
        crate::runtime::block_on(self.check())
    }

    /// Tells what is left of the quota. It spends nothing, and writes nothing.
    ///
    /// Others may spend before the caller does, so only [`check`](Self::check) can guard anything.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] within 5 s, whatever `timeout` and `on_unavailable` say, or what is
    /// wrong with the key or an option. A spent quota is no error.
    pub async fn peek(self) -> Result<Quota, Error> {
        self.into_account()?.peek().await
    }

    /// Gives back the `units` that were spent last, and tells what is left then.
    /// It never lifts the quota above its limit.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
    /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
    /// let tokens = || client.rate_limit("ann", 1000, "1h").name("tokens");
    ///
    /// tokens().cost(400).check().await?; // The most that the job can need.
    /// tokens().refund(150).await?; // What it did not use.
    /// assert_eq!(tokens().peek().await?.remaining, 750);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`peek`](Self::peek). A refund whose reply is lost is not sent again, so after
    /// [`Error::Unavailable`] it has been made once or not at all.
    pub async fn refund(self, units: impl Count) -> Result<Quota, Error> {
        let units = crate::config::count("units", units)?;
        self.into_account()?.refund(units).await
    }

    /// Makes the quota full again.
    ///
    /// Five wrong passwords lock an account, and a right one before that clears the count:
    ///
    /// ```
    /// use cluster_lock::{Client, Error};
    ///
    /// async fn log_in(client: &Client, account: &str, password: &str) -> Result<bool, Error> {
    ///     let attempts = || client.rate_limit(account, 5, "15m").name("login");
    ///     // Spend first, so that guesses made at the same moment are all counted.
    ///     attempts().check().await?;
    ///     let is_right = password == "sesame";
    ///     if is_right {
    ///         attempts().reset().await?;
    ///     }
    ///     Ok(is_right)
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let client = Client::builder().url("memory://").build()?;
    /// for password in ["a", "b", "c", "d", "sesame", "e", "f", "g", "h", "i"] {
    ///     log_in(&client, "ann", password).await?;
    /// }
    /// assert!(matches!(log_in(&client, "ann", "sesame").await, Err(Error::RateLimited { .. })));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`peek`](Self::peek).
    pub async fn reset(self) -> Result<(), Error> {
        self.into_account()?.reset().await
    }

    /// Like [`peek`](Self::peek), but blocks the thread. It needs no runtime.
    pub fn peek_blocking(self) -> Result<Quota, Error> {
        crate::runtime::block_on(self.peek())
    }

    /// Like [`refund`](Self::refund), but blocks the thread. It needs no runtime.
    pub fn refund_blocking(self, units: impl Count) -> Result<Quota, Error> {
        crate::runtime::block_on(self.refund(units))
    }

    /// Like [`reset`](Self::reset), but blocks the thread. It needs no runtime.
    pub fn reset_blocking(self) -> Result<(), Error> {
        crate::runtime::block_on(self.reset())
    }

    fn into_account(self) -> Result<Account, Error> {
        let options = self.options?;
        let (engines, _, key) = self.subject?;
        Account::new(engines, key, options)
    }

    fn into_gate(self) -> Gate {
        match self.into_check() {
            Ok(check) => Gate::checking(Box::pin(async move { check.complete().await.map(drop) })),
            Err(error) => Gate::refusing(error),
        }
    }

    fn into_check(self) -> Result<Check, Error> {
        let options = self.options?;
        let (engines, client, key) = self.subject?;
        Check::new(engines, client, key, &options)
    }
}
