//! Plain and shared locks, on one key or several.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use smallvec::smallvec;

use super::Options;
use super::request::{Request, common_methods};
use crate::backend::Rule;
use crate::key::Key;
use crate::{Client, Error, Time, config};

/// The longest that a key is kept for a call that has ended.
pub(super) const LONGEST_KEEP: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// A lock that is yet to be taken, from [`Client::lock`] or [`Client::lock_all`].
///
/// It waits up to 120 s unless told otherwise, and is then refused with [`Error::Busy`].
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
/// # let client = cluster_lock::Client::builder().url("memory://").build()?;
/// # let (from, to) = (1, 2);
/// let accounts = [from, to].map(|id| format!("account:{id}"));
/// client.lock_all(accounts).timeout("5s").run(async { /* move the money */ }).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a lock is taken by `run` or `acquire`"]
pub struct Lock(pub(crate) Result<Request, Error>);

impl Client {
    /// A lock on `key`: any text of 1 to 1,024 bytes.
    pub fn lock(&self, key: impl Display) -> Lock {
        Lock::from_key(Ok(self), Key::new(key))
    }

    /// A lock on all of `keys` or none, up to 1,024 of them.
    ///
    /// They are taken in sorted order, so two such calls never deadlock.
    pub fn lock_all(&self, keys: impl IntoIterator<Item: Display>) -> Lock {
        Lock::from_keys(Ok(self), Key::list(keys.into_iter().map(Key::new)))
    }
}

impl Lock {
    #[inline]
    pub(crate) fn from_key(client: Result<&Client, Error>, key: Result<Key, Error>) -> Self {
        Self(client.and_then(|client| {
            Ok(Request::new(client, smallvec![key?], Options::new(Rule::Plain)))
        }))
    }

    pub(crate) fn from_keys(client: Result<&Client, Error>, keys: Result<Vec<Key>, Error>) -> Self {
        Self(
            client.and_then(|client| {
                Ok(Request::new(client, keys?.into(), Options::new(Rule::Plain)))
            }),
        )
    }

    /// Makes it a read lock. Shared calls run together and exclude plain ones; neither side starves.
    pub fn shared(self) -> Self {
        self.set(Ok(Rule::Shared), |options, rule| options.rule = rule)
    }

    /// Keeps the key taken for this long from the acquire, up to a year, even if the call returns
    /// or its process dies. The default `timeout` becomes zero. On ZooKeeper the call fails with
    /// [`Error::Config`].
    pub fn at_least(self, at_least: impl Time) -> Self {
        let at_least = config::span("at_least", at_least).and_then(|at_least| match at_least {
            at_least if at_least <= LONGEST_KEEP => Ok(at_least),
            _ => Err(Error::config("at_least", "it is at most a year")),
        });
        self.set(at_least, |options, at_least| options.at_least = at_least)
    }

    /// The label in traces and metrics, and in what others are told about the holder.
    pub fn name(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.set(crate::config::name(name.into()), |options, name| options.name = name)
    }

    common_methods!();
}
