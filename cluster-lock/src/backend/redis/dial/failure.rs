//! Why a dial failed, and whether the user can cure it.

use std::fmt::Display;

use redis::{ErrorKind, RedisError};

use crate::backend::redis::fault::rejected;
use crate::backend::{Fault, FaultKind};

pub fn wrong_mode(setting: &'static str, server: impl Display, mode: &str) -> Fault {
    let scheme = if mode == "standalone" { "redis".to_owned() } else { format!("redis+{mode}") };
    rejected(setting, format_args!("{server} runs in {mode} mode; write {scheme}://"))
}

/// The redis crate drops the code of a refused `SELECT`, so some errors are known by their words.
fn mentions(error: &RedisError, words: &str) -> bool {
    error.detail().is_some_and(|detail| detail.contains(words))
}

pub fn is_full(error: &RedisError) -> bool {
    mentions(error, "max number of clients")
}

/// The redis crate takes any error in reply to `AUTH` for this, even that of a full server.
pub fn is_bad_login(error: &RedisError) -> bool {
    (error.kind() == ErrorKind::AuthenticationFailed && !is_full(error))
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
        || mentions(error, "Authentication required")
}

/// The server's own words are left out, because its reply to `AUTH` may quote the password.
pub fn of_dial(setting: &'static str, server: impl Display, error: &RedisError) -> Fault {
    let rejected = FaultKind::Rejected { setting };
    let (kind, problem) = match (error.kind(), error.code()) {
        (ErrorKind::Io, _) => {
            // Such errors come from rustls, and trying again will not help.
            let about_trust =
                ["ertificate", "UnknownCA"].iter().any(|word| error.to_string().contains(word));
            let kind = if about_trust { rejected } else { FaultKind::Down };
            return Fault::new(kind, format_args!("{server}: {error}"));
        }
        _ if is_bad_login(error) => (rejected, "rejects the user name or password"),
        _ if is_full(error) => (FaultKind::Down, "has as many clients as `maxclients` allows"),
        (_, code) if code == Some("NOPERM") || mentions(error, "no permissions") => {
            (rejected, "denies the user a command that is needed to connect")
        }
        _ if mentions(error, "not allowed in cluster mode") => {
            return wrong_mode(setting, server, "cluster");
        }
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
