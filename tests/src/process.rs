//! Processes that cannot outlive this one.

use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// Signals its own process group once its input closes, which the kernel sees to however this
/// process ends. An orphaned group with a frozen member is sent SIGHUP first, hence the trap.
const WATCHDOG: &str = "trap '' HUP QUIT; read -r _; kill -s $0 0; kill -s CONT 0";

/// A running program. It is killed, with whatever it started, on drop or when this process dies.
#[derive(Debug)]
pub struct Process {
    program: process::Child,
    watchdog: process::Child,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_ended_by("KILL", command)
    }

    /// For a program that must clean up: if this process dies, it is sent `signal`.
    pub(crate) fn spawn_ended_by(signal: &str, command: &mut Command) -> Self {
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, signal])
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .expect("a shell");
        let group = Pid::from_child(&watchdog).as_raw_pid();
        let program = command.process_group(group).spawn().unwrap_or_else(|error| {
            let name = command.get_program().display();
            panic!("cannot run `{name}`: {error}; scripts/test installs the servers")
        });
        Self { program, watchdog }
    }

    pub fn pid(&self) -> u32 {
        self.program.id()
    }

    /// How the program ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.program.try_wait().expect("a child of this process")
    }

    /// Sends SIGKILL, and returns once the program is gone.
    pub fn kill(&mut self) {
        self.program.kill().expect("a child of this process");
        self.program.wait().expect("a child of this process");
    }

    /// Kills the program and whatever it started.
    pub fn kill_group(&mut self) {
        self.kill();
        // `wait` closes the watchdog's input.
        self.watchdog.wait().expect("a child of this process");
    }

    /// Sends SIGSTOP, and returns once every thread has stopped.
    pub fn freeze(&self) {
        let pid = Pid::from_child(&self.program);
        kill_process(pid, Signal::STOP).expect("a running program");
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(pid), stopped).expect("a running program");
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.program), Signal::TERM).expect("a running program");
    }

    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.program), Signal::CONT).expect("a running program");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill_group();
    }
}
