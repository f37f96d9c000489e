//! Seeing and operating locks: events, metrics, and the client's view of every backend.

mod admin;
mod events;
mod meters;
