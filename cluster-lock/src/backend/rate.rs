//! What a rate limit asks of a backend.

use std::time::Duration;

/// How a rate limit counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// Never more than `limit` in any span of `per`. It may refuse for up to 1% of `per`
    /// longer than needed.
    #[default]
    Sliding,
    /// At most `limit` in a window that opens at the first call and lasts `per`. A span
    /// across two windows can hold twice that.
    Fixed,
    /// A bucket of `burst` units that refills evenly, by `limit` in each `per` (GCRA).
    Bucket,
}

/// A quota, and what one call spends of it.
///
/// A backend keeps one state for each resource, `algorithm` and `per`. The other fields may
/// differ from call to call, and apply to what has been spent already.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rate {
    pub algorithm: Algorithm,
    pub limit: u32,
    pub per: Duration,
    /// Equal to `limit`, except for a bucket.
    pub burst: u32,
    /// At most `burst`.
    pub cost: u32,
}

/// The answer to [`Backend::spend`](super::Backend::spend).
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Admitted { remaining: u32, reset_after: Duration },
    Refused { retry_after: Duration },
}
