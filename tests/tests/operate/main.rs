//! Seeing and operating locks: events, metrics, and the client's view of every backend.

mod admin;
mod events;
mod in_memory;
mod meters;
