//! `cluster-lock run`: a command under a lock.
//!
//! ```text
//! run             holds the lock, and sends the supervisor a new deadline after each renewal
//! └─ supervisor   stops or ends everything below it at the deadline, and ends it if `run` dies
//!    └─ command   started by way of the shim, so that it dies with the supervisor
//! ```
//!
//! A killed or frozen process cannot signal anything, which is why the supervisor is not `run`
//! itself. If it is the supervisor that is killed or frozen, `run` stands in.
//!
//! The library pauses a body by not polling it. A command is paused with SIGSTOP instead. `run` is
//! never stopped with it, so the shell that waits for `run` sees no change in its job.

mod channel;
mod deadline;
mod holder;
mod pause;
mod process_tree;
mod shim;
mod signals;
mod supervisor;
mod watchdog;

use std::env;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use crate::failure::Failure;

pub use holder::run;

const SUPERVISOR: &str = "cluster-lock-supervisor";
const SHIM: &str = "cluster-lock-shim";

/// Runs as the supervisor or the shim, if this process was started under one of their names.
pub fn run_subprocess() -> Option<Result<ExitCode, Failure>> {
    let mut args = env::args_os();
    match args.next()?.to_str()? {
        SUPERVISOR => Some(supervisor::main(args)),
        SHIM => Some(Err(shim::main(args))),
        _ => None,
    }
}

/// A command that starts this program again, with `name` as its `argv[0]`.
fn reexec(name: &str) -> io::Result<Command> {
    let mut command = if cfg!(target_os = "linux") {
        // It is still there if the file was replaced while the lock was waited for.
        Command::new("/proc/self/exe")
    } else {
        Command::new(env::current_exe()?)
    };
    command.arg0(name);
    Ok(command)
}
