//! The builders, made from a client and a key that may each have failed.

use crate::key::Key;
use crate::{Client, ConcurrencyLimit, Count, Error, Lock, RateLimit, Run, Time};

type Maybe<T> = Result<T, Error>;

/// For one key.
#[inline]
pub fn cluster_lock(client: Maybe<&Client>, key: Maybe<Key>) -> Lock {
    Lock::from_key(client, key)
}

/// For a list of keys.
pub fn cluster_lock_all(client: Maybe<&Client>, keys: Maybe<Vec<Key>>) -> Lock {
    Lock::from_keys(client, keys)
}

/// For the attribute of this name.
#[inline]
pub fn concurrency_limit(
    client: Maybe<&Client>,
    key: Maybe<Key>,
    max: impl Count,
) -> ConcurrencyLimit {
    ConcurrencyLimit::from_key(client, key, max)
}

/// For the attribute of this name.
#[inline]
pub fn rate_limit(
    client: Maybe<&Client>,
    key: Maybe<Key>,
    limit: impl Count,
    per: impl Time,
) -> RateLimit {
    RateLimit::from_key(client, key, limit, per)
}

/// Stands in for a builder's `run` when the `when` option is false.
pub fn unguarded<F: Future>(body: F) -> Run<F> {
    Run::unguarded(body)
}
