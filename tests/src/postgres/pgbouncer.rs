//! A real PgBouncer.

use std::net::{SocketAddr, TcpStream};

use super::home::Home;
use crate::{Port, PostgresServer, Process, eventually_blocking};

/// A pooler in transaction mode, in front of every database of one server.
pub struct PgBouncer {
    _process: Process,
    port: Port,
    _home: Home,
}

impl PgBouncer {
    pub fn start(server: &PostgresServer) -> Self {
        Self::start_with(server, &[])
    }

    /// Starts one with further settings, such as `["default_pool_size=10"]`.
    pub fn start_with(server: &PostgresServer, settings: &[&str]) -> Self {
        let (home, port) = (Home::new(), Port::reserve());
        // Round robin moves a client from session to session, as a busy pool does.
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr=127.0.0.1\nlisten_port={port}\nunix_socket_dir=\n\
             auth_type=trust\nauth_file=users\npool_mode=transaction\nserver_round_robin=1\n\
             max_client_conn=1000\n{}\n",
            server.addr().port(),
            settings.join("\n"),
        );
        home.write("pgbouncer.ini", config);
        home.write("users", "\"postgres\" \"\"\n");
        let mut process = Process::spawn(home.command("pgbouncer").arg("pgbouncer.ini"));
        eventually_blocking("PgBouncer listens", || {
            assert!(process.exit_status().is_none(), "PgBouncer ended:\n{}", home.log());
            TcpStream::connect(port.addr()).is_ok()
        });
        Self { _process: process, port, _home: home }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// The URL of the database `postgres`.
    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.addr())
    }
}
