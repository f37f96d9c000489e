//! A real PostgreSQL.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::{Port, Process, eventually_blocking};

/// The user and group `nobody`. PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

/// A PostgreSQL server of its own, which trusts every connection and never waits for its disk.
pub struct PostgresServer {
    process: Process,
    port: Port,
    _dir: TempDir,
}

impl PostgresServer {
    /// Starts a server with further settings, such as `["max_connections=200"]`.
    pub fn start_with(settings: &[&str]) -> Self {
        let (dir, port) = (TempDir::new().expect("a temporary folder"), Port::reserve());
        let (data, log) = (dir.path().join("data"), dir.path().join("postgres.log"));
        let command = |name| {
            let mut command = Command::new(program(name));
            command.arg("-D").arg(&data).current_dir(&dir).env("LC_ALL", "C").stdin(Stdio::null());
            if geteuid().is_root() {
                chown(&dir, Some(NOBODY), Some(NOBODY)).expect("a folder of ours");
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        let made = command("initdb").args(["-U", "postgres", "-A", "trust", "--no-sync"]).output();
        let made = made.expect("cannot run `initdb`; scripts/test installs the servers");
        assert!(made.status.success(), "initdb: {}", String::from_utf8_lossy(&made.stderr));

        let fixed = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off"];
        let mut process = Process::spawn(
            command("postgres")
                .args(["-p", &port.to_string()])
                .args(fixed.iter().chain(settings).flat_map(|setting| ["-c", setting]))
                .stderr(File::create(&log).expect("a log file")),
        );
        eventually_blocking("PostgreSQL starts", || {
            let log = fs::read_to_string(&log).expect("a log file");
            assert!(process.exit_status().is_none(), "PostgreSQL ended:\n{log}");
            log.contains("ready to accept connections")
        });
        Self { process, port, _dir: dir }
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.port.addr())
    }
}

/// A server that is killed leaves its shared memory behind, so it is asked to quit.
impl Drop for PostgresServer {
    fn drop(&mut self) {
        if self.process.exit_status().is_none() {
            let pid = Pid::from_raw(self.process.pid() as i32).expect("a process id");
            kill_process(pid, Signal::QUIT).expect("a running program");
            eventually_blocking("PostgreSQL quits", || self.process.exit_status().is_some());
        }
    }
}

/// Debian keeps the server's programs off the `PATH`, in a folder for each version.
fn program(name: &str) -> PathBuf {
    let versions = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let programs = versions.map(|version| version.path().join("bin").join(name));
    programs.filter(|program| program.exists()).max().unwrap_or_else(|| name.into())
}
