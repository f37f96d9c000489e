//! What the suite needs to know about a backend. Each has a file here, with a test that runs the suite.

mod memory;
mod postgres;
mod redis;
mod services;
mod topologies;
mod zookeeper;

use cluster_lock::{Client, ClientBuilder};

/// How often the clients of a new server wait out the restart pause.
#[derive(PartialEq)]
pub enum Pause {
    Off,
    Once,
    ForEachPrefix,
}

/// A running backend. All cases share it, each under its own prefix.
pub trait Backend: Send + Sync {
    fn url(&self) -> String;

    /// What the backend still stores under `prefix`, apart from what it keeps once for all keys.
    fn leftovers(&self, prefix: &str) -> Vec<String>;

    fn restart_pause(&self) -> Pause {
        Pause::Off
    }

    /// How many of the cases that keep it busy may run together.
    fn crowds_at_once(&self) -> usize {
        16
    }

    fn builder(&self) -> ClientBuilder {
        Client::builder().url(self.url()).restart_pause(self.restart_pause() != Pause::Off)
    }

    /// The environment from which another process reaches the backend, if one can.
    fn variables(&self) -> Option<Vec<(&'static str, String)>> {
        let pause = (self.restart_pause() != Pause::Off).to_string();
        Some(vec![("CLUSTER_LOCK_URL", self.url()), ("CLUSTER_LOCK_RESTART_PAUSE", pause)])
    }

    /// Whether holds and places in line last as long as a session, as on ZooKeeper.
    fn has_sessions(&self) -> bool {
        false
    }
}
