//! What every backend must do. The cases are written once, and each backend runs them all.
//!
//! `CASE=fencing cargo test --test conformance redis` runs some of them.

mod backends;
mod cases;
mod site;
mod suite;
