//! Time and threads: what every other layer stands on.

mod clock;
mod keeper;
mod per_runtime;

pub(crate) use clock::{Clock, Moment, Timer};
pub(crate) use keeper::keeper;
pub(crate) use per_runtime::PerRuntime;
