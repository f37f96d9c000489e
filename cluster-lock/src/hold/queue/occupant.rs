//! What an entry may ask of a call that is inside.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::key::Key;

/// An admitted call. Only the methods that say so may be used under an entry's lock.
pub(in crate::hold) trait Occupant: Send + Sync {
    /// Wakes it to look at its leases again. It takes no lock.
    fn waker(self: Arc<Self>) -> Waker;

    /// The identity of the client that made the call. It takes no lock.
    fn client(&self) -> u64;

    /// How long its keys stay taken after a body is cut short. It takes no lock.
    fn cooldown(&self) -> Duration;

    /// Whether its body has started and not returned, or one that has pinned it. It takes no lock.
    fn has_running_body(&self) -> bool;

    /// Whether all work under it ends at [`Self::stop`]. That of a guard, a blocking body or one
    /// with `on_lost = "finish"` does not. It takes no lock.
    fn can_be_stopped(&self) -> bool;

    /// Whether a blocking body runs under it. Nothing can stop such a body, so the key is not
    /// taken from it. It takes no lock.
    fn is_blocking(&self) -> bool;

    /// Notes why a renewal has failed, for the error that the call gets if the lease lapses.
    fn renewal_failed(&self, cause: Arc<str>);

    /// The call need wait no longer for the release of `key`. The lease is not `intact` if the
    /// backend is sure that it had ended before.
    fn released(&self, key: &Key, intact: bool);

    /// Ends the hold for a shutdown: no further poll of the body begins. The leases are renewed
    /// until the call lets go.
    fn stop(&self);

    /// Like [`Self::stop`], but logs nothing. A thread that exits may hold a lock of the log's.
    fn stop_silently(&self);

    /// Frees the keys of a stopped body that nobody polls, and so will not notice.
    fn evict_if_idle(&self);
}
