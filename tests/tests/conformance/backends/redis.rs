//! One Redis server.

use testbed::RedisServer;

use super::{Backend, Pause};
use crate::suite;

#[test]
fn conforms() {
    suite::run(RedisServer::start);
}

impl Backend for RedisServer {
    fn url(&self) -> String {
        RedisServer::url(self)
    }

    /// Without a `run_id`, as on Kvrocks, every new client would pause, and cases time those.
    fn restart_pause(&self) -> Pause {
        self.info::<String>("run_id").map_or(Pause::Off, |_| Pause::ForEachPrefix)
    }

    fn leftovers(&self, prefix: &str) -> Vec<String> {
        RedisServer::leftovers(self, prefix)
    }
}
