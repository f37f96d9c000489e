//! A Redis Cluster of three shards.

use std::time::Duration;

use redis::Value;

use super::{Network, REPLICATION, addresses, port_with_bus};
use crate::{Port, RedisServer, eventually_blocking};

const SHARDS: usize = 3;
const SLOTS: usize = 16384;

/// Stop, restart or freeze any of `nodes` directly. A restarted node is empty, and keeps its slots.
pub struct Cluster {
    /// At the start, the first three are primaries, and node `i + 3` replicates node `i`.
    pub nodes: Vec<RedisServer>,
    pub network: Network,
    ids: Vec<String>,
    _bus_ports: Vec<Port>,
}

/// A cluster of one node, which starts faster and takes any arguments.
pub struct LoneNode {
    pub server: RedisServer,
    pub(super) _bus_port: Port,
}

impl LoneNode {
    pub fn start_with(args: &[&str]) -> Self {
        let (port, bus_port) = port_with_bus();
        let server = RedisServer::start_on(port, &[&["--cluster-enabled", "yes"], args].concat());
        let slots = Vec::from_iter(0..SLOTS);
        server.send::<()>(redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots)).expect("free slots");
        eventually_blocking("the cluster is up", || {
            server.query::<String>(&["CLUSTER", "INFO"]).contains("state:ok")
        });
        Self { server, _bus_port: bus_port }
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", self.server.addr())
    }
}

impl Cluster {
    /// Three primaries with no replicas, which do not give up on each other on a busy machine.
    pub fn start() -> Self {
        Self::start_with(0, Duration::from_secs(15))
    }

    /// With `replicas` for each primary, and a failover once one has been silent for `node_timeout`.
    pub fn start_with(replicas: usize, node_timeout: Duration) -> Self {
        Self::start_in(Network::default(), replicas, node_timeout)
    }

    /// Like [`start_with`](Self::start_with), with nodes that reach each other through `network`.
    pub fn start_in(mut network: Network, replicas: usize, node_timeout: Duration) -> Self {
        let (nodes, bus_ports): (Vec<_>, _) =
            (0..SHARDS * (1 + replicas)).map(|_| start_node(node_timeout)).unzip();
        let ids: Vec<String> = nodes.iter().map(|node| node.query(&["CLUSTER", "MYID"])).collect();
        let buses: Vec<_> = nodes.iter().map(|node| network.add_cluster_node(node)).collect();
        for (index, node) in nodes.iter().enumerate() {
            if index < SHARDS {
                let slots: Vec<_> =
                    (index * SLOTS / SHARDS..(index + 1) * SLOTS / SHARDS).collect();
                node.send::<()>(redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots))
                    .expect("free slots");
            }
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            for (earlier, bus) in nodes[..index].iter().zip(&buses) {
                let port = network.announced_port(earlier).to_string();
                node.run(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus.to_string()]);
            }
        }
        for (index, node) in nodes.iter().enumerate().skip(SHARDS) {
            eventually_blocking("a replica knows its primary", || {
                node.try_query::<()>(&["CLUSTER", "REPLICATE", &ids[index % SHARDS]]).is_ok()
            });
        }
        let cluster = Self { nodes, network, ids, _bus_ports: bus_ports };
        cluster.await_health();
        cluster.nodes.iter().for_each(RedisServer::await_maturity);
        cluster
    }

    /// Waits until all nodes, which must be running, serve and agree on their roles.
    pub fn await_health(&self) {
        let replicas = self.nodes.len() - SHARDS;
        // The latest epoch that a node knows, if it sees nothing amiss.
        let epoch = |node: &RedisServer| {
            let state: redis::InfoDict = node.query(&["CLUSTER", "INFO"]);
            let peers: String = node.query(&["CLUSTER", "NODES"]);
            let serves = state.get("cluster_state") == Some("ok".to_owned())
                && state.get("cluster_slots_ok") == Some(SLOTS);
            // A node refuses its vote to a replica whose primary it does not know yet: "slave -".
            let knows_all = peers.matches("slave").count() == replicas
                && !["fail", "handshake", "slave -"].iter().any(|flag| peers.contains(flag));
            state.get::<u64>("cluster_current_epoch").filter(|_| serves && knows_all)
        };
        eventually_blocking("the cluster is healthy", || {
            let first = epoch(&self.nodes[0]);
            first.is_some() && self.nodes.iter().all(|node| epoch(node) == first)
        });
        eventually_blocking("the replicas are attached", || {
            self.nodes.iter().map(RedisServer::replicas).sum::<usize>() == replicas
        });
        for primary in self.nodes.iter().filter(|node| node.is_primary()) {
            primary.await_replicas(primary.replicas());
        }
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", addresses(&self.nodes))
    }

    /// The slot of a whole key, prefix included. It asks the first node.
    pub fn slot(&self, key: impl AsRef<[u8]>) -> u16 {
        self.nodes[0].send(redis::cmd("CLUSTER").arg("KEYSLOT").arg(key.as_ref())).expect("a slot")
    }

    /// The indexes of the primary of `slot` and then of its replicas, according to node `witness`.
    pub fn shard(&self, witness: usize, slot: u16) -> Vec<usize> {
        let ranges: Vec<Vec<Value>> = self.nodes[witness].query(&["CLUSTER", "SLOTS"]);
        let number = |value: &Value| redis::from_redis_value_ref::<u16>(value).expect("a number");
        let range =
            ranges.iter().find(|range| (number(&range[0])..=number(&range[1])).contains(&slot));
        let index = |node: &Value| {
            let port = number(&node.as_sequence()?[1]);
            self.nodes.iter().position(|node| self.network.announced_port(node) == port)
        };
        range.expect("a covered slot")[2..].iter().filter_map(index).collect()
    }

    /// The index of the primary of `slot`, according to the first node.
    pub fn owner(&self, slot: u16) -> usize {
        self.shard(0, slot)[0]
    }

    /// Has a replica take over from its primary, which must be running, without losing a write.
    pub fn fail_over(&self, replica: usize) {
        self.nodes[replica].run(&["CLUSTER", "FAILOVER"]);
        eventually_blocking("the replica is promoted", || self.nodes[replica].is_primary());
    }

    /// Opens a slot for migration, and moves no key yet.
    pub fn begin_move(&self, slot: u16, to: usize) -> Migration<'_> {
        let from = self.shard(to, slot)[0];
        let migration = Migration { cluster: self, slot, from, to };
        migration.set(to, "IMPORTING", from);
        migration.set(from, "MIGRATING", to);
        migration
    }
}

