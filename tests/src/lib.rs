//! Servers, proxies and child processes for the tests and the benchmark.
//!
//! Everything listens on loopback, and ends when it is dropped or when this process dies.
//! A fixture that cannot do what it is asked panics, which fails the test.

mod actor;
mod cases;
mod certificates;
mod checks;
mod child;
mod clients;
#[cfg(doctest)]
mod docs;
mod port;
mod postgres;
mod process;
mod proxy;
mod redis_server;
mod rule;
mod topology;
mod wait;
mod zookeeper;

pub use actor::Actor;
pub use cases::{Cases, elsewhere, runtime};
pub use certificates::Certificates;
pub use checks::{Room, SLACK, assert_took, forbidden, stays_pending};
pub use child::{Child, Parent};
pub use clients::{STORED, client, isolated, patient_connection};
pub use port::Port;
pub use postgres::{Database, PgBouncer, PostgresServer};
pub use process::Process;
pub use proxy::Proxy;
pub use redis_server::RedisServer;
pub use rule::{Hold, Rule};
pub use topology::{
    Cluster, Imitation, LoneNode, Migration, Network, Nutcracker, Sentinel, Service, TlsServer,
};
pub use wait::{PATIENCE, eventually, eventually_blocking, ms, secs, soon, within};
pub use zookeeper::{ZooKeeperEnsemble, ZooKeeperServer};
