//! Redis as it is deployed: replicated, sharded, encrypted, or behind a proxy.

mod cluster;
mod imitation;
mod network;
mod nutcracker;
mod sentinel;
mod tls;

pub use cluster::{Cluster, LoneNode, Migration};
pub use imitation::{Imitation, Service};
pub use network::Network;
pub use nutcracker::Nutcracker;
pub use sentinel::Sentinel;
pub use tls::TlsServer;

use crate::{Port, RedisServer, eventually_blocking};

/// Replication starts at once, and leaves no file that a restart would load.
const REPLICATION: [&str; 4] = ["--repl-diskless-sync", "yes", "--repl-diskless-sync-delay", "0"];

/// Before Redis 7 the port of the cluster bus cannot be chosen: it is the node's plus this.
const BUS_OFFSET: u16 = 10_000;

impl RedisServer {
    /// Waits until no client could take it for a server that has just been restarted, and pause.
    fn await_maturity(&self) {
        eventually_blocking("the server is not new", || self.info("uptime_in_seconds") >= Some(4));
    }

    /// A new server that replicates this one, and is up to date.
    pub fn start_replica(&self) -> Self {
        for setting in REPLICATION.chunks(2) {
            self.run(&["CONFIG", "SET", &setting[0][2..], setting[1]]);
        }
        let replicas = self.replicas();
        let replica = Self::start_with(&REPLICATION);
        replica.run(&["REPLICAOF", "127.0.0.1", &self.port().to_string()]);
        self.await_replicas(replicas + 1);
        replica
    }

    /// How many replicas are attached and past their first copy.
    pub fn replicas(&self) -> usize {
        let info: String = self.query(&["INFO", "replication"]);
        info.matches("state=online").count()
    }

    /// Waits until `count` replicas follow this server's writes.
    pub fn await_replicas(&self, count: usize) {
        eventually_blocking("the replicas are attached", || self.replicas() >= count);
        // The stream of writes begins only with a replica's first acknowledgement.
        eventually_blocking("the replicas follow", || {
            self.query::<usize>(&["WAIT", &count.to_string(), "100"]) >= count
        });
    }

    pub fn is_primary(&self) -> bool {
        self.info::<String>("role").as_deref() == Some("master")
    }
}

/// `host:port,host:port`
fn addresses(servers: &[RedisServer]) -> String {
    let addresses: Vec<_> = servers.iter().map(|server| server.addr().to_string()).collect();
    addresses.join(",")
}

fn port_with_bus() -> (Port, Port) {
    std::iter::repeat_with(Port::reserve)
        .find_map(|bus| Some((Port::try_reserve(bus.number().checked_sub(BUS_OFFSET)?)?, bus)))
        .expect("a pair of ports")
}
