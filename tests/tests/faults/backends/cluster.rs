use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use testbed::{Cluster, Migration, RedisServer, eventually_blocking};

use super::redis::{self, freeze, kill};
use super::{Backend, FAILOVER_AFTER, list};
use crate::history::FaultKind::{
    self, Flush, FreezePrimary, IsolatePrimary, IsolateReplica, KillPrimary, KillReplica,
    MoveSlots, RestartEmpty, RestartFromSnapshot, SwitchOver,
};
use crate::links::Links;
use crate::schedule::Strike;
use crate::worker::{self, PREFIX};

impl Backend for Cluster {
    fn servers(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(RedisServer::addr).collect()
    }

    fn url(&self, addresses: &[SocketAddr]) -> String {
        format!("redis+cluster://{}", list(addresses))
    }

    fn announced_ports(&self) -> Vec<u16> {
        self.nodes.iter().map(|node| self.network.announced_port(node)).collect()
    }

    fn faults(&self) -> Vec<FaultKind> {
        let faults = [
            KillPrimary,
            MoveSlots,
            IsolatePrimary,
            Flush,
            SwitchOver,
            FreezePrimary,
            MoveSlots,
            RestartFromSnapshot,
            RestartEmpty,
            IsolateReplica,
            KillReplica,
        ];
        [redis::evictions(&self.nodes[0]), &faults].concat()
    }

    fn suffer(&mut self, strike @ Strike { kind, length, pick, .. }: Strike, clients: &[Links]) {
        // A loss matters most on a shard whose keys are held for long.
        let keys = if kind.may_lose_keys() { worker::slow_keys() } else { worker::keys() };
        let slot = self.slot(format!("{PREFIX}:{}", keys[pick % keys.len()]));
        let mut shard = Vec::new();
        eventually_blocking("the shard is whole", || {
            shard = self.shard(0, slot);
            shard.len() == 2 && self.nodes[shard[0]].is_primary()
        });
        let (primary, replica) = (shard[0], shard[1]);
        match kind {
            KillPrimary => {
                self.nodes[primary].stop();
                eventually_blocking("the replica is promoted", || self.nodes[replica].is_primary());
                self.nodes[primary].restart();
            }
            SwitchOver => self.fail_over(replica),
            FreezePrimary => freeze(&self.nodes[primary], FAILOVER_AFTER + length),
            IsolatePrimary => {
                let minority = [&self.nodes[primary]];
                let promoted = || self.nodes[replica].is_primary();
                redis::isolate_primary(&self.network, &minority, clients, strike, promoted);
            }
            IsolateReplica => redis::isolate_replica(&self.network, &self.nodes[replica], length),
            KillReplica => kill(&mut self.nodes[replica], length),
            MoveSlots => move_slots(self, primary, length, Rng::with_seed(pick as u64)),
            _ => redis::suffer(&mut self.nodes[primary], strike),
        }
        self.await_health();
    }

    fn leftovers(&self) -> Vec<String> {
        let primaries = self.nodes.iter().filter(|node| node.is_primary());
        primaries.flat_map(|node| node.leftovers(PREFIX)).collect()
    }
}

/// Moves the slots in use on one primary to the others. Each stays open for `length`, for half of
/// that with its keys split between both sides.
fn move_slots(cluster: &Cluster, from: usize, length: Duration, mut rng: Rng) {
    let others =
        (0..cluster.nodes.len()).filter(|&node| node != from && cluster.nodes[node].is_primary());
    let others: Vec<_> = others.collect();
    let keys: Vec<Vec<u8>> = cluster.nodes[from].query(&["KEYS", "*"]);
    let slots: BTreeSet<_> = keys.iter().map(|key| cluster.slot(key)).collect();
    let migrations: Vec<_> = (slots.into_iter())
        .map(|slot| cluster.begin_move(slot, others[rng.usize(..others.len())]))
        .collect();
    sleep(length / 2);
    let rng = RefCell::new(rng);
    for migration in &migrations {
        migration.move_keys(|_| rng.borrow_mut().bool());
    }
    sleep(length / 2);
    migrations.into_iter().for_each(Migration::finish);
}
