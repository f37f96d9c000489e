//! Time and threads: what every other layer stands on.

mod block;
mod clock;
mod defer;
mod fan_out;
mod fork;
mod keeper;
mod per_runtime;
#[cfg(test)]
pub(crate) mod simulated;
mod spare;
mod timer;
mod wakeup;

pub(crate) use block::{block_on, is_blocked};
pub(crate) use clock::{Clock, Moment, SharedMoment};
pub(crate) use defer::{defer, on_keeper, report_aside};
pub(crate) use fan_out::fan_out;
pub(crate) use fork::{is_forked, refuse_forked};
pub(crate) use keeper::keeper;
pub(crate) use per_runtime::PerRuntime;
pub(crate) use spare::current_runtime;
pub(crate) use timer::Timer;
pub(crate) use wakeup::Wakeup;
