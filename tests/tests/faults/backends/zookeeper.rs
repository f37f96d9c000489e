use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use testbed::{ZooKeeperEnsemble, ZooKeeperServer, secs};

use super::{Backend, list};
use crate::history::FaultKind::{self, FreezeLeader, KillFollower, KillLeader};
use crate::links::Links;
use crate::schedule::Strike;
use crate::worker::PREFIX;

impl Backend for ZooKeeperEnsemble {
    fn servers(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(ZooKeeperServer::addr).collect()
    }

    fn url(&self, addresses: &[SocketAddr]) -> String {
        format!("zookeeper://{}", list(addresses))
    }

    fn shortest_resilient_lease(&self) -> Duration {
        secs(20)
    }

    fn burst(&self) -> usize {
        4
    }

    fn faults(&self) -> Vec<FaultKind> {
        vec![KillLeader, FreezeLeader, KillFollower, KillLeader]
    }

    fn suffer(&mut self, strike: Strike, _: &[Links]) {
        let victim = match strike.kind {
            KillFollower => self.leader() + 1 + strike.pick % 2,
            _ => self.leader(),
        };
        let node = &mut self.nodes[victim % 3];
        if strike.kind == FreezeLeader {
            node.freeze();
            sleep(strike.length);
            node.resume();
        } else {
            node.stop();
            sleep(strike.length / 2);
            node.restart();
        }
        self.leader();
    }

    fn leftovers(&self) -> Vec<String> {
        // This fails the run too, but a panic would lose its verdict and its history.
        self.paths_below(&format!("/{PREFIX}"))
            .unwrap_or_else(|error| vec![format!("(no leader gave a listing: {error})")])
    }
}
