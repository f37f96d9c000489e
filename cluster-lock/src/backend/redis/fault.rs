//! What the errors of a server mean for the request that met them.

use std::fmt::Display;

use redis::{ErrorKind, RedisError, ServerError};

use crate::backend::{Fault, FaultKind};

pub(super) fn rejected(setting: &'static str, cause: impl Display) -> Fault {
    Fault::new(FaultKind::Rejected { setting }, cause)
}

pub(super) fn silent(kind: FaultKind, server: impl Display) -> Fault {
    Fault::new(kind, format_args!("{server} did not answer in time"))
}

pub(super) fn replaced(kind: FaultKind) -> Fault {
    Fault::new(kind, "the primary has just been restarted or replaced")
}

pub(super) fn unconfirmed(kind: FaultKind, server: impl Display) -> Fault {
    Fault::new(kind, format_args!("too few replicas of {server} have confirmed the lock"))
}

pub(super) fn recovering(server: impl Display) -> Fault {
    let cause = format_args!("{server} may have forgotten its locks, and starts no body for 2.5 s");
    Fault::new(FaultKind::Recovering, cause)
}

pub(super) fn not_carried_out(fault: Fault) -> Fault {
    if fault.kind == FaultKind::Unknown {
        Fault { kind: FaultKind::NotYet, ..fault }
    } else {
        fault
    }
}

pub(super) fn is_denial(message: &str) -> bool {
    message.contains("NOPERM") || message.contains("unknown command")
}

pub(super) fn no_quorum(server: impl Display) -> Fault {
    let cause = "no majority of the Sentinels or cluster primaries can be reached that names";
    Fault::new(FaultKind::NotYet, format_args!("{cause} {server} as the primary"))
}

pub(super) fn garbled() -> Fault {
    Fault::unknown("the server's reply makes no sense")
}

/// Of the faults of several servers, one that the user can fix, or else the first.
#[cfg(any(feature = "sentinel", feature = "cluster"))]
pub(super) fn most_telling(faults: impl IntoIterator<Item = Fault>) -> Fault {
    let best =
        faults.into_iter().min_by_key(|fault| !matches!(fault.kind, FaultKind::Rejected { .. }));
    best.unwrap_or_else(Fault::silence)
}

pub(super) fn words(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}

/// The fault behind an error reply, and whether only a new connection can cure it.
pub(super) fn of_reply(
    setting: &'static str,
    server: impl Display,
    message: &str,
) -> (Fault, bool) {
    if message.starts_with("MOVED ") {
        return (wrong_mode(setting, server, "cluster"), false);
    }
    let rejected = FaultKind::Rejected { setting };
    // Inside a script, older servers wrap the code in words of their own.
    let says = |codes: &[&str]| codes.iter().any(|code| message.contains(code));
    let (kind, reconnect) = if says(&["NOAUTH", "WRONGPASS"]) {
        (rejected, true)
    } else if says(&["NOPERM", "ACL failure", "The user executing the script", "unknown command"]) {
        (rejected, false)
    } else if says(&["READONLY", "MASTERDOWN"]) {
        (FaultKind::NotYet, true)
    } else if says(&["LOADING", "BUSY ", "TRYAGAIN", "CLUSTERDOWN"]) {
        (FaultKind::NotYet, false)
    } else if says(&["OOM ", "NOREPLICAS", "MISCONF"]) {
        (FaultKind::Down, false)
    } else {
        (FaultKind::Unknown, false)
    };
    let message = message.split(", with args").next().unwrap_or(message);
    (Fault::new(kind, format_args!("{server} said: {}", message.escape_debug())), reconnect)
}

pub(super) fn wrong_mode(setting: &'static str, server: impl Display, mode: &str) -> Fault {
    let scheme = if mode == "standalone" { "redis".to_owned() } else { format!("redis+{mode}") };
    rejected(setting, format_args!("{server} runs in {mode} mode; write {scheme}://"))
}

/// The redis crate drops the code of a refused `SELECT`, so some errors are known by their words.
fn mentions(error: &RedisError, words: &str) -> bool {
    error.detail().is_some_and(|detail| detail.contains(words))
}

pub(super) fn is_full(error: &RedisError) -> bool {
    mentions(error, "max number of clients")
}

/// The redis crate takes any error in reply to `AUTH` for this, even that of a full server.
pub(super) fn is_bad_login(error: &RedisError) -> bool {
    (error.kind() == ErrorKind::AuthenticationFailed && !is_full(error))
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
        || mentions(error, "Authentication required")
}

/// The server's own words are left out, because its reply to `AUTH` may quote the password.
pub(super) fn of_dial(setting: &'static str, server: impl Display, error: &RedisError) -> Fault {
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
