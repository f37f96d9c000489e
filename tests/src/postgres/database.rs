//! One database of a server, as its superuser sees it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread;

use tokio_postgres::{Config, NoTls, SimpleQueryMessage};

use crate::{runtime, soon};

#[derive(Clone)]
pub struct Database {
    pub(super) name: String,
    pub(super) addr: SocketAddr,
    pub(super) socket_dir: PathBuf,
}

impl Database {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn url(&self) -> String {
        self.url_at(self.addr)
    }

    /// The URL that leads here through a proxy or a pooler.
    pub fn url_at(&self, addr: SocketAddr) -> String {
        format!("postgres://postgres@{addr}/{}", self.name)
    }

    /// A session of the test's own, which needs no password. It runs on the current runtime.
    pub async fn connect(&self) -> tokio_postgres::Client {
        let mut config = Config::new();
        config.host_path(&self.socket_dir).port(self.addr.port());
        config.user("postgres").dbname(&self.name).application_name("test");
        let (session, connection) = config.connect(NoTls).await.expect("a running PostgreSQL");
        tokio::spawn(connection);
        session
    }

    /// Runs statements in a new session, and returns a line for each row, with `|` between columns.
    pub fn sql(&self, sql: &str) -> String {
        let ask = async { self.connect().await.simple_query(sql).await };
        // The caller may be inside a runtime.
        let answer =
            thread::scope(|scope| scope.spawn(|| runtime().block_on(soon(sql, ask))).join());
        let messages = answer.expect("an answer").unwrap_or_else(|it| panic!("{sql}: {it:?}"));
        let rows = messages.iter().filter_map(|message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            let columns: Vec<_> = (0..row.len()).map(|i| row.get(i).unwrap_or_default()).collect();
            Some(columns.join("|"))
        });
        rows.collect::<Vec<_>>().join("\n")
    }

    /// `SELECT count(*) FROM rows`.
    pub fn count(&self, rows: &str) -> u64 {
        self.sql(&format!("SELECT count(*) FROM {rows}")).parse().expect("a number")
    }

    /// The holders, waiters and kept keys under `prefix`. A row that has expired counts as absent.
    pub fn leftovers(&self, prefix: &str) -> Vec<String> {
        let rows = self.sql(&format!(
            "SELECT encode(resource, 'escape'), state FROM cluster_lock.tickets \
             WHERE position('{prefix}:' IN resource) = 1 AND state <> 'tombstone' \
             AND expires > date_part('epoch', now()) * 1e6"
        ));
        rows.lines().map(str::to_owned).collect()
    }
}
