//! The marker, as scripts see it. `lua/marker.lua` has its layout.

use std::sync::Arc;
use std::time::Duration;

use redis::Cmd;
use smallvec::SmallVec;

use super::keys::Keys;
use super::source::MARKER;
use crate::backend::capabilities::RESTART_PAUSE;
use crate::backend::redis::recovery::{Gate, Identity};

const PAUSE_MILLIS: u64 = RESTART_PAUSE.as_millis() as u64;

/// Where a script finds the marker, and what it expects there.
pub struct Marker {
    pub key: Arc<[u8]>,
    pub identity: Identity,
    pub gate: Gate,
}

impl Marker {
    /// The key; the member that stands for this server; the gate; and how long an evicted key stays
    /// closed, or 0 on a server that cannot evict.
    pub(super) fn write_arguments(&self, call: &mut Cmd) {
        call.arg(&*self.key).arg(&member(self.identity)[..]).arg(match self.gate {
            Gate::Open => "open",
            Gate::Marker => "marker",
            Gate::Closed => "closed",
        });
        call.arg(if self.identity.may_evict { PAUSE_MILLIS } else { 0 });
    }
}

/// The call that finds this server's marker, or else writes it. It answers with the marker's key.
///
/// A proxy routes it by `key`. In a cluster, `tags` has the hash tags of the slots in which the
/// marker may be, and those of the primary's other slots.
pub fn ensure(keys: &Keys, identity: Identity, key: Option<&[u8]>, tags: &[Vec<u8>; 2]) -> Cmd {
    let mut call = Cmd::new();
    MARKER.write_name(true, &mut call);
    call.arg(usize::from(key.is_some())).arg(key).arg(&keys.marker()).arg(tags);
    call.arg(&member(identity)[..]).arg(PAUSE_MILLIS).take()
}

/// What a refusal says is left of the marker's pause. `None` if the marker is missing or outdated.
pub fn pause_left(refusal: &[u8]) -> Option<Duration> {
    std::str::from_utf8(&refusal[1..]).ok()?.parse().ok().map(Duration::from_millis)
}

fn member(identity: Identity) -> SmallVec<[u8; 22]> {
    [0xFF; 2].into_iter().chain(identity.digest.into_iter().flatten()).collect()
}
