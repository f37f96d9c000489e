//! What a client has seen of one primary, and what follows from it for the next jobs.

use std::time::Duration;

use redis::InfoDict;

use super::replicas::Replicas;
use crate::backend::redis::SETTLING;
use crate::backend::redis::job::Stake;
use crate::backend::redis::topology::Site;
use crate::runtime::{Clock, Moment};

/// Roles and replicas change while connections stay open, so they are asked for again this often.
const SURVEY_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct History {
    connections: u64,
    last_opened_at: Moment,
    /// Changes when the server restarts.
    run_id: Option<String>,
    /// Changes when the server is promoted.
    lineage: Option<String>,
    settled_at: Moment,
    surveyed_at: Moment,
    /// A connection has broken since the last was made.
    pub broken: bool,
    /// Connections that the witness has yet to speak for.
    pub unverified: u32,
    /// Connections opened before this may lead to a server that is no longer the primary.
    pub current_since: Moment,
    pub replicas: Replicas,
}

/// Who is at the other end of a new connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Identity {
    /// The server that this client knows, or the first that it hears of.
    Familiar,
    /// A server that has taken the place of another, and may lack its keys.
    Successor,
    /// It does not say, so only the witness can tell.
    Unknown,
}

/// How to treat the next jobs.
#[derive(Clone, Copy)]
pub(in crate::backend::redis) struct Outlook {
    /// Nothing may be admitted.
    pub settling: bool,
    pub taken_at: Moment,
    /// When the latest pause ends, or ended.
    pub settled_at: Moment,
    /// How many replicas must confirm an admission or a fencing token.
    pub replicas: u32,
    confirm_renewals: bool,
    pub survey_is_due: bool,
}

impl Outlook {
    pub fn must_confirm(&self, stake: Stake) -> bool {
        match stake {
            Stake::Nothing => false,
            Stake::Lease => self.confirm_renewals,
            Stake::Admission | Stake::Fence => self.replicas > 0,
        }
    }
}

/// What a [`Site`] says, read before the history is locked.
#[derive(Clone, Copy)]
pub(super) struct Hearsay {
    pub promoted_at: Moment,
    named_at: Moment,
    endorsed_at: Option<Moment>,
}

impl Hearsay {
    pub fn of(site: &dyn Site) -> Self {
        let (promoted_at, named_at) = (site.promoted_at(), site.named_at());
        Self { promoted_at, named_at, endorsed_at: site.endorsed_at() }
    }
}

impl History {
    pub fn knows_the_run(&self) -> bool {
        self.run_id.is_some()
    }

    pub fn identify(&self, info: Option<&InfoDict>, hearsay: Hearsay) -> Identity {
        let was_promoted = hearsay.promoted_at > self.last_opened_at;
        match (self.connections, run_id(info)) {
            (0, _) if was_promoted || started_after(info, hearsay.named_at) => Identity::Successor,
            (0, _) => Identity::Familiar,
            (_, run_id) if run_id != self.run_id => Identity::Successor,
            (_, Some(_)) => Identity::Familiar,
            (_, None) if was_promoted => Identity::Successor,
            (_, None) => Identity::Unknown,
        }
    }

    /// Returns the number of the new connection.
    pub fn enrol(&mut self, identity: Identity, info: Option<&InfoDict>, opened_at: Moment) -> u64 {
        if identity == Identity::Successor {
            self.start_over();
            self.current_since = opened_at;
        }
        self.run_id = run_id(info);
        if let Some(info) = info {
            self.survey(info);
        }
        self.last_opened_at = self.last_opened_at.max(opened_at);
        self.connections += 1;
        self.connections
    }

    /// A server that may be a successor was serving at `found_at`.
    ///
    /// A pause that began when its promotion was announced is not enough: it may have restarted since.
    pub fn pause(&mut self, found_at: Moment) {
        self.settled_at = self.settled_at.max(found_at + SETTLING);
    }

    /// It is known to be a successor, so its replicas are others too.
    fn start_over(&mut self) {
        self.pause(Clock::Real.now());
        self.replicas = Replicas::default();
    }

    pub fn survey(&mut self, info: &InfoDict) {
        let now = Clock::Real.now();
        self.surveyed_at = now;
        let Some(lineage) = info.get::<String>("master_replid2") else {
            return;
        };
        if is_replica(info) {
            self.current_since = now;
            return;
        }
        // It goes back to zeros when a server starts a new backlog, which loses nothing.
        let promoted = lineage.bytes().any(|digit| digit != b'0');
        if self.lineage.replace(lineage.clone()).is_some_and(|old| old != lineage) && promoted {
            self.start_over();
        }
        if self.replicas.count(Replicas::online(info), now) {
            // They may have left for a new primary, which the host name now leads to.
            self.current_since = now;
        }
    }

    /// `required` is the number of replicas that the settings ask for, or `None` for `auto`.
    pub fn outlook(&mut self, required: Option<u32>, hearsay: Hearsay) -> Outlook {
        let (now, Hearsay { promoted_at, endorsed_at, .. }) = (Clock::Real.now(), hearsay);
        let replicas = required.unwrap_or_else(|| self.replicas.wanted(now, endorsed_at));
        let settled_at = self.settled_at.max(promoted_at + SETTLING);
        Outlook {
            settling: now < settled_at || self.unverified > 0,
            taken_at: now,
            settled_at,
            replicas,
            confirm_renewals: replicas > 0 && self.replicas.guard_renewals(now, endorsed_at),
            survey_is_due: now >= self.surveyed_at + SURVEY_EVERY,
        }
    }
}

fn run_id(info: Option<&InfoDict>) -> Option<String> {
    info?.get("run_id")
}

/// Uptime is the difference of two whole seconds, so it may be up to one too long.
fn started_after(info: Option<&InfoDict>, moment: Moment) -> bool {
    let uptime = info.and_then(|info| info.get::<u64>("uptime_in_seconds"));
    uptime.is_some_and(|up| moment + Duration::from_secs(up.saturating_sub(1)) < Clock::Real.now())
}

pub(super) fn is_replica(info: &InfoDict) -> bool {
    info.get::<String>("role").is_some_and(|role| role != "master")
}
