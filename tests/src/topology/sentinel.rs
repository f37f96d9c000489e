//! A primary and its replica, watched by three Sentinels.

use std::collections::HashMap;
use std::time::Duration;

use super::{Network, REPLICATION, addresses};
use crate::{RedisServer, eventually_blocking};

/// Stop, restart or freeze any of `nodes` and `sentinels` directly.
pub struct Sentinel {
    /// The first is the primary at the start.
    pub nodes: Vec<RedisServer>,
    pub sentinels: Vec<RedisServer>,
    pub network: Network,
}

impl Sentinel {
    /// The name that the Sentinels know the primary by.
    pub const NAME: &str = "locks";

    /// It fails over once the primary has been silent for `down_after`.
    /// With less than a second, a busy machine causes failovers of its own.
    pub fn start(down_after: Duration) -> Self {
        Self::start_in(Network::default(), down_after)
    }

    /// Like [`start`](Self::start), with servers that reach each other through `network`.
    pub fn start_in(mut network: Network, down_after: Duration) -> Self {
        let nodes = Vec::from([(); 2].map(|()| RedisServer::start_with(&REPLICATION)));
        nodes.iter().for_each(|node| network.add_node(node));
        let port = network.announced_port(&nodes[0]).to_string();
        nodes[1].run(&["REPLICAOF", "127.0.0.1", &port]);
        nodes[0].await_replicas(1);

        let sentinels = Vec::from([(); 3].map(|()| RedisServer::start_with(&["--sentinel"])));
        let down_after = down_after.as_millis().to_string();
        for sentinel in &sentinels {
            network.add_sentinel(sentinel);
            sentinel.run(&["SENTINEL", "MONITOR", Self::NAME, "127.0.0.1", &port, "2"]);
            sentinel.run(&["SENTINEL", "SET", Self::NAME, "down-after-milliseconds", &down_after]);
            sentinel.run(&["SENTINEL", "SET", Self::NAME, "failover-timeout", "2000"]);
        }
        let this = Self { nodes, sentinels, network };
        eventually_blocking("the Sentinels know each other and the replica", || {
            this.views().all(|view| view["num-other-sentinels"] == "2" && view["num-slaves"] == "1")
        });
        this.nodes[0].await_maturity();
        this
    }

    /// What each Sentinel says about the primary.
    pub fn views(&self) -> impl Iterator<Item = HashMap<String, String>> {
        self.sentinels.iter().map(|sentinel| sentinel.query(&["SENTINEL", "MASTER", Self::NAME]))
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/{}", addresses(&self.sentinels), Self::NAME)
    }

    /// The index in `nodes` of the primary, according to the first Sentinel.
    pub fn primary(&self) -> usize {
        let (_, port): (String, u16) =
            self.sentinels[0].query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME]);
        let index = self.nodes.iter().position(|node| self.network.announced_port(node) == port);
        index.expect("one of the nodes")
    }

    /// Promotes the replica, and returns its index. The old primary, if it runs, goes on taking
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
}
