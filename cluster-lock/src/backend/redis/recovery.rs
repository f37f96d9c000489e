//! When bodies may start on a server that may have forgotten its locks.
//!
//! The marker of [the two rules](crate::backend::capabilities) is a key that holds the server's
//! [`Identity`]. A flush deletes it, and a restart or a promotion outdates it.
//!
//! A client that cannot read an identity is not warned by a marker that survives in a snapshot or
//! on a replica. So it also waits by itself, whenever the server may be another.

use std::time::Duration;

use crate::backend::capabilities::RESTART_PAUSE;
use crate::runtime::Moment;

/// What a server says about itself. It changes whenever keys may have been lost without a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// A digest of its run, its last promotion and `may_evict`. `None` if it does not name its run.
    pub digest: Option<[u8; 20]>,
    /// Scripts then record each held key in the marker, and keep an evicted one closed.
    pub may_evict: bool,
}

/// What a script is told about starting bodies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// The restart pause is turned off.
    Open,
    /// The marker decides.
    Marker,
    /// This client is still waiting. The marker is read even so, to let both waits run together.
    Closed,
}

/// One client's view of one server.
#[derive(Clone, Copy)]
pub struct Recovery {
    pub identity: Identity,
    /// The end of the client's own pause, or `NEVER` until that has begun.
    opens_at: Moment,
}

impl Recovery {
    pub fn new(identity: Identity) -> Self {
        let opens_at = identity.digest.map_or(Moment::NEVER, |_| Moment::LONG_AGO);
        Self { identity, opens_at }
    }

    pub fn observe(&mut self, identity: Identity) {
        if identity != self.identity {
            *self = Self::new(identity);
        }
    }

    pub fn gate(&self, restart_pause: bool, now: Moment) -> Gate {
        match (restart_pause, now >= self.opens_at) {
            (false, _) => Gate::Open,
            (true, true) => Gate::Marker,
            (true, false) => Gate::Closed,
        }
    }

    /// How long bodies have to wait, given what is left of the marker's pause. `None` means that
    /// the marker must be ensured first, and stands for a marker that is missing or outdated.
    pub fn wait(&self, marker: Option<Duration>, now: Moment) -> Option<Duration> {
        let left = marker.filter(|_| self.opens_at != Moment::NEVER)?;
        Some(left.max(self.opens_at.since(now)))
    }

    /// The server has been seen to be the primary, so any loss that made it that is in the past.
    pub fn note_marker_ensured(&mut self, now: Moment) {
        self.opens_at = self.opens_at.min(now + RESTART_PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_client_without_an_identity_waits_by_itself() {
        let (ms, at) = (Duration::from_millis, |ms| Moment::LONG_AGO + Duration::from_millis(ms));
        let named = |digest| Identity { digest: Some([digest; 20]), may_evict: false };
        let (unnamed, evicting) = (Identity::default(), Identity { digest: None, may_evict: true });
        // The marker is ensured at 1 s, if at all, and the second identity is seen after that.
        for (row, (first, ensured, second, now, marker, gate, wait)) in [
            (named(1), false, named(1), 0, Some(0), Gate::Marker, Some(0)),
            (named(1), true, named(1), 1100, Some(700), Gate::Marker, Some(700)),
            (named(1), true, named(2), 1100, None, Gate::Marker, None),
            (named(1), true, unnamed, 9000, Some(0), Gate::Closed, None),
            (unnamed, false, unnamed, 9000, Some(0), Gate::Closed, None),
            (unnamed, true, unnamed, 3499, Some(0), Gate::Closed, Some(1)),
            (unnamed, true, unnamed, 2000, Some(2400), Gate::Closed, Some(2400)),
            (unnamed, true, unnamed, 3500, Some(0), Gate::Marker, Some(0)),
            (unnamed, true, unnamed, 3500, None, Gate::Marker, None),
            (unnamed, true, evicting, 3500, Some(0), Gate::Closed, None),
        ]
        .into_iter()
        .enumerate()
        {
            let mut recovery = Recovery::new(first);
            if ensured {
                recovery.note_marker_ensured(at(1000));
            }
            recovery.observe(second);
            let found = (recovery.gate(true, at(now)), recovery.wait(marker.map(ms), at(now)));
            assert_eq!(found, (gate, wait.map(ms)), "row {row}");
            assert_eq!(recovery.gate(false, at(now)), Gate::Open, "row {row}");
        }
    }
}
