//! Marking the keys of a hold done.
//!
//! The mark is noted on the lease, and goes to the backend with its release. A nested call has no
//! lease there, so it marks that of the hold which lent it the key.

use std::time::Duration;

use super::hold::{HeldKey, Hold};
use super::{HoldGuard, chain};
use crate::runtime::is_forked;

/// For a body that has just succeeded, and is still being polled.
pub(crate) fn mark_innermost_done(period: Duration) {
    if let Some(hold) = chain::innermost() {
        hold.mark_done(period);
    }
}

impl HoldGuard {
    pub fn mark_done(&self, period: Duration) {
        self.hold().mark_done(period);
    }
}

impl Hold {
    fn mark_done(&self, period: Duration) {
        // The keys are the parent's, whose keeper may have held any lock at the fork.
        if is_forked() {
            return;
        }
        for held in self.keys.iter().map(HeldKey::outermost) {
            held.slot.mark_done(held.lease, period);
        }
    }
}

impl HeldKey {
    /// Whether the key is lent, and a call under the same lease has marked it.
    pub(super) fn is_lent_and_done(&self) -> bool {
        self.lender.is_some() && {
            let HeldKey { slot, lease, .. } = self.outermost();
            slot.is_done(*lease)
        }
    }

    pub(super) fn outermost(&self) -> &Self {
        self.and_lent().last().unwrap_or(self)
    }
}
