//! One PostgreSQL server, directly and behind PgBouncer.

use testbed::{PgBouncer, PostgresServer};

use super::{Backend, Pause};
use crate::suite;

/// Each of the many clients has sessions of its own.
const ROOM: &str = "max_connections=500";

#[test]
fn conforms() {
    suite::run(|| Postgres { pooler: None, server: PostgresServer::start_with(&[ROOM]) });
}

#[test]
fn pgbouncer_conforms() {
    suite::run(|| {
        let server = PostgresServer::start();
        Postgres { pooler: Some(PgBouncer::start(&server)), server }
    });
}

struct Postgres {
    pooler: Option<PgBouncer>,
    server: PostgresServer,
}

impl Backend for Postgres {
    fn url(&self) -> String {
        self.pooler.as_ref().map_or_else(|| self.server.url(), PgBouncer::url)
    }

    fn restart_pause(&self) -> Pause {
        Pause::Once
    }

    /// Every request passes the keeper, so each crowd slows the round trips of all the others.
    fn crowds_at_once(&self) -> usize {
        3
    }

    fn leftovers(&self, prefix: &str) -> Vec<String> {
        self.server.database("postgres").leftovers(prefix)
    }
}
