//! What happened in a run: all that the checker is given.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A reading of the machine's monotonic clock, which all processes share.
pub type Time = Duration;

pub fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    Duration::try_from(time).expect("a time after boot")
}

/// How long a server that may have lost keys starts no body.
pub const RESTART_PAUSE: Duration = Duration::from_millis(2500);

#[derive(Default, Serialize)]
pub struct History {
    /// The keys in use.
    pub keys: Vec<String>,
    /// The shortest lease that the backend promises to keep through an outage of half its length.
    pub shortest_resilient_lease: Duration,
    pub calls: Vec<Call>,
    pub rounds: Vec<Round>,
    /// The processes that were started to make a call or two and exit.
    pub short_lived: Vec<u32>,
    /// The store's counters at the end.
    pub counters: Vec<Counter>,
    /// What the backend still held after every call had ended.
    pub leftovers: Vec<String>,
}

impl History {
    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.rounds.iter().flat_map(|round| &round.faults)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub process: u32,
    pub number: u64,
    pub mode: Mode,
    pub keys: Vec<String>,
    pub lease: Duration,
    pub timeout: Duration,
    pub duration: Duration,
    pub asked: Time,
    /// From a moment within the body's first poll to a moment just before the library last let it
    /// go on. The library vouched for all of that, however long the process was paused in between.
    pub inside: Option<Span>,
    /// When the write that the body sent in its last poll lands. Absent if the body finished, as
    /// it has then waited for its writes.
    pub write_lands: Option<Time>,
    /// The fencing token, and when the body had it.
    pub token: Option<(u64, Time)>,
    /// Absent if the process was killed first.
    pub end: Option<(Outcome, Time)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mode {
    Plain,
    Shared,
    Permit { max: usize },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Refused,
    Unavailable,
    Expired,
    /// With the reason that the library gave.
    Lost(String),
    Dropped,
    /// An error that no fault explains.
    Unexpected(String),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub from: Time,
    pub to: Time,
}

impl Span {
    pub fn meets(self, other: Self) -> bool {
        self.from < other.to && other.from < self.to
    }

    /// The shortest span that covers both.
    pub fn join(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }
}

/// Faults that strike at about the same time, and the calm after them.
#[derive(Debug, Serialize)]
pub struct Round {
    pub faults: Vec<Fault>,
    pub healed: Time,
    /// From here on, no lease that a fault has orphaned is in anybody's way.
    pub cleared: Time,
    /// The processes that were running once it had healed.
    pub processes: Vec<u32>,
}

#[derive(Debug, Serialize)]
pub struct Fault {
    pub kind: FaultKind,
    /// Absent if it struck the backend.
    pub process: Option<u32>,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum FaultKind {
    KillClient,
    FreezeClient,
    DropFutures,
    DropRuntime,
    CutLinks,
    RefuseLinks,
    DelayLinks,
    SilenceOpenLinks,
    SilenceAllLinks,
    HoldReplies,
    LoseReplies,

    FreezeServer,
    FlushScripts,
    /// `FLUSHALL` or `FLUSHDB`. On PostgreSQL, `TRUNCATE` or `DROP SCHEMA`.
    Flush,
    /// A primary with a replica may come back too late to stay the primary.
    RestartEmpty,
    RestartFromSnapshot,
    /// Memory runs out under a `volatile-*` policy.
    EvictVolatile,
    /// Memory runs out under an `allkeys-*` policy.
    EvictAny,
    KillPrimary,
    FreezePrimary,
    KillReplica,
    KillSentinel,
    /// The replica is promoted while the primary goes on taking writes.
    ForceFailover,
    /// A partition leaves the primary and some clients in a minority, until it has been replaced.
    IsolatePrimary,
    /// The replica is cut off from the other servers.
    IsolateReplica,
    /// A Cluster replica takes over in good order.
    SwitchOver,
    MoveSlots,

    /// PostgreSQL loses the WAL that it has not written, and recovers.
    Crash,
    /// PostgreSQL is shut down in good order, and started again.
    Restart,
    /// The primary crashes, and an asynchronous standby that lags takes over.
    PromoteStandby,
    /// The same with a synchronous standby, which has every grant.
    PromoteSynchronousStandby,
    EndSessions,

    KillLeader,
    FreezeLeader,
    KillFollower,
}

impl FaultKind {
    /// Whether the backend may come out of it without a key that it had granted.
    pub fn may_lose_keys(self) -> bool {
        matches!(
            self,
            Self::Flush
                | Self::RestartEmpty
                | Self::RestartFromSnapshot
                | Self::EvictVolatile
                | Self::EvictAny
                | Self::KillPrimary
                | Self::FreezePrimary
                | Self::ForceFailover
                | Self::IsolatePrimary
                | Self::Crash
                | Self::PromoteStandby
        )
    }

    /// Whether a key may be left with nobody to release it. A snapshot or a promoted replica may
    /// have missed the release, and eviction may take a part of what is stored for a lock.
    pub fn may_orphan_leases(self) -> bool {
        matches!(self, Self::KillClient | Self::PromoteSynchronousStandby)
            || (self.may_lose_keys() && self != Self::Flush)
    }
}

/// A number that holders raise by reading it and writing it back.
#[derive(Debug, Serialize)]
pub struct Counter {
    pub key: String,
    pub value: u64,
    pub accepted_writes: u64,
    /// Reads and writes that came with an outdated token.
    pub rejected: u64,
}
