//! The call that uses a lease, and what an entry may ask of it once it is inside.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::roll::CallId;
use crate::backend::Name;
use crate::runtime::Moment;

/// The call that a lease is offered to or used by.
pub(super) struct User {
    pub call: CallId,
    /// Its name, if that is not the ticket's.
    pub successor: Option<Box<Name>>,
    /// The lease is taken from it after this.
    pub until: Moment,
    /// Woken if the lease is lost, and at `until`. Set when the body starts.
    pub occupant: Option<Arc<dyn Occupant>>,
    /// It has found the lease unconfirmed, so the next confirmation must wake its occupant.
    pub awaits_confirmation: bool,
    /// A body under this lease was cut short, so no other call may have the key before this.
    pub cooldown_until: Moment,
}

impl User {
    pub fn waker(&self) -> Option<Waker> {
        self.occupant.clone().map(Occupant::waker)
    }

    /// Starts the cooldown of a body that is cut short without its call knowing.
    pub fn cut_short(&mut self, now: Moment) {
        if let Some(occupant) = &self.occupant {
            self.cooldown_until = self.cooldown_until.max(now + occupant.cooldown());
        }
    }
}

/// An admitted call. Only the methods that say so may be used under an entry's lock.
pub(in crate::hold) trait Occupant: Send + Sync {
    /// Wakes it to look at its leases again. It takes no lock.
    fn waker(self: Arc<Self>) -> Waker;

    /// The identity of the client that made the call. It takes no lock.
    fn client(&self) -> u64;

    /// How long its keys would stay taken if it were cut short now. It takes no lock.
    fn cooldown(&self) -> Duration;

    /// Whether a blocking body runs under it. Nothing can stop such a body, so the key is not
    /// taken from it. It takes no lock.
    fn is_blocking(&self) -> bool;

    /// Ends the hold for a shutdown: no further poll of the body begins. The leases are renewed
    /// until the call lets go.
    fn stop(&self);

    /// Frees the keys of a stopped body that nobody polls, and so will not notice.
    fn evict_if_idle(&self);
}
