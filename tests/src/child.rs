//! Child processes that talk in lines.

use std::env;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Write};
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedReceiver};

use crate::{PATIENCE, Port, Process, eventually, soon, within};

const RERUN: &str = "TESTBED_RERUN";

/// A [`Process`] that reads lines and answers in lines. Its standard error is this process's.
///
/// It inherits none of the library's settings. Unless it is given a URL, it gets one that
/// nothing answers at, so that it never reaches a Redis that the tests did not start.
#[derive(Debug)]
pub struct Child {
    process: Process,
    socket: UnixStream,
    lines: UnboundedReceiver<String>,
    _nowhere: Port,
}

impl Child {
    /// Runs `command`, and talks to it through its standard input and output.
    pub fn spawn(command: &mut Command) -> Self {
        let (ours, theirs) = UnixStream::pair().expect("a socket pair");
        command.stdout(OwnedFd::from(theirs.try_clone().expect("a descriptor")));
        Self::start(command, ours, theirs)
    }

    /// Runs the calling test again in a new process, where [`Parent::of_rerun`] is `Some`.
    ///
    /// Call it from the test's own thread, which bears the test's name.
    pub fn rerun(variables: &[(&str, &str)]) -> Self {
        Self::rerun_with(Command::new(test_binary()), variables)
    }

    /// Runs the calling test in a process of its own, and tells whether it has: `false` in that one.
    ///
    /// It is for a test that keeps the keeper so busy that it would make others late.
    pub fn has_run_apart() -> bool {
        // `CASE` must match a case in each process, so it keeps all tests in one.
        if env::var_os(RERUN).or(env::var_os("CASE")).is_some() {
            return false;
        }
        let test = thread::current().name().expect("a test's thread").to_owned();
        let mut command = Command::new(test_binary());
        let output = command.args([&test, "--exact"]).env(RERUN, "1").output().expect("a child");
        let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(output.status.success() && out.contains(" 1 passed"), "{out}{err}");
        true
    }

    /// Like [`rerun`](Self::rerun), with a wall clock that is off by `skew`, such as `+1h`.
    ///
    /// Let the child end by itself: `faketime` leaves files behind if it is killed.
    pub fn rerun_skewed(skew: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new("faketime");
        command.args(["-m", "--exclude-monotonic", "-f", skew]).arg(test_binary());
        Self::rerun_with(command, variables)
    }

    fn rerun_with(mut command: Command, variables: &[(&str, &str)]) -> Self {
        let test = thread::current().name().expect("a test's thread").to_owned();
        command.args([&test, "--exact", "--nocapture"]);
        command.env(RERUN, "1").envs(variables.iter().copied()).stdout(Stdio::null());
        let (ours, theirs) = UnixStream::pair().expect("a socket pair");
        Self::start(&mut command, ours, theirs)
    }

    fn start(command: &mut Command, socket: UnixStream, theirs: UnixStream) -> Self {
        let nowhere = Port::reserve();
        let given = |command: &Command, name: &str| command.get_envs().any(|(key, _)| key == name);
        for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            if name.starts_with("CLUSTER_LOCK_") && !given(command, &name) {
                command.env_remove(name);
            }
        }
        if !given(command, "REDIS_URL") {
            command.env("REDIS_URL", format!("redis://{}", nowhere.addr()));
        }
        let process = Process::spawn(command.stdin(OwnedFd::from(theirs)));
        // The command's copies of the child's end would hide the child's exit.
        command.stdin(Stdio::null()).stdout(Stdio::null());

        let (sender, lines) = mpsc::unbounded_channel();
        let reader = BufReader::new(socket.try_clone().expect("a descriptor"));
        thread::spawn(move || {
            reader.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { process, socket, lines, _nowhere: nowhere }
    }

    pub fn say(&self, line: impl Display) {
        write_line(&self.socket, line);
    }

    /// The next line. Panics if the child ends or stays silent. Cancel safe.
    pub async fn hear(&mut self) -> String {
        let line = soon("a line from the child", self.lines.recv()).await;
        line.expect("the child ended without a word")
    }

    /// The next line, however long it takes. For use outside a runtime.
    pub fn hear_blocking(&mut self) -> String {
        self.lines.blocking_recv().expect("the child ended without a word")
    }

    pub async fn ask(&mut self, line: impl Display) -> String {
        self.say(line);
        self.hear().await
    }

    /// Waits for the child to end, and returns the lines not yet heard. Panics if it failed.
    pub async fn finish(self) -> Vec<String> {
        self.finish_within(PATIENCE).await
    }

    /// Like [`finish`](Self::finish), for a child that may be silent for as long as `limit`.
    pub async fn finish_within(mut self, limit: Duration) -> Vec<String> {
        let mut rest = Vec::new();
        while let Some(line) = within(limit, "the child ends", self.lines.recv()).await {
            rest.push(line);
        }
        eventually("the child exits", || self.exit_status().is_some()).await;
        let status = self.exit_status().expect("an exit status");
        assert!(status.success(), "the child failed with {status} after {rest:?}");
        rest
    }
}

impl Deref for Child {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Child {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// The child's end of the conversation. One test plays both parts:
///
/// ```no_run
/// # use testbed::{Child, Parent};
/// # async fn test() {
/// if let Some(parent) = Parent::of_rerun() {
///     return parent.say(parent.hear().to_uppercase());
/// }
/// assert_eq!(Child::rerun(&[]).ask("hello").await, "HELLO");
/// # }
/// ```
#[derive(Debug)]
pub struct Parent {
    socket: UnixStream,
}

impl Parent {
    /// The parent, if this process was started by [`Child::rerun`].
    pub fn of_rerun() -> Option<Self> {
        env::var_os(RERUN)?;
        // The test harness writes to standard output, so answers go back through the input socket.
        let socket = io::stdin().as_fd().try_clone_to_owned().expect("a descriptor");
        Some(Self { socket: socket.into() })
    }

    pub fn say(&self, line: impl Display) {
        write_line(&self.socket, line);
    }

    /// Blocks the thread until the parent says a line.
    pub fn hear(&self) -> String {
        io::stdin().lines().next().expect("the parent hung up").expect("a line of text")
    }
}

fn test_binary() -> PathBuf {
    env::current_exe().expect("the test binary")
}

fn write_line(mut socket: &UnixStream, line: impl Display) {
    socket.write_all(format!("{line}\n").as_bytes()).expect("the other process hung up");
}
