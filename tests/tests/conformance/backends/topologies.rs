//! Redis with Sentinels and a replica, as a cluster, behind TLS and under the documented ACL.

use cluster_lock::{Client, ClientBuilder};
use testbed::{Cluster, PATIENCE, RedisServer, Sentinel, TlsServer};

use super::Backend;
use crate::suite;

#[test]
fn sentinel_conforms() {
    suite::run(|| Sentinel::start(PATIENCE));
}

#[test]
fn cluster_conforms() {
    suite::run(Cluster::start);
}

#[test]
fn tls_conforms() {
    suite::run(TlsServer::start);
}

#[test]
fn the_least_privileged_user_conforms() {
    suite::run(locked_down);
}

fn locked_down() -> LockedDown {
    let server = RedisServer::start();
    let page = include_str!("../../../../docs/redis.md");
    let rules = page
        .lines()
        .find_map(|line| line.strip_prefix("ACL SETUSER locks on >PASSWORD ~cluster-lock:* "));
    let mut command = vec!["ACL", "SETUSER", "locks", "on", ">secret", "~case*"];
    command.extend(rules.expect("the documented rules").split(' '));
    server.run(&command);
    LockedDown(server)
}

impl Backend for Sentinel {
    fn url(&self) -> String {
        self.url()
    }

    fn leftovers(&self, prefix: &str) -> Vec<String> {
        self.nodes[0].leftovers(prefix)
    }
}

impl Backend for Cluster {
    fn url(&self) -> String {
        self.url()
    }

    fn leftovers(&self, prefix: &str) -> Vec<String> {
        self.nodes.iter().flat_map(|node| node.leftovers(prefix)).collect()
    }
}

impl Backend for TlsServer {
    fn url(&self) -> String {
        self.url()
    }

    fn leftovers(&self, prefix: &str) -> Vec<String> {
        self.server.leftovers(prefix)
    }

    fn builder(&self) -> ClientBuilder {
        Client::builder().url(self.url()).tls_ca(self.ca.clone()).restart_pause(false)
    }

    fn variables(&self) -> Option<Vec<(&'static str, String)>> {
        Some(vec![
            ("CLUSTER_LOCK_URL", self.url()),
            ("CLUSTER_LOCK_RESTART_PAUSE", "off".into()),
            ("SSL_CERT_FILE", self.ca_file().display().to_string()),
        ])
    }
}

struct LockedDown(RedisServer);

impl Backend for LockedDown {
    fn url(&self) -> String {
        format!("redis://locks:secret@{}", self.0.addr())
    }

    fn leftovers(&self, prefix: &str) -> Vec<String> {
        self.0.leftovers(prefix)
    }
}
