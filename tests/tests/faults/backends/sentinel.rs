use std::net::SocketAddr;
use std::thread::sleep;

use testbed::{RedisServer, Sentinel, eventually_blocking};

use super::{Backend, FAILOVER_AFTER, freeze, kill, list};
use crate::history::FaultKind::{
    self, ForceFailover, FreezePrimary, KillPrimary, KillReplica, KillSentinel, RestartPrimary,
};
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

    fn announces_servers(&self) -> bool {
        true
    }

    fn faults(&self) -> &'static [FaultKind] {
        &[KillPrimary, ForceFailover, FreezePrimary, RestartPrimary, KillReplica, KillSentinel]
    }

    fn suffer(&mut self, Strike { kind, length, pick, .. }: Strike) {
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
            RestartPrimary => kill(&mut self.nodes[primary], length / 5),
            KillReplica => kill(&mut self.nodes[1 - primary], length),
            KillSentinel => kill(&mut self.sentinels[pick % 3], length),
            other => unreachable!("{other:?} does not strike Sentinel"),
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
    let port = primary.port().to_string();
    let agreed = sentinel.views().all(|view| view["port"] == port && view["flags"] == "master");
    if !agreed || !primary.is_primary() {
        return false;
    }
    other.run(&["REPLICAOF", "127.0.0.1", &port]);
    matches!(primary.try_query(&["WAIT", "1", "100"]), Ok(1))
}
