use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use testbed::{Cluster, Migration, RedisServer, eventually_blocking};

use super::{Backend, FAILOVER_AFTER, freeze, kill, list};
use crate::history::FaultKind::{
    self, FreezePrimary, KillPrimary, KillReplica, MoveSlots, RestartPrimary, SwitchOver,
};
use crate::schedule::Strike;
use crate::worker::{self, PREFIX};

impl Backend for Cluster {
    fn servers(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(RedisServer::addr).collect()
    }

    fn url(&self, addresses: &[SocketAddr]) -> String {
        format!("redis+cluster://{}", list(addresses))
    }

    fn announces_servers(&self) -> bool {
        true
    }

    fn faults(&self) -> &'static [FaultKind] {
        &[KillPrimary, MoveSlots, SwitchOver, FreezePrimary, MoveSlots, RestartPrimary, KillReplica]
    }

    fn suffer(&mut self, Strike { kind, length, pick, .. }: Strike) {
        let keys = worker::keys();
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
            RestartPrimary => kill(&mut self.nodes[primary], length / 5),
            KillReplica => kill(&mut self.nodes[replica], length),
            MoveSlots => move_slots(self, primary, length, Rng::with_seed(pick as u64)),
            other => unreachable!("{other:?} does not strike a cluster"),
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
