//! Concurrency limits.

use std::borrow::Cow;
use std::fmt::Display;

use smallvec::smallvec;

use super::Options;
use super::request::{Request, common_methods};
use crate::backend::Rule;
use crate::key::Key;
use crate::{Client, Count, Error, OnUnavailable, config};

/// A permit that is yet to be taken, from [`Client::concurrency_limit`].
///
/// Unless it is given a `timeout`, it is refused at once with [`Error::AtCapacity`] when every
/// permit is held. Each permit is a lease of its own, so a crashed holder gives back just that one.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
/// # let client = cluster_lock::Client::builder().url("memory://").build()?;
/// client.concurrency_limit("reports", 10).timeout(30).run(async { /* render */ }).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a permit is taken by `run` or `acquire`"]
pub struct ConcurrencyLimit(pub(crate) Result<Request, Error>);

impl Client {
    /// A limit of `max` calls at a time on `key`, across all processes.
    pub fn concurrency_limit(&self, key: impl Display, max: impl Count) -> ConcurrencyLimit {
        ConcurrencyLimit::from_key(Ok(self), Key::new(key), max)
    }
}

impl ConcurrencyLimit {
    #[inline]
    pub(crate) fn from_key(
        client: Result<&Client, Error>,
        key: Result<Key, Error>,
        max: impl Count,
    ) -> Self {
        Self(client.and_then(|client| {
            let max = config::count("max", max)?;
            Ok(Request::new(client, smallvec![key?], Options::new(Rule::Permit { max })))
        }))
    }

    /// Whether to refuse or to run the body while the backend is down.
    pub fn on_unavailable(self, on_unavailable: OnUnavailable) -> Self {
        self.set(Ok(on_unavailable), |options, on_unavailable| {
            options.on_unavailable = on_unavailable
        })
    }

    /// The identity of the limit: calls share permits if they have the same name and key.
    /// It is also the label in traces and metrics.
    pub fn name(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.set(crate::config::name(name.into()), |options, name| options.name = name)
    }

    common_methods!();
}
