//! Seeing and operating locks: events, metrics, and the client's view of every backend.

mod events;
mod meters;
mod oversight;
