//! Opening a socket, and finding out which server is at its other end.

mod dialer;
mod direct;
mod failure;
mod handshake;
mod info;
mod probe;
mod race;
#[cfg(test)]
mod tests;
mod witness;

pub use dialer::Dialer;
pub use direct::Direct;
#[cfg(feature = "sentinel")]
pub use failure::is_bad_login;
pub use failure::of_dial;
pub use handshake::{InfoSupport, count_replicas, handshake};
pub use info::Info;
pub use witness::Witness;

/// A command or a dial that takes longer has failed.
pub const TIMEOUT: std::time::Duration = std::time::Duration::from_millis(2500);
