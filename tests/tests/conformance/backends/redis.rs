//! One Redis server.

use testbed::RedisServer;

use super::Backend;
use crate::suite;

#[test]
fn conforms() {
    suite::run(RedisServer::start());
}

impl Backend for RedisServer {
    fn url(&self) -> String {
        RedisServer::url(self)
    }

    /// Without a `run_id`, as on Kvrocks, every new client would pause, and cases time those.
    fn has_restart_pause(&self) -> bool {
        self.info::<String>("run_id").is_some()
    }

    fn leftovers(&self, prefix: &str) -> Vec<String> {
        RedisServer::leftovers(self, prefix)
    }
}
