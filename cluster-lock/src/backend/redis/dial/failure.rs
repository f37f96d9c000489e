//! Why a dial failed, and whether the user can cure it.

use std::fmt::Display;

use redis::{ErrorKind, RedisError};

use crate::backend::credentials::DialError;
use crate::backend::redis::fault::rejected;
use crate::backend::{Fault, FaultKind};

pub const PROTECTED: &str = "runs in protected mode, and serves only its own machine; \
    give it a password with `requirepass`, and write that in the URL";

/// An error of ours that [`of_dial`] reports as `Config`. `problem` follows the server's name.
pub fn misconfigured(problem: impl Into<String>) -> RedisError {
    (ErrorKind::InvalidClientConfig, OURS, problem.into()).into()
}

impl DialError for RedisError {
    fn is_bad_login(&self) -> bool {
        is_bad_login(self)
    }

    fn outage(problem: String) -> Self {
        (ErrorKind::Client, OURS, problem).into()
    }

    fn misconfigured(problem: &str) -> Self {
        misconfigured(problem)
    }
}

const OURS: &str = "cluster-lock could not connect";

pub fn wrong_mode(setting: &'static str, server: impl Display, scheme: &str, mode: &str) -> Fault {
    let suffix = if mode == "standalone" { String::new() } else { format!("+{mode}") };
    rejected(setting, format_args!("{server} runs in {mode} mode; write {scheme}{suffix}://"))
}

/// The redis crate drops the code of a refused `SELECT`, so some errors are known by their words.
fn mentions(error: &RedisError, words: &str) -> bool {
    error.detail().is_some_and(|detail| detail.contains(words))
}

pub fn is_full(error: &RedisError) -> bool {
    mentions(error, "max number of clients")
}

fn is_protected(error: &RedisError) -> bool {
    mentions(error, "protected mode")
}

/// ElastiCache says the first while IAM throttles it, as after a failover.
fn is_unready(error: &RedisError) -> bool {
    ["not available", "try again", "busy", "loading"].iter().any(|words| mentions(error, words))
}

/// The redis crate takes any error in reply to `AUTH` for this, even that of a full server.
pub fn is_bad_login(error: &RedisError) -> bool {
    let has_other_cause = is_full(error) || is_protected(error) || is_unready(error);
    (error.kind() == ErrorKind::AuthenticationFailed && !has_other_cause)
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
        || mentions(error, "Authentication required")
}

/// The server's own words are left out, because its reply to `AUTH` may quote the password.
pub fn of_dial(setting: &'static str, server: impl Display, error: &RedisError) -> Fault {
    let rejected = FaultKind::Rejected { setting };
    let (kind, problem) = match (error.kind(), error.code()) {
        (kind, _) if error.to_string().starts_with(OURS) => {
            let kind = if kind == ErrorKind::Client { FaultKind::Down } else { rejected };
            (kind, error.detail().unwrap_or_default())
        }
        (ErrorKind::Io, _) => {
            // The server's TLS alert, or a pool's own check. Trying again will not help.
            let words = error.to_string().to_lowercase().replace(' ', "");
            let (kind, fix) = if words.contains("certificaterequired") {
                (rejected, "; set `tls_client_certificate`")
            } else if words.contains("certificate") || words.contains("unknownca") {
                (rejected, "")
            } else {
                (FaultKind::Down, "")
            };
            return Fault::new(kind, format_args!("{server}: {error}{fix}"));
        }
        _ if is_protected(error) => (rejected, PROTECTED),
        _ if is_bad_login(error) => {
            (rejected, "rejects the user name or password; in a URL, write any % in them as %25")
        }
        _ if is_full(error) => (FaultKind::Down, "has as many clients as `maxclients` allows"),
        (_, code) if code == Some("NOPERM") || mentions(error, "no permissions") => {
            (rejected, "denies the user a command that is needed to connect")
        }
        _ if mentions(error, "not allowed in cluster mode") => (
            rejected,
            "runs in cluster mode, where it has only database 0; \
             write redis+cluster://, or rediss+cluster:// for TLS, and no database",
        ),
        // A Sentinel has no `SELECT`, and names the command that it does not know.
        _ if mentions(error, "DB index") || mentions(error, "SELECT") => {
            (rejected, "has no such database")
        }
        (ErrorKind::InvalidClientConfig, _) => {
            (rejected, "cannot be reached with these TLS settings")
        }
        (_, Some("BUSY")) => (FaultKind::Down, "is busy with a script"),
        (_, Some("LOADING")) => (FaultKind::Down, "is still loading its data"),
        (ErrorKind::Parse, _) => (FaultKind::Down, "does not speak the Redis protocol"),
        _ => (FaultKind::Down, "refused the connection"),
    };
    Fault::new(kind, format_args!("{server} {problem}"))
}
