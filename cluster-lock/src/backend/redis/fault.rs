//! What the errors of a server mean for the request that met them.

use redis::{ErrorKind, RedisError};

use super::Address;
use crate::backend::{Fault, FaultKind};

/// The fault behind an error reply, and whether only a new connection can cure it.
pub(super) fn of_reply(address: &Address, message: &str) -> (Fault, bool) {
    let rejected = FaultKind::Rejected {
        setting: address.setting,
    };
    // Inside a script, older servers wrap the code in words of their own.
    let says = |codes: &[&str]| codes.iter().any(|code| message.contains(code));
    let (kind, reconnect) = if says(&["NOAUTH", "WRONGPASS"]) {
        (rejected, true)
    } else if says(&[
        "NOPERM",
        "ACL failure",
        "The user executing the script",
        "unknown command",
    ]) {
        (rejected, false)
    } else if says(&["READONLY", "MASTERDOWN"]) {
        (FaultKind::NotYet, true)
    } else if says(&["LOADING", "BUSY "]) {
        (FaultKind::NotYet, false)
    } else if says(&["OOM ", "NOREPLICAS", "MISCONF"]) {
        (FaultKind::Down, false)
    } else {
        (FaultKind::Unknown, false)
    };
    let message = message.split(", with args").next().unwrap_or(message);
    (
        Fault::new(
            kind,
            format_args!("{address} said: {}", message.escape_debug()),
        ),
        reconnect,
    )
}

/// The server's own words are left out, because its reply to `AUTH` may quote the password.
pub(super) fn of_dial(address: &Address, error: &RedisError) -> Fault {
    let rejected = FaultKind::Rejected {
        setting: address.setting,
    };
    let (kind, problem) = match (error.kind(), error.code()) {
        (ErrorKind::Io, _) => {
            return Fault::new(FaultKind::Down, format_args!("{address}: {error}"));
        }
        (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
            (rejected, "rejects the user name or password")
        }
        _ if error
            .detail()
            .is_some_and(|detail| detail.contains("DB index")) =>
        {
            (rejected, "has no such database")
        }
        (ErrorKind::Parse, _) => (FaultKind::Down, "does not speak the Redis protocol"),
        _ => (FaultKind::Down, "refused the connection"),
    };
    Fault::new(kind, format_args!("{address} {problem}"))
}
