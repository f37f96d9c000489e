//! What an operator asks: listing, inspecting, revoking and checking.

mod diagnose;
mod list;

pub use diagnose::diagnose;
pub use list::{inspect, revoke, scan};
