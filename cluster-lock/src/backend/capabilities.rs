//! What a backend can do, and the timing that stores which forget rely on.
//!
//! A restart, a failover or a flush frees keys whose holders are still inside. Two rules keep those
//! holders from meeting their successors:
//!
//! 1. A body is polled only within [`WINDOW`] of sending the last request that confirmed its lease.
//! 2. A server starts no body until its marker is [`RESTART_PAUSE`] old.
//!
//! The marker is a record that any such loss deletes or outdates, so a client has to write it anew.
//! The old holder's last confirmation was sent before the loss, so its last poll begins before
//! loss + 2 s. The marker is written after the loss, so the new body starts after loss + 2.5 s.

use std::time::Duration;

/// The longest time between renewals, which bounds how late a holder learns that its key is gone.
pub(crate) const RENEW_EVERY: Duration = Duration::from_secs(1);
pub(super) const WINDOW: Duration = Duration::from_secs(2);
pub(super) const RESTART_PAUSE: Duration = Duration::from_millis(2500);

// A healthy holder is never paused, and what its last poll sent has half a second to land.
const _: () = assert!(2 * RENEW_EVERY.as_millis() <= WINDOW.as_millis());
const _: () = assert!(WINDOW.as_millis() + 500 <= RESTART_PAUSE.as_millis());

/// All that the rest of the library knows about a store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// How long a body may run on one [`Confirmation`](super::Confirmation).
    pub confirmation_window: Duration,
    /// Why a release cannot leave the key taken for [`Exit::keep`](super::Exit::keep), if it cannot.
    /// A cooldown then puts the release off, and `at_least` and `once_per` are refused.
    pub cannot_keep: Option<&'static str>,
    /// The store is in this process, and answers each request before the method returns.
    pub is_local: bool,
}

impl Capabilities {
    /// A server that never forgets a lease before its end.
    pub const DURABLE: Self =
        Self { confirmation_window: Duration::MAX, cannot_keep: None, is_local: false };
    /// A server that may, and so follows the two rules.
    pub const VOLATILE: Self = Self { confirmation_window: WINDOW, ..Self::DURABLE };
}
