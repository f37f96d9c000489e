//! Hosted services, each imitated by a proxy before a real Redis.

use testbed::{Imitation, Service};

use super::Backend;
use crate::suite;

#[test]
fn elasticache_serverless_conforms() {
    suite::run(|| Imitation::start(Service::ELASTICACHE_SERVERLESS));
}

#[test]
fn azure_cache_conforms() {
    suite::run(|| Imitation::start(Service::AZURE_CACHE));
}

#[test]
fn enterprise_conforms() {
    suite::run(|| Imitation::start(Service::ENTERPRISE));
}

#[test]
fn upstash_conforms() {
    suite::run(|| Imitation::start(Service::UPSTASH));
}

#[test]
fn dragonfly_conforms() {
    suite::run(|| Imitation::start(Service::DRAGONFLY));
}

impl Backend for Imitation {
    fn url(&self) -> String {
        Imitation::url(self)
    }

    fn leftovers(&self, prefix: &str) -> Vec<String> {
        self.server.leftovers(prefix)
    }
}
