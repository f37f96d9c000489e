//! The cases, a topic a file.

mod at_least;
mod cancellation;
mod exclusion;
mod fencing;
mod lease;
mod lists;
mod permits;
mod processes;
mod reentrancy;
mod runtimes;
mod shared;
mod waiting;

use crate::suite::Suite;

/// The slow topics come first, so that the quick ones fill the time beside them.
pub fn add_all(suite: &mut Suite) {
    lease::add_all(suite);
    processes::add_all(suite);
    waiting::add_all(suite);
    at_least::add_all(suite);
    reentrancy::add_all(suite);
    cancellation::add_all(suite);
    runtimes::add_all(suite);
    shared::add_all(suite);
    permits::add_all(suite);
    lists::add_all(suite);
    fencing::add_all(suite);
    exclusion::add_all(suite);
}

/// What nearly every case uses.
mod prelude {
    pub use std::future::pending;
    pub use std::pin::pin;
    pub use std::time::{Duration, Instant};

    pub use cluster_lock::{Error, fencing_token};
    pub use futures_util::future::{join_all, try_join_all};
    pub use testbed::*;
    pub use tokio::time::sleep;
    pub use tokio::{join, select};

    pub use crate::site::{SETTLE, SHORT, Site};
    pub(crate) use crate::suite::{EXCLUSIVE, ONCE, Suite, add};
}
