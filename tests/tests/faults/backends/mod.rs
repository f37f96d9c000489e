//! The servers under test, and the faults that strike them.

mod cluster;
mod postgres;
mod redis;
mod sentinel;
mod single;
mod zookeeper;

use std::net::SocketAddr;
use std::time::Duration;

pub use self::postgres::Postgres;
pub use self::redis::allow_eviction;
use testbed::secs;

use crate::history::FaultKind;
use crate::links::Links;
use crate::schedule::Strike;

/// How long a primary may be silent before it is replaced. With less, a busy machine delays the
/// proxies between the servers enough to set off failovers of its own.
pub const FAILOVER_AFTER: Duration = secs(2);

pub trait Backend {
    /// Every address that a client may connect to.
    fn servers(&self) -> Vec<SocketAddr>;

    /// The URL for a client that reaches [`servers`](Self::servers) at these addresses.
    fn url(&self, addresses: &[SocketAddr]) -> String;

    /// The ports by which [`servers`](Self::servers) are named to clients, if they are.
    fn announced_ports(&self) -> Vec<u16> {
        Vec::new()
    }

    /// The shortest lease that is promised to outlast an outage of half its length.
    fn shortest_resilient_lease(&self) -> Duration {
        Duration::ZERO
    }

    /// How many calls a task may make at once without swamping it.
    fn burst(&self) -> usize {
        32
    }

    /// A short run has the first few.
    fn faults(&self) -> Vec<FaultKind>;

    /// Returns once the backend is whole again. A partition divides the `clients` too.
    fn suffer(&mut self, strike: Strike, clients: &[Links]);

    /// What is stored for any lock or permit.
    fn leftovers(&self) -> Vec<String>;
}

fn list(addresses: &[SocketAddr]) -> String {
    let addresses: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
    addresses.join(",")
}
