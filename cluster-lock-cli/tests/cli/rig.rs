//! A server of its own for each case, and the binary pointed at it.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus};

use cluster_lock::{Client, Guard};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use testbed::{PATIENCE, Process, Proxy, RedisServer, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_cluster-lock");

/// A shell with a child, and a grandchild in a session of its own whose parent is gone.
/// It prints their process ids.
pub const TREE: &str = "
    daemon=$(setsid sleep 60 >/dev/null & echo $!)
    sleep 60 &
    echo pids $$ $! $daemon ready
    wait";

pub const STOPPED: &str = "is unconfirmed; the command is stopped";
pub const CONTINUED: &str = "is confirmed; the command continues";

pub struct Rig {
    pub redis: RedisServer,
    pub client: Client,
    /// The binary's whole environment.
    variables: Vec<(&'static str, String)>,
}

impl Rig {
    pub fn new() -> Self {
        Self::on(RedisServer::start())
    }

    pub fn on(redis: RedisServer) -> Self {
        Self {
            client: Client::builder().url(redis.url()).restart_pause(false).build().unwrap(),
            variables: vec![
                ("PATH", std::env::var("PATH").unwrap()),
                ("CLUSTER_LOCK_URL", redis.url()),
                // Every server here is new, so each case would begin with that wait.
                ("CLUSTER_LOCK_RESTART_PAUSE", "off".to_owned()),
            ],
            redis,
        }
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<String>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    /// Sends the binary's connections through a proxy.
    pub fn proxied(self) -> (Self, Proxy) {
        let proxy = Proxy::start(self.redis.addr());
        (self.with("CLUSTER_LOCK_URL", proxy.url()), proxy)
    }

    /// Any program, with the binary's environment, and with no signal ignored.
    pub fn program(&self, words: &[&str]) -> Command {
        let mut command = Command::new("env");
        command.arg("--default-signal").args(words);
        command.env_clear().envs(self.variables.iter().cloned());
        command
    }

    pub fn start(&self, args: &[&str]) -> Cli {
        Cli::spawn(self.program(&[BINARY]).args(args))
    }

    pub async fn cli(&self, args: &[&str]) -> Output {
        self.start(args).end().await
    }

    /// `run job OPTIONS -- sh -c SCRIPT`
    pub fn job(&self, options: &[&str], script: &str) -> Cli {
        self.start(&[&["run", "job"], options, &["--", "sh", "-c", script]].concat())
    }

    pub async fn take(&self, key: &str) -> Guard {
        let lock = self.client.lock(key).name("tester").timeout(PATIENCE);
        lock.acquire().await.unwrap()
    }

    pub fn is_taken(&self, key: &str) -> bool {
        self.redis.exists(&format!("cluster-lock:{key}"))
    }

    pub async fn until_waited_for(&self, key: &str) {
        testbed::soon("a waiter", async {
            let waiters = async || self.client.inspect(key).await.unwrap().unwrap().waiters;
            while waiters().await.is_empty() {
                tokio::time::sleep(testbed::ms(20)).await;
            }
        })
        .await;
    }
}

/// A running program. Dropping it kills its whole process group.
pub struct Cli {
    pub process: Process,
    input: UnixStream,
    dir: TempDir,
}

impl Drop for Cli {
    /// The daemon of a [`TREE`] is outside the group, and would never end if it stayed stopped.
    fn drop(&mut self) {
        self.process.kill_group();
        for pid in named_pids(&self.read("out")).into_iter().filter(is_stopped) {
            kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::CONT).ok();
        }
    }
}

fn named_pids(out: &str) -> Vec<u32> {
    let words = out.split_whitespace().skip_while(|&word| word != "pids").skip(1);
    words.map_while(|word| word.parse().ok()).collect()
}

impl Cli {
    pub fn spawn(command: &mut Command) -> Self {
        let dir = TempDir::new().unwrap();
        let (input, theirs) = UnixStream::pair().unwrap();
        let [out, err] = ["out", "err"].map(|name| File::create(dir.path().join(name)).unwrap());
        command.stdin(OwnedFd::from(theirs)).stdout(out).stderr(err);
        Self { process: Process::spawn(command.current_dir(&dir)), input, dir }
    }

    pub fn type_in(&mut self, text: &str) {
        self.input.write_all(text.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        send(self.process.pid(), signal);
    }

    /// Waits until standard output holds `text`, and returns all of it.
    pub async fn until(&self, text: &str) -> String {
        eventually(text, || self.read("out").contains(text)).await;
        self.read("out")
    }

    /// The numbers that a script prints between `pids` and `ready`.
    pub async fn pids(&self) -> Vec<u32> {
        let out = self.until("ready").await;
        let pids = named_pids(&out);
        assert!(!pids.is_empty(), "no process ids in {out:?}");
        pids
    }

    pub async fn end(&mut self) -> Output {
        eventually("the program ends", || self.process.exit_status().is_some()).await;
        let err = self.read("err");
        let (pauses, err): (Vec<_>, Vec<_>) = err
            .split_inclusive('\n')
            .partition(|line| line.contains(STOPPED) || line.contains(CONTINUED));
        Output {
            status: self.process.exit_status().unwrap(),
            out: self.read("out"),
            err: err.concat(),
            pauses: pauses.concat(),
        }
    }

    /// What the program has written to `out` or `err` so far.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join(name)).unwrap()).into_owned()
    }
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
    /// The lines about stopping and continuing the command. They are kept out of `err`, since a
    /// stall of the machine can rightly cause them in any test.
    pub pauses: String,
}

impl Output {
    /// Standard output, after a success without a word on standard error.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success() && self.err.is_empty(), "{self:#?}");
        self.out
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts the status, and one line on standard error that holds `words`.
    #[track_caller]
    pub fn failed(self, code: i32, words: &str) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        assert_eq!(self.err.lines().count(), 1, "{self:#?}");
        assert!(self.err.contains(words), "no {words:?} in {self:#?}");
        self
    }
}

pub fn send(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// One field of `/proc/PID/status`, if there is such a process.
pub fn status(pid: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    line.split_whitespace().nth(1).map(str::to_owned)
}

pub fn parent(pid: u32) -> u32 {
    status(pid, "PPid").unwrap().parse().unwrap()
}

pub fn is_stopped(pid: &u32) -> bool {
    status(*pid, "State").is_some_and(|state| state == "T")
}

pub fn is_running(pid: &u32) -> bool {
    status(*pid, "State").is_some_and(|state| state != "Z")
}

#[track_caller]
pub fn assert_gone(pids: &[u32]) {
    let running: Vec<_> = pids.iter().copied().filter(is_running).collect();
    assert!(running.is_empty(), "{running:?} of {pids:?} still run");
}
