//! What the suite needs to know about each backend.

use cluster_lock::{Client, ClientBuilder};
use testbed::RedisServer;

/// A running backend. All cases share it, each under its own prefix.
pub trait Backend: Send + Sync {
    fn url(&self) -> String;

    /// What the backend still stores under `prefix`, apart from what it keeps once for all keys.
    fn leftovers(&self, prefix: &str) -> Vec<String>;

    fn builder(&self) -> ClientBuilder {
        Client::builder().url(self.url())
    }

    /// The environment from which another process reaches the backend, if one can.
    fn variables(&self) -> Option<Vec<(&'static str, String)>> {
        Some(vec![("CLUSTER_LOCK_URL", self.url())])
    }

    /// Whether holds and places in line last as long as a session, as on ZooKeeper.
    fn has_sessions(&self) -> bool {
        false
    }
}

pub struct Memory;

impl Backend for Memory {
    fn url(&self) -> String {
        "memory://".to_owned()
    }

    /// Its state is private. The `growth` test measures the heap instead.
    fn leftovers(&self, _prefix: &str) -> Vec<String> {
        Vec::new()
    }

    fn variables(&self) -> Option<Vec<(&'static str, String)>> {
        None
    }
}

impl Backend for RedisServer {
    fn url(&self) -> String {
        RedisServer::url(self)
    }

    fn leftovers(&self, prefix: &str) -> Vec<String> {
        RedisServer::leftovers(self, prefix)
    }
}
