//! A primary and its replicas, watched by three Sentinels.

use std::collections::HashMap;
use std::time::Duration;

use super::{REPLICATION, addresses};
use crate::{RedisServer, eventually_blocking};

/// Stop, restart or freeze any of `nodes` and `sentinels` directly.
pub struct Sentinel {
    /// The first is the primary at the start.
    pub nodes: Vec<RedisServer>,
    pub sentinels: Vec<RedisServer>,
}

impl Sentinel {
    /// The name that the Sentinels know the primary by.
    pub const NAME: &str = "locks";

    /// One replica, and a failover once the primary has been silent for `down_after`.
    /// With less than a second, a busy machine causes failovers of its own.
    pub fn start(down_after: Duration) -> Self {
        Self::start_with(1, down_after)
    }

    pub fn start_with(replicas: usize, down_after: Duration) -> Self {
        let mut nodes = vec![RedisServer::start_with(&REPLICATION)];
        for _ in 0..replicas {
            nodes.push(nodes[0].start_replica());
        }
        let sentinels = Vec::from([(); 3].map(|()| RedisServer::start_with(&["--sentinel"])));
        let (port, down_after) = (nodes[0].port().to_string(), down_after.as_millis().to_string());
        for sentinel in &sentinels {
            sentinel.run(&["SENTINEL", "MONITOR", Self::NAME, "127.0.0.1", &port, "2"]);
            sentinel.run(&["SENTINEL", "SET", Self::NAME, "down-after-milliseconds", &down_after]);
            sentinel.run(&["SENTINEL", "SET", Self::NAME, "failover-timeout", "2000"]);
        }
        eventually_blocking("the Sentinels know each other and the replicas", || {
            sentinels.iter().map(view).all(|view| {
                view["num-other-sentinels"] == "2" && view["num-slaves"] == replicas.to_string()
            })
        });
        Self { nodes, sentinels }
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/{}", addresses(&self.sentinels), Self::NAME)
    }

    /// The index in `nodes` of the primary, according to the first Sentinel.
    pub fn primary(&self) -> usize {
        let (_, port): (String, u16) =
            self.sentinels[0].query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME]);
        let index = self.nodes.iter().position(|node| node.port() == port);
        index.expect("one of the nodes")
    }

    /// Promotes a replica, and returns its index. The old primary, if it runs, goes on taking
    /// writes until the Sentinels demote it some ten seconds later.
    pub fn fail_over(&self) -> usize {
        let old = self.primary();
        eventually_blocking("a replica is promoted", || {
            // Refused while one is under way, or while no replica is fit.
            self.primary() != old || {
                let _ = self.sentinels[0].try_query::<()>(&["SENTINEL", "FAILOVER", Self::NAME]);
                false
            }
        });
        self.primary()
    }

    /// Makes every other node follow the primary now, as the Sentinels would in time.
    /// All nodes must be running.
    pub fn rejoin(&self) {
        let primary = &self.nodes[self.primary()];
        for node in self.nodes.iter().filter(|node| node.port() != primary.port()) {
            node.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
        }
        primary.await_replicas(self.nodes.len() - 1);
    }
}

fn view(sentinel: &RedisServer) -> HashMap<String, String> {
    sentinel.query(&["SENTINEL", "MASTER", Sentinel::NAME])
}
