//! What a rate limit asks of a backend, and the algorithms for the backends that run them in Rust.

mod bucket;
mod state;
mod window;

use std::time::Duration;

pub(super) use self::state::State;
#[cfg(feature = "postgres")]
pub(super) use self::{bucket::Bucket, window::Slice, window::Window};

/// How a rate limit counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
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

impl Algorithm {
    /// As it is stored.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sliding => "sliding",
            Self::Fixed => "fixed",
            Self::Bucket => "bucket",
        }
    }
}

/// A quota, and what one call spends of it.
///
/// A backend keeps one state for each resource, `algorithm` and `per`. The other fields may
/// differ from call to call, and apply to what has been spent already.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rate {
    pub algorithm: Algorithm,
    /// At least 1.
    pub limit: u32,
    pub per: Duration,
    /// The units in a full quota: `limit`, except for a bucket. If it is 0, nothing is spent.
    pub burst: u32,
    /// A backend is asked to spend only from 1 to `burst`.
    pub cost: u32,
}

/// The answer to one call.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Admitted { remaining: u32, reset_after: Duration },
    Refused { retry_after: Duration },
}

/// What is spent of a quota, and has not come back.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// It may be above the limit, if that has been lowered.
    pub used: u32,
    pub reset_after: Duration,
}

/// The answer to several calls at once. The first of them are admitted, and the rest refused.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spending {
    pub admitted: u32,
    /// After the last that was admitted.
    pub remaining: u32,
    pub reset_after: Duration,
    pub retry_after: Duration,
}

impl Spending {
    /// Spends for one call after another, until one is refused.
    pub(super) fn of(calls: u32, mut spend: impl FnMut() -> Verdict) -> Self {
        let mut all = Self::default();
        while all.admitted < calls {
            match spend() {
                Verdict::Admitted { remaining, reset_after } => {
                    all = Self { admitted: all.admitted + 1, remaining, reset_after, ..all };
                }
                Verdict::Refused { retry_after } => return Self { retry_after, ..all },
            }
        }
        all
    }

    /// The answer to the call at `index` alone.
    pub fn part(self, index: u32, cost: u32) -> Self {
        match self.admitted.checked_sub(index + 1) {
            Some(behind) => Self { admitted: 1, remaining: self.remaining + behind * cost, ..self },
            None => Self { admitted: 0, ..self },
        }
    }

    /// For an answer to one call.
    pub fn verdict(self) -> Verdict {
        let Self { admitted, remaining, reset_after, retry_after } = self;
        match admitted {
            0 => Verdict::Refused { retry_after },
            _ => Verdict::Admitted { remaining, reset_after },
        }
    }
}
