//! The words that trials are described in.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::protocol::Probe;

/// One cell of a table.
#[derive(Clone, Copy)]
pub enum Trial {
    /// Processes call as fast as they can.
    Calls(Contender, Load),
    /// The same, and Redis logs its slow scripts.
    LoggedCalls(Contender, Load),
    /// The same, and Redis counts the requests for this many keys.
    CountedCalls { contender: Contender, load: Load, keys: u32 },
    /// wrk sends requests to a route.
    Requests(Limiter, Backend),
    /// The `footprint` program runs.
    Footprint(Probe),
    /// A leader with this cooldown shuts down.
    LeaderStops(Duration),
    /// One process is given more work than it or Redis can keep up with.
    Overloaded(Overload),
    /// Several processes want one piece of work, under `once_per`.
    Once(Crowd),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Crowd {
    /// The first attempt fails, and the second is killed. It is timed from the success.
    Deliveries,
    /// One computes a value, and the rest read it. It is timed from the start.
    Stampede,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Overload {
    /// Redis fails for a while under a steady flow of calls on new keys, beside a few holders.
    Outage { failure: Failure, seconds: u64, calls_a_second: u64 },
    /// Holds this many locks at once.
    Held { locks: u64, seconds: u64 },
    /// Makes this many calls at once, on free keys.
    Burst(u64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Failure {
    /// It keeps its data and its connections, and answers nothing.
    Frozen,
    /// It refuses connections, and comes back empty.
    Killed,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Load {
    pub backend: Backend,
    pub processes: u64,
    /// In each process.
    pub tasks: u64,
    pub keys: Keys,
    /// Shorter keys are padded to about this length.
    pub key_bytes: usize,
    /// The keys in a call of [`Feature::List`].
    pub list_length: u64,
    pub body: Body,
    pub current_thread: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Backend {
    Memory,
    Redis,
    /// Redis behind a proxy that adds delay.
    SlowLink,
    Tls,
    /// A primary whose replica confirms each lock.
    Replicated,
    Sentinel,
    Cluster,
    /// An imitation of one address that hides shards, with a prefix that has a hash tag or not.
    Sharded {
        tagged: bool,
    },
    ZooKeeper,
    Postgres,
    /// PostgreSQL behind PgBouncer, in transaction mode.
    PgBouncer,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Keys {
    /// All tasks want the same key.
    One,
    /// Each task has its own.
    PerTask,
    /// No key is used twice.
    PerCall,
    /// Each call draws one of this many keys.
    Uniform(u32),
    /// Of this many keys, the nth is drawn about 1/n as often as the first.
    Skewed(u32),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Body {
    Empty,
    /// Adds one to the key's counter in Redis, with `GET` then `SET`.
    Update,
    Sleep(Duration),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Contender {
    Ours(Feature, Interface),
    Rslock,
    AsyncRedisLock,
    Distkit,
    /// `SET NX PX` and a release script, retried every millisecond.
    BareCommands,
    /// A fixed-window rate limiter that sends one script for each call.
    ScriptPerCall {
        /// Whether its quota is that of [`Feature::Spent`].
        spent: bool,
    },
    /// A `tokio::sync::Mutex`, found in a hash map by a formatted key.
    TokioMutex,
    /// The lock recipe of zookeeper-client.
    ZooKeeperRecipe,
    /// sqlx's `PgAdvisoryLock`.
    AdvisoryLock,
    /// A row that is inserted and deleted, with a commit each.
    LeaseRow,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Feature {
    Plain,
    Shared,
    Permit,
    Sliding,
    Fixed,
    Bucket,
    List,
    Nested,
    Fencing,
    AtLeast,
    /// A rate limit that refuses all but one call an hour for each key.
    Spent,
    /// A call that is cut short once its body has started.
    Cooldown,
    /// `on_drop = "finish"`.
    Finish,
    /// `release = "background"`.
    Background,
    OncePer,
    /// Each call is a term of an election.
    Elect,
    Peek,
    /// After a check that costs 2, so that there is something to give back and to keep.
    Refund,
    /// After a check.
    Reset,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Interface {
    Attribute,
    Builder,
    Guard,
    /// The attribute with `blocking`, or a quota's blocking methods, on a thread for each caller.
    Blocking,
    RunBlocking,
    Layer,
    /// `cluster-lock run`.
    Cli,
}

/// What stands before an HTTP route.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Limiter {
    None,
    Ours,
    Governor,
    GovernorWithHeaders,
}

impl Backend {
    pub fn has(self, feature: Feature) -> bool {
        use Feature::*;
        let quota = matches!(feature, Sliding | Fixed | Bucket | Spent | Peek | Refund | Reset);
        self != Self::ZooKeeper || !(quota || matches!(feature, AtLeast | OncePer))
    }
}

impl Contender {
    pub fn is_cli(self) -> bool {
        matches!(self, Self::Ours(_, Interface::Cli))
    }
}

impl Interface {
    pub fn name(self) -> &'static str {
        match self {
            Self::Attribute => "attribute",
            Self::Builder => "builder",
            Self::Guard => "guard",
            Self::Blocking => "blocking",
            Self::RunBlocking => "run_blocking",
            Self::Layer => "layer",
            Self::Cli => "CLI",
        }
    }
}
