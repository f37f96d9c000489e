//! A real PostgreSQL.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Pid, Signal, kill_process};

use super::home::Home;
use super::template;
use crate::{Certificates, Database, Port, Process, eventually_blocking};

const DEFAULTS: &[&str] = &[
    "listen_addresses=127.0.0.1",
    "fsync=off",
    // Even an immediate shutdown waits this long for a connection that came during it and is silent.
    "authentication_timeout=5s",
    // These segments go with the folder, however the server ends.
    "dynamic_shared_memory_type=mmap",
    // A base backup and a standby that lags must find their WAL.
    "wal_keep_size=64MB",
    "wal_retrieve_retry_interval=100ms",
];

/// A PostgreSQL server of its own. Unless told otherwise, it trusts every connection and never
/// waits for its disk.
pub struct PostgresServer {
    process: Option<Process>,
    port: Port,
    home: Home,
}

impl PostgresServer {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a server with further settings, such as `["fsync=on", "max_connections=200"]`.
    pub fn start_with(settings: &[&str]) -> Self {
        let mut server = Self::create(settings);
        server.restart();
        server
    }

    /// Starts a server that offers TLS, and trusts the authority for clients' certificates too.
    pub fn start_with_tls(certificates: &Certificates) -> Self {
        let mut server = Self::create(&["ssl=on", "ssl_ca_file=ca.crt"]);
        server.home.write("data/ca.crt", &certificates.ca);
        server.home.write("data/server.crt", &certificates.certificate);
        server.home.write("data/server.key", &certificates.key);
        server.restart();
        server
    }

    /// Starts an asynchronous standby of the primary at this address, with the primary's settings.
    pub fn start_standby(primary: SocketAddr) -> Self {
        let mut standby = Self { process: None, port: Port::reserve(), home: Home::new() };
        standby.follow(primary);
        standby
    }

    fn create(settings: &[&str]) -> Self {
        let home = Home::new();
        template::copy_to(&home);
        let lines = DEFAULTS.iter().chain(settings).map(|setting| {
            let (name, value) = setting.split_once('=').expect("name=value");
            format!("{name} = '{value}'\n")
        });
        home.write("data/postgresql.conf", lines.collect::<String>());
        Self { process: None, port: Port::reserve(), home }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// The URL of the database `postgres`.
    pub fn url(&self) -> String {
        self.database("postgres").url()
    }

    /// The folder of its Unix socket.
    pub fn socket_dir(&self) -> &Path {
        self.home.path()
    }

    pub fn log(&self) -> String {
        self.home.log()
    }

    pub fn database(&self, name: &str) -> Database {
        Database { name: name.into(), addr: self.addr(), socket_dir: self.socket_dir().into() }
    }

    pub fn create_database(&self) -> Database {
        static CREATED: AtomicUsize = AtomicUsize::new(0);
        let name = format!("db{}", CREATED.fetch_add(1, Relaxed));
        self.sql(&format!("CREATE DATABASE {name}"));
        self.database(&name)
    }

    /// [`Database::sql`] in the database `postgres`.
    pub fn sql(&self, sql: &str) -> String {
        self.database("postgres").sql(sql)
    }

    /// Changes a setting, and returns once new sessions have it.
    pub fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.reload();
    }

    /// Replaces the rules for TCP with lines of `pg_hba.conf`, such as
    /// `host all all 127.0.0.1/32 scram-sha-256`.
    pub fn authenticate(&self, rules: &[&str]) {
        self.home.write("data/pg_hba.conf", format!("local all all trust\n{}\n", rules.join("\n")));
        self.reload();
    }

    fn reload(&self) {
        let loaded = self.sql("SELECT pg_conf_load_time()");
        self.sql("SELECT pg_reload_conf()");
        eventually_blocking("PostgreSQL reloads", || {
            self.sql("SELECT pg_conf_load_time()") != loaded
        });
    }

    /// Makes commits wait for a standby, which must be following already.
    pub fn make_standby_synchronous(&self) {
        self.set("synchronous_standby_names", "*");
        // It is the checkpointer that tells the sessions.
        self.sql("CHECKPOINT");
        eventually_blocking("the standby is synchronous", || {
            self.sql("SELECT sync_state FROM pg_stat_replication").lines().any(|it| it == "sync")
        });
    }

