//! What the benchmark and the `footprint` program say to each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A measurement that needs a counting allocator, which would slow the timed runs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Probe {
    /// Holds this many locks at once.
    Held { locks: u64, seconds: u64 },
    /// Queues this many callers on one key, then lets them through.
    Waiters(u64),
    /// Locks a list of this many keys.
    List(u64),
    /// Locks this many keys, once each.
    Churn(u64),
    /// Spends most of a sliding limit of this size, evenly over its window.
    Sliding(u32),
    /// Uses a client, then leaves it alone.
    Idle,
    /// Uses this many keys on PostgreSQL, once each, and waits for their rows to be swept.
    Sweep(u64),
}

/// Times are in seconds, and sizes in bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Metric {
    Rate,
    Wait,
    Fairness,
    TimeEach,
    BytesEach,
    MostBytesEach,
    Heap,
    Cpu,
    Sent,
    RedisKeys,
    RedisBytes,
    LongestScript,
    RedisCpu,
    PeakMemory,
    Drain,
    Succession,
    LastAnswer,
    Lost,
    Paused,
    Refused,
    RequestsPerKey,
    RateBefore,
    RateAfter,
    Sweep,
    TicketRows,
    QuotaRows,
    FenceRows,
    MarkerRows,
}

pub type Figures = BTreeMap<Metric, f64>;
