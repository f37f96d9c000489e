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
    /// wrk sends requests to a route.
    Requests(Limiter, Backend),
    /// The `footprint` program runs on Redis.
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
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Keys {
    /// All tasks want the same key.
    One,
    /// Each task has its own.
    PerTask,
    /// No key is used twice.
    PerCall,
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
    /// A plain lock, in a form that outlives its caller or blocks a thread.
    OursIn(Form),
    /// Something else than a plain check, on a rate limit with this algorithm.
    OnQuota(Errand, Feature),
    /// A rate layer that refuses all but one request an hour for each key.
    RefusingLayer,
    Rslock,
    AsyncRedisLock,
    Distkit,
    /// `SET NX PX` and a release script, retried every millisecond.
    BareCommands,
    /// A fixed-window rate limiter that sends one script for each call.
    ScriptPerCall,
    /// A `tokio::sync::Mutex`, found in a hash map by a formatted key.
    TokioMutex,
    /// The lock recipe of zookeeper-client.
    ZooKeeperRecipe,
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
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Interface {
    Attribute,
    Run,
    /// A guard, or for a rate limit, `check`.
    Guard,
    Layer,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Form {
    /// The attribute with `on_drop = "finish"`.
    Finish,
    RunToEnd,
    /// The attribute with `blocking`, on a thread for each caller.
    Blocking,
    RunBlocking,
    /// On a thread for each caller.
    AcquireBlocking,
    /// Each call is a term of an election.
    Elect,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Errand {
    Peek,
    /// After a check that costs 2, so that there is something to give back and to keep.
    Refund,
    /// After a check.
    Reset,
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
        self != Self::ZooKeeper || !matches!(feature, Sliding | Fixed | Bucket | AtLeast)
    }
}

impl Interface {
    pub fn name(self) -> &'static str {
        match self {
            Self::Attribute => "attribute",
            Self::Run => "run",
            Self::Guard => "guard",
            Self::Layer => "layer",
        }
    }
}

impl Feature {
    pub fn interfaces(self) -> &'static [Interface] {
        use Interface::*;
        match self {
            Self::Nested => &[Attribute, Run],
            Self::List | Self::Fencing | Self::AtLeast => &[Attribute, Run, Guard],
            _ => &[Attribute, Run, Guard, Layer],
        }
    }
}