    /// Throws its data away, and becomes a standby of the primary at this address.
    pub fn follow(&mut self, primary: SocketAddr) {
        self.crash();
        fs::remove_dir_all(self.home.path().join("data")).ok();
        let source = format!("postgres://postgres@{primary}");
        let options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"];
        self.home.run("pg_basebackup", &[&["-D", "data", "-d", &source], &options[..]].concat());
        self.restart();
        eventually_blocking("the standby streams", || {
            self.sql("SELECT status FROM pg_stat_wal_receiver") == "streaming"
        });
    }

    /// Returns once this standby takes writes.
    pub fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), "t");
    }

    /// Freezes the WAL writer, so that a [`crash`](Self::crash) is sure to lose the commits that
    /// follow the last one to wait for the disk.
    pub fn stall_wal_writer(&self) {
        let writer = |column| {
            self.sql(&format!(
                "SELECT {column} FROM pg_stat_activity WHERE backend_type='walwriter'"
            ))
        };
        eventually_blocking("the WAL writer is frozen while it holds no lock", || {
            let Ok(pid) = writer("pid").parse() else { return false };
            send(pid, Signal::STOP);
            let is_idle = writer("wait_event_type") == "Activity";
            if !is_idle {
                send(pid, Signal::CONT);
            }
            is_idle
        });
    }

    /// An immediate shutdown: WAL that is still in memory is lost, and the next start recovers.
    pub fn crash(&mut self) {
        // SIGKILL would leave its shared memory behind.
        self.shut_down(|postmaster| {
            // A frozen child must not finish its work before it hears from the postmaster.
            signal_children(postmaster, Signal::QUIT);
            send(postmaster.pid(), Signal::QUIT);
        });
    }

    /// A fast shutdown, which loses nothing.
    pub fn stop(&mut self) {
        self.shut_down(|postmaster| send(postmaster.pid(), Signal::INT));
    }

    /// Starts it on the same port and data, after a [`stop`](Self::stop) if it is running.
    pub fn restart(&mut self) {
        self.stop();
        let mut command = self.home.command("postgres");
        command.args(["-D", "data", "-p", &self.port.to_string(), "-k"]).arg(self.socket_dir());
        let process = self.process.insert(Process::spawn_ended_by("QUIT", &mut command));
        eventually_blocking("PostgreSQL starts", || {
            assert!(process.exit_status().is_none(), "PostgreSQL ended:\n{}", self.home.log());
            let status = fs::read_to_string(self.home.path().join("data/postmaster.pid"));
            status.is_ok_and(|status| status.lines().any(|line| line.trim() == "ready"))
        });
    }

    /// Stops every process of the server, until [`resume`](Self::resume).
    pub fn freeze(&self) {
        let postmaster = self.process.as_ref().expect("a running server");
        postmaster.freeze();
        signal_children(postmaster, Signal::STOP);
    }

    pub fn resume(&self) {
        let postmaster = self.process.as_ref().expect("a running server");
        signal_children(postmaster, Signal::CONT);
        postmaster.resume();
    }

    fn shut_down(&mut self, tell: impl FnOnce(&Process)) {
        let Some(mut postmaster) = self.process.take() else { return };
        if postmaster.exit_status().is_none() {
            postmaster.freeze();
            tell(&postmaster);
            signal_children(&postmaster, Signal::CONT);
            postmaster.resume();
            eventually_blocking("PostgreSQL ends", || postmaster.exit_status().is_some());
        }
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.crash();
    }
}

/// Each is in a process group of its own. The postmaster must be frozen, so that it neither starts
/// a child nor frees the id of one.
fn signal_children(postmaster: &Process, signal: Signal) {
    let children = Command::new("pgrep").args(["-P", &postmaster.pid().to_string()]).output();
    let children = children.expect("cannot run `pgrep`; scripts/test installs it").stdout;
    for child in String::from_utf8_lossy(&children).lines() {
        send(child.parse().expect("a process id"), signal);
    }
}

fn send(pid: u32, signal: Signal) {
    // macOS refuses to signal a process that has just ended.
    kill_process(Pid::from_raw(pid as i32).expect("a process id"), signal).ok();
}
