//! Becomes the command, once it has arranged to die with the supervisor.
//!
//! The usual place for this is between `fork` and `exec`, which safe Rust cannot reach.

use std::env::ArgsOs;
use std::io::ErrorKind;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::Command;

use crate::failure::{Failure, Status};

/// The arguments are the supervisor's process id and the command. It returns only if it fails.
pub fn main(mut args: ArgsOs) -> Failure {
    #[cfg(target_os = "linux")]
    if let Err(error) =
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
    {
        return std::io::Error::from(error).into();
    }
    // A supervisor that died before that call sends no signal.
    if args.next() != Some(parent_id().to_string().into()) {
        return Failure::silent(Status::System);
    }
    let program = args.next().unwrap_or_default();
    let error = Command::new(&program).args(args).exec();
    let status = match error.kind() {
        ErrorKind::NotFound => Status::NotFound,
        _ => Status::CannotRun,
    };
    Failure::new(status, format!("cannot run {program:?}: {error}"))
}
