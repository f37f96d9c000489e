//! One ZooKeeper server.

use testbed::ZooKeeperServer;

use super::Backend;
use crate::suite;

/// The server removes what a killed process leaves, by default only once a minute.
const PROMPT_CLEANING: &str = "-Dznode.container.checkIntervalMs=500";

#[test]
fn conforms() {
    suite::run(|| ZooKeeperServer::start_with(&[PROMPT_CLEANING]));
}

impl Backend for ZooKeeperServer {
    fn url(&self) -> String {
        ZooKeeperServer::url(self)
    }

    fn leftovers(&self, prefix: &str) -> Vec<String> {
        self.nodes(&format!("/{prefix}"))
    }

    fn has_sessions(&self) -> bool {
        true
    }
}
