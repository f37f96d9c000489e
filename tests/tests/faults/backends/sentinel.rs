use std::net::SocketAddr;
use std::thread::sleep;

use testbed::{RedisServer, Sentinel, eventually_blocking};

use super::redis::{self, freeze, kill};
use super::{Backend, FAILOVER_AFTER, list};
use crate::history::FaultKind::{
    self, Flush, ForceFailover, FreezePrimary, IsolatePrimary, IsolateReplica, KillPrimary,
    KillReplica, KillSentinel, RestartEmpty, RestartFromSnapshot,
};
use crate::links::Links;
use crate::schedule::Strike;
use crate::worker::PREFIX;

impl Backend for Sentinel {
    fn servers(&self) -> Vec<SocketAddr> {
        let servers = self.sentinels.iter().chain(&self.nodes);
        servers.map(RedisServer::addr).collect()
    }

    fn url(&self, addresses: &[SocketAddr]) -> String {
        let sentinels = list(&addresses[..self.sentinels.len()]);
        format!("redis+sentinel://{sentinels}/{}", Self::NAME)
    }

    fn announced_ports(&self) -> Vec<u16> {
        let servers = self.sentinels.iter().chain(&self.nodes);
        servers.map(|server| self.network.announced_port(server)).collect()
    }

    fn faults(&self) -> Vec<FaultKind> {
        let faults = [
            KillPrimary,
            ForceFailover,
            IsolatePrimary,
            RestartFromSnapshot,
            FreezePrimary,
            RestartEmpty,
            Flush,
            IsolateReplica,
            KillReplica,
            KillSentinel,
        ];
        [redis::evictions(&self.nodes[0]), &faults].concat()
    }

    fn suffer(&mut self, strike @ Strike { kind, length, pick, .. }: Strike, clients: &[Links]) {
        let primary = self.primary();
        match kind {
            KillPrimary => {
                self.nodes[primary].stop();
                eventually_blocking("a replica is promoted", || self.primary() != primary);
                self.nodes[primary].restart();
            }
            ForceFailover => {
                self.fail_over();
                // Meanwhile there are two primaries.
                sleep(length);
            }
            FreezePrimary => freeze(&self.nodes[primary], FAILOVER_AFTER + length),
            IsolatePrimary => {
                // The first Sentinel stays with the majority, as it is asked who the primary is.
                let minority = [&self.nodes[primary], &self.sentinels[2]];
                let promoted = || self.primary() != primary;
                redis::isolate_primary(&self.network, &minority, clients, strike, promoted);
            }
            IsolateReplica => {
                redis::isolate_replica(&self.network, &self.nodes[1 - primary], length)
            }
            KillReplica => kill(&mut self.nodes[1 - primary], length),
            KillSentinel => kill(&mut self.sentinels[pick % 3], length),
            _ => redis::suffer(&mut self.nodes[primary], strike),
        }
        eventually_blocking("a healthy primary has its replica", || heal(self));
    }

    fn leftovers(&self) -> Vec<String> {
        self.nodes[self.primary()].leftovers(PREFIX)
    }
}

/// Has the other node follow the primary, which the Sentinels would take ten seconds to do, and
/// tells whether it does. A busy machine can set off another failover at any time.
fn heal(sentinel: &Sentinel) -> bool {
    let index = sentinel.primary();
    let (primary, other) = (&sentinel.nodes[index], &sentinel.nodes[1 - index]);
    let port = sentinel.network.announced_port(primary).to_string();
    let agreed = sentinel.views().all(|view| view["port"] == port && view["flags"] == "master");
    if !agreed || !primary.is_primary() {
        return false;
    }
    other.run(&["REPLICAOF", "127.0.0.1", &port]);
    matches!(primary.try_query(&["WAIT", "1", "100"]), Ok(1))
}
