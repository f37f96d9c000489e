//! `cluster-lock run`: a command under a lock.
//!
//! ```text
//! run            holds the lock, and tells the supervisor how long it is good for
//! └─ supervisor      ends everything below it at that time, or as soon as `run` dies
//!    └─ command  started by way of the shim, so that it dies with the supervisor
//! ```
//!
//! A killed or frozen process cannot end anything, which is why the supervisor is not `run` itself.
//! If it is the supervisor that is killed or frozen, `run` stands in.

mod channel;
mod deadline;
mod holder;
mod process_tree;
mod shim;
mod signals;
mod supervisor;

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
