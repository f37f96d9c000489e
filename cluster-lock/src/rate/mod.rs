//! Rate limits.
//!
//! [`limit`] is the builder and [`options`] checks what it is given. A [`check`] asks the
//! backend, which does the counting, and waits for the [`pacer`] if it has time to.
//! On a very busy key, the [`coalescer`] sends many checks as one request.
//! A call with one try may be answered from the recent [`refusals`].
//! An [`account`] reads a quota or gives units back, and tells the waiters through [`refunds`].

mod account;
mod check;
mod coalescer;
mod id;
mod limit;
mod options;
mod pacer;
mod refunds;
mod refusals;

pub use check::Quota;
pub use limit::RateLimit;
#[cfg(feature = "tower")]
pub(crate) use {
    check::Check,
    options::{Options, option_methods},
};

pub use crate::backend::Algorithm;
