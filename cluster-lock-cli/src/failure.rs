//! Ending with one line and an exit status.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use cluster_lock::Error;

use crate::print;

/// From `sysexits.h`, `timeout` and the shell, so that few commands use them for anything else.
#[derive(Clone, Copy)]
pub enum Status {
    Problems = 1,
    Usage = 64,
    Unavailable = 69,
    System = 71,
    Busy = 75,
    Lost = 76,
    Config = 78,
    Expired = 124,
    #[cfg(unix)]
    CannotRun = 126,
    #[cfg(unix)]
    NotFound = 127,
}

pub struct Failure {
    status: Status,
    message: Option<String>,
}

impl Failure {
    pub fn new(status: Status, message: impl Display) -> Self {
        let message = Some(message.to_string());
        Self { status, message }
    }

    pub fn silent(status: Status) -> Self {
        let message = None;
        Self { status, message }
    }

    pub fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            print::note(message);
        }
        ExitCode::from(self.status as u8)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match &error {
            Error::Config {
                setting:
                    option @ ("timeout" | "duration" | "at_least" | "once_per" | "per" | "burst"),
                cause,
                ..
            } => {
                let option = option.replace('_', "-");
                Self::new(Status::Usage, format!("invalid --{option}: {cause}"))
            }
            Error::Config { .. } => Self::new(Status::Config, error),
            Error::Key { .. } => Self::new(Status::Usage, error),
            Error::Unavailable { cause, .. } => {
                Self::new(Status::Unavailable, format!("the backend is unavailable: {cause}"))
            }
            Error::Lost { .. } => Self::new(Status::Lost, error),
            Error::Expired { key, duration, .. } => Self::new(
                Status::Expired,
                format!(
                    "{key:?} was held for its whole duration of {duration:?}, so the command was \
                     ended; for longer work, raise --duration or leave it out"
                ),
            ),
            _ if error.is_refusal() => Self::new(Status::Busy, error),
            _ => Self::new(Status::System, error),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(Status::System, error)
    }
}
