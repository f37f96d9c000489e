//! The cases, a topic a file.

mod at_least;
mod blocking;
mod cancellation;
mod cooldown;
mod exclusion;
mod fencing;
mod leaders;
mod lease;
mod lists;
mod once;
mod permits;
mod processes;
mod reentrancy;
mod runtimes;
mod shared;
mod shutdown;
mod to_end;
mod waiting;

use std::pin::pin;
use std::time::{Duration, Instant};

use testbed::{Room, eventually, secs};
use tokio::select;

use crate::suite::Suite;

/// The slow ones come first.
pub const TOPICS: &[fn(&mut Suite)] = &[
    lease::add_all,
    processes::add_all,
    waiting::add_all,
    cooldown::add_all,
    shutdown::add_all,
    blocking::add_all,
    to_end::add_all,
    at_least::add_all,
    leaders::add_all,
    once::add_all,
    lists::add_all,
    runtimes::add_all,
    shared::add_all,
    reentrancy::add_all,
    cancellation::add_all,
    permits::add_all,
    fencing::add_all,
    exclusion::add_all,
];

/// The default for a plain lock.
pub const COOLDOWN: Duration = secs(1);

/// A cooldown that outlasts any wait for a key, for a call that must not have one.
pub const LONG_COOLDOWN: Duration = secs(60);

/// Drives `call` until a body is in `room`, drops it, and returns a time just before the drop.
pub async fn drop_inside(room: &Room, call: impl Future) -> Instant {
    let call = pin!(call);
    select! {
        _ = call => panic!("the call ended by itself"),
        () = eventually("the body is inside", || room.inside() > 0) => Instant::now(),
    }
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

    pub use super::{COOLDOWN, LONG_COOLDOWN, drop_inside};
    pub use crate::site::{SETTLE, SHORT, Site};
    pub(crate) use crate::suite::{EXCLUSIVE, ONCE, Suite, add};
}
