//! Locks and permits, written once for every backend.
//!
//! [`queue`] is the state of each key in this process: who waits, which leases are asked for or
//! held, and what must be sent next. It owns no future, so it goes on whatever callers do.
//! [`call`] is the other side: what one caller polls to get in, stay in and get out.

mod call;
mod engine;
mod queue;

pub(crate) use call::{Admission, Plan, Release, Tenure, chain};
pub(crate) use engine::{Engine, Engines, PATIENCE};
