//! What the errors of a server mean: which may pass, and which the user has to cure.

use std::error::Error as _;
use std::fmt::Display;
use std::io;

use tokio_postgres::Error;
use tokio_postgres::error::SqlState;

use super::address::Address;
use crate::backend::credentials::DialError;
use crate::backend::{Fault, FaultKind};

pub const READ_ONLY: &str = "is read-only, as a standby is; name the primary in the URL";

/// Why a dial failed. Each text follows the server's name.
pub enum Failure {
    Down(String),
    BadLogin,
    Config(String),
}

impl Address {
    pub(super) fn fault(&self, kind: FaultKind, problem: impl Display) -> Fault {
        Fault::new(kind, format_args!("{self} {problem}"))
    }

    pub(super) fn rejected(&self, problem: impl Display) -> Fault {
        self.fault(FaultKind::Rejected { setting: self.setting }, problem)
    }

    pub(super) fn garbled(&self) -> Fault {
        self.rejected("holds data in the schema cluster_lock that this version cannot read")
    }

    pub(super) fn fault_of_dial(&self, failure: Failure) -> Fault {
        match failure {
            Failure::Down(problem) => self.fault(FaultKind::Down, problem),
            Failure::Config(problem) => self.rejected(problem),
            Failure::BadLogin => self.rejected(
                "rejects the user name or password; in a URL, write any % in them as %25",
            ),
        }
    }

    /// A procedure commits before it returns, so an error that can strike at any time, such as a
    /// shutdown or a timeout, leaves the outcome unknown.
    pub(super) fn fault_of_call(&self, error: &Error) -> Fault {
        let words = words(error);
        match error.code().map_or("", SqlState::code) {
            "25006" => self.fault(FaultKind::Down, READ_ONLY),
            "42501" => self.rejected(format_args!(
                "denies the role what it needs ({words}); have an administrator run the SQL that \
                 `cluster-lock schema` prints, and the grants at its top"
            )),
            "55P03" | "40001" | "40P01" => {
                self.fault(FaultKind::NotYet, format!("is busy: {words}"))
            }
            // These classes are for bad data and bad statements.
            code if ["0A", "22", "23", "2D", "42", "P0"].iter().any(|it| code.starts_with(it)) => {
                self.rejected(format_args!("refuses a request: {words}"))
            }
            _ => self.fault(FaultKind::Unknown, format_args!("failed: {words}")),
        }
    }
}

/// Whether the schema, or a table or a procedure of it, has yet to be created.
pub fn lacks_schema(error: &Error) -> bool {
    let codes =
        [SqlState::UNDEFINED_SCHEMA, SqlState::UNDEFINED_TABLE, SqlState::UNDEFINED_FUNCTION];
    error.code().is_some_and(|code| codes.contains(code))
}

fn words(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().replace(char::is_control, " "),
        (None, Some(source)) => source.to_string(),
        (None, None) => error.to_string(),
    }
}

impl From<Error> for Failure {
    /// PgBouncer has one code for all its errors, so they are known by their words.
    fn from(error: Error) -> Self {
        let (code, words) = (error.code().map_or("", SqlState::code), words(&error));
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        if code == "28P01" || says(&["authentication failed", "no such user"]) {
            Self::BadLogin
        } else if says(&["password missing"]) {
            Self::Config("asks for a password; write it in the URL".to_owned())
        } else if says(&["alert"]) {
            Self::Config(format!("refuses TLS ({words}); it may not trust the client certificate"))
        } else if ["28", "3D", "42", "22"].iter().any(|class| code.starts_with(class))
            || says(&["no such database", "unsupported", "SSL required"])
        {
            Self::Config(format!("refuses the connection: {words}"))
        } else {
            Self::Down(format!("cannot be reached: {words}"))
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Down(format!("cannot be reached: {error}"))
    }
}

impl DialError for Failure {
    fn is_bad_login(&self) -> bool {
        matches!(self, Self::BadLogin)
    }

    fn outage(problem: String) -> Self {
        Self::Down(problem)
    }

    fn misconfigured(problem: &str) -> Self {
        Self::Config(problem.to_owned())
    }
}
