//! The state of each key that is in use in this process.
//!
//! An [`entry::Entry`] matches a [`line::Line`] of waiting calls with [`lease::Lease`]s from the
//! backend. These three are plain state machines: they are told the time, and say what to send and
//! whom to wake. A [`Slot`] puts an entry behind a mutex and carries that out, and the [`Table`]
//! finds the slot of a key.

mod alarm;
mod entry;
mod lease;
mod line;
mod roll;
mod slot;
mod step;
mod table;
mod user;

pub(super) use entry::{EXIT_WAIT, Obstacle, Parting, Seat, Turn, Visit};
pub(super) use lease::{Loss, Validity, backoff};
pub(super) use line::{CALL_EVERY, Wish};
pub(super) use roll::CallId;
pub(super) use slot::Slot;
pub(super) use table::Table;
pub(super) use user::Occupant;
