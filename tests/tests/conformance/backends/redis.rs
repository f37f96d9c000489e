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

    fn has_restart_pause(&self) -> bool {
        true
    }

    fn leftovers(&self, prefix: &str) -> Vec<String> {
        RedisServer::leftovers(self, prefix)
    }
}
