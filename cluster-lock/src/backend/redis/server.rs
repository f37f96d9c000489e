//! One server, and what all of this client's connections know about it.

use std::sync::Weak;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{InfoDict, RedisError};

use super::layout::Layout;
use super::{Address, fault};
use crate::backend::{Fault, FaultKind, Listener};
use crate::runtime::{Clock, Moment};

/// A holder finds out within this time that a restart or failover has lost its key. Nobody who
/// saw the server change takes a lock before then.
const SETTLING: Duration = Duration::from_millis(1500);

pub(super) struct Server {
    pub address: Address,
    pub layout: Layout,
    pub listener: Weak<dyn Listener>,
    history: Mutex<History>,
    warned: std::sync::Once,
}

#[derive(Default)]
struct History {
    connections: u64,
    /// The `run_id` at the last connection, if the server tells it.
    identity: Option<String>,
    /// A connection has broken or fallen silent since the last was made.
    broken: bool,
    settled_at: Moment,
}

#[derive(Clone)]
pub(super) struct Connection {
    pub socket: MultiplexedConnection,
    pub id: u64,
    /// One script call may carry many keys. A sharding proxy would send them all to the shard of
    /// the first, so this needs a server that says it is standalone.
    pub batches: bool,
}

impl Server {
    pub fn new(address: Address, layout: Layout, listener: Weak<dyn Listener>) -> Self {
        Self {
            address,
            layout,
            listener,
            history: Mutex::default(),
            warned: std::sync::Once::new(),
        }
    }

    pub async fn connect(&self) -> Result<Connection, Fault> {
        let (socket, info) = self
            .greet()
            .await
            .map_err(|error| fault::of_dial(&self.address, &error))?;
        let field = |name| info.as_ref()?.get::<String>(name);
        let mode = field("redis_mode").or_else(|| field("server_mode"));
        if let Some(mode @ ("cluster" | "sentinel")) = mode.as_deref() {
            let cause = format_args!(
                "{} runs in {mode} mode; write redis+{mode}://",
                self.address
            );
            return Err(Fault::new(
                FaultKind::Rejected {
                    setting: self.address.setting,
                },
                cause,
            ));
        }

        if let Some(problem) = info.as_ref().and_then(super::diagnosis::eviction) {
            self.warned.call_once(|| tracing::warn!(target: "cluster_lock", server = %self.address, fix = problem.fix, "{}", problem.summary));
        }

        let identity = field("run_id");
        let mut history = self.history.lock();
        let changed = identity != history.identity || identity.is_none() && history.broken;
        if changed && history.connections > 0 {
            history.settled_at = Clock::Real.now() + SETTLING;
        }
        history.connections += 1;
        (history.identity, history.broken) = (identity, false);
        Ok(Connection {
            socket,
            id: history.connections,
            batches: mode.as_deref() == Some("standalone"),
        })
    }

    /// Opens a socket and asks the server about itself, which it may refuse.
    async fn greet(&self) -> Result<(MultiplexedConnection, Option<InfoDict>), RedisError> {
        let mut socket = self.address.connect().await?;
        match redis::cmd("INFO").query_async(&mut socket).await {
            Ok(info) => Ok((socket, Some(info))),
            Err(error) if error.code() == Some("NOAUTH") => Err(error),
            Err(error) if !error.is_io_error() => Ok((socket, None)),
            // Some proxies hang up on a command that they do not know.
            Err(_) if self.history.lock().identity.is_none() => {
                let mut socket = self.address.connect().await?;
                redis::cmd("PING").exec_async(&mut socket).await?;
                Ok((socket, None))
            }
            Err(error) => Err(error),
        }
    }

    pub fn note_break(&self) {
        self.history.lock().broken = true;
    }

    pub fn is_settling(&self) -> bool {
        Clock::Real.now() < self.history.lock().settled_at
    }
}
