//! Time and threads: what every other layer stands on.

mod block;
mod clock;
mod fan_out;
mod fork;
mod keeper;
mod nudge;
mod per_runtime;
mod timer;

pub(crate) use block::{block_on, is_blocked};
pub(crate) use clock::{Clock, Moment, SharedMoment};
pub(crate) use fan_out::fan_out;
pub(crate) use fork::{is_forked, refuse_forked};
pub(crate) use keeper::{current_runtime, keeper, on_keeper};
pub(crate) use nudge::Nudge;
pub(crate) use per_runtime::PerRuntime;
pub(crate) use timer::Timer;
