//! The servers under test, and the faults that strike them.

mod cluster;
mod sentinel;
mod single;
mod zookeeper;

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use testbed::{RedisServer, secs};

use crate::history::FaultKind;
use crate::schedule::Strike;

/// How long a primary may be silent before it is replaced.
pub const FAILOVER_AFTER: Duration = secs(1);

pub trait Backend {
    /// Every address that a client may connect to.
    fn servers(&self) -> Vec<SocketAddr>;

    /// The URL for a client that reaches [`servers`](Self::servers) at these addresses.
    fn url(&self, addresses: &[SocketAddr]) -> String;

    /// Whether clients learn addresses from the servers.
    fn announces_servers(&self) -> bool {
        false
    }

    /// How many calls a task may make at once without swamping it.
    fn burst(&self) -> usize {
        32
    }

    /// The first four are those of a short run.
    fn faults(&self) -> &'static [FaultKind];

    /// Returns once the backend is whole again.
    fn suffer(&mut self, strike: Strike);

    /// What is stored for any lock or permit.
    fn leftovers(&self) -> Vec<String>;
}

fn list(addresses: &[SocketAddr]) -> String {
    let addresses: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
    addresses.join(",")
}

fn freeze(server: &RedisServer, length: Duration) {
    server.freeze();
    sleep(length);
    server.resume();
}

/// The server comes back empty.
fn kill(server: &mut RedisServer, length: Duration) {
    server.stop();
    sleep(length);
    server.restart();
}
