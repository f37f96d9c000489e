//! Locks and permits, written once for every backend.
//!
//! [`queue`] is the state of each key in this process: who waits, which leases are asked for or
//! held, and what must be sent next. It owns no future, so it goes on whatever callers do.
//! [`call`] is the other side: what one caller polls to get in, stay in and get out.
//! [`shutdown`] ends the calls of one client, and [`exit`] those of the process.

mod call;
mod engine;
mod exit;
mod queue;
mod retry;
mod shutdown;
#[cfg(test)]
mod simulator;

pub(crate) use call::{Admission, Form, HoldGuard, Plan, Releasing, chain, mark_innermost_done};
pub(crate) use engine::{BACKEND_TIMEOUT, Engine, Engines};
pub(crate) use retry::Backoff;
