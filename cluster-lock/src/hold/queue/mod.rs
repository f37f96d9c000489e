//! The state of each key that is in use in this process.
//!
//! An [`entry::Entry`] matches a [`wait_queue::WaitQueue`] of calls with [`lease::Lease`]s from the
//! backend. These three do no I/O and read no clock: they are told the time, and say in a
//! [`step::Step`] what to send and whom to wake. A [`Slot`] puts an entry behind a mutex and carries
//! that out, the [`Table`] finds the slot of a key, and the [`Limiter`] bounds what all slots have
//! in flight together.

mod alarm;
mod entry;
mod id_queue;
mod lease;
mod limiter;
mod occupant;
mod slot;
mod step;
mod table;
mod wait_queue;

pub(super) use entry::{EXIT_WAIT, ExitReason, LeaseRef, Obstacle, PollContext, PollOutcome};
pub(super) use id_queue::CallId;
pub(super) use lease::{AwaitedBy, Loss, Validity};
pub(super) use limiter::Limiter;
pub(super) use occupant::Occupant;
pub(super) use slot::Slot;
pub(super) use table::Table;
pub(super) use wait_queue::{POLL_WITHIN, PROBE_EVERY, WaitRequest};
