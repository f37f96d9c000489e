use std::collections::HashMap;
use std::net::SocketAddr;
use std::thread::sleep;

use testbed::{RedisServer, Sentinel, eventually_blocking};

use super::{Backend, FAILOVER_AFTER, freeze, kill, list};
use crate::history::FaultKind::{
    self, ForceFailover, FreezePrimary, KillPrimary, KillReplica, KillSentinel, RestartEmpty,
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
        &[
            KillPrimary,
            ForceFailover,
            FreezePrimary,
            RestartEmpty,
            KillReplica,
            KillSentinel,
        ]
    }

    fn suffer(
        &mut self,
        Strike {
            kind, length, pick, ..
        }: Strike,
    ) {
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
            RestartEmpty => kill(&mut self.nodes[primary], length / 5),
            KillReplica => kill(&mut self.nodes[1 - primary], length),
            KillSentinel => kill(&mut self.sentinels[pick % 3], length),
            other => unreachable!("{other:?} does not strike Sentinel"),
        }
        eventually_blocking("the Sentinels agree on a healthy primary", || {
            let port = self.nodes[self.primary()].port().to_string();
            self.sentinels.iter().all(|sentinel| {
                let view: HashMap<String, String> =
                    sentinel.query(&["SENTINEL", "MASTER", Self::NAME]);
                view["port"] == port && view["flags"] == "master"
            })
        });
        self.rejoin();
    }

    fn leftovers(&self) -> Vec<String> {
        self.nodes[self.primary()].leftovers(PREFIX)
    }
}