/// A slot on its way from one primary to another.
#[must_use]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: u16,
    from: usize,
    to: usize,
}

impl Migration<'_> {
    /// Moves the keys that `chosen` picks. It panics if one exists on both sides, as that would
    /// stop an operator's resharding.
    pub fn move_keys(&self, chosen: impl Fn(&[u8]) -> bool) {
        let (source, target) = (&self.cluster.nodes[self.from], &self.cluster.nodes[self.to]);
        let keys: Vec<Vec<u8>> =
            source.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot.to_string(), "1000000"]);
        for key in keys.iter().filter(|key| chosen(key)) {
            let mut migrate = redis::cmd("MIGRATE");
            migrate.arg("127.0.0.1").arg(target.port()).arg(key).arg(0).arg(20_000);
            if let Err(error) = source.send::<()>(&migrate) {
                panic!("{} could not be moved: {error}", key.escape_ascii());
            }
        }
    }

    /// Moves the remaining keys, and hands the slot over.
    pub fn finish(self) {
        self.move_keys(|_| true);
        self.set(self.to, "NODE", self.to);
        self.set(self.from, "NODE", self.to);
    }

    fn set(&self, node: usize, state: &str, peer: usize) {
        let command =
            ["CLUSTER", "SETSLOT", &self.slot.to_string(), state, &self.cluster.ids[peer]];
        self.cluster.nodes[node].run(&command);
    }
}

fn start_node(node_timeout: Duration) -> (RedisServer, Port) {
    let (port, bus) = port_with_bus();
    let timeout = node_timeout.as_millis().to_string();
    let cluster = [
        ["--cluster-enabled", "yes"],
        ["--cluster-node-timeout", &timeout],
        ["--cluster-require-full-coverage", "no"],
        ["--cluster-replica-validity-factor", "0"],
        // A replica is listed only once it has been sent something.
        ["--repl-ping-replica-period", "1"],
    ];
    (RedisServer::start_on(port, &[cluster.as_flattened(), &REPLICATION].concat()), bus)
}
