//! What the errors of a server mean for the request that met them.

use std::fmt::Display;

use redis::ServerError;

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
    message.contains("NOPERM") || is_unsupported(message)
}

/// The server has no such command, whoever asks.
pub(super) fn is_unsupported(message: &str) -> bool {
    let message = message.to_ascii_lowercase();
    ["unknown command", "unsupported", "not supported", "not allowed"]
        .iter()
        .any(|it| message.contains(it))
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
        let fix = "write redis+cluster://, or rediss+cluster:// for TLS";
        return (rejected(setting, format_args!("{server} runs in cluster mode; {fix}")), false);
    }
    let rejected = FaultKind::Rejected { setting };
    // Inside a script, older servers wrap the code in words of their own.
    let says = |codes: &[&str]| codes.iter().any(|code| message.contains(code));
    // Whether a login is bad is for the next dial to find out, with fresh credentials.
    let (kind, reconnect, cure) =
        if says(&["NOAUTH", "WRONGPASS", "READONLY", "MASTERDOWN", "read-only replica"]) {
            (FaultKind::NotYet, true, "")
        } else if says(&[
            "LOADING",
            "BUSY ",
            "TRYAGAIN",
            "CLUSTERDOWN",
            "cluster is down",
            "non local key",
            "rehashing",
        ]) {
            (FaultKind::NotYet, false, "")
        } else if says(&["OOM ", "Out of memory", "NOREPLICAS", "MISCONF"]) {
            (FaultKind::Down, false, "")
        } else if says(&["CROSSSLOT", "same slot"]) {
            (rejected, false, "; use a prefix with a hash tag, such as {locks}")
        } else if says(&["scripting support disabled"]) {
            (rejected, false, "; locks need a server that runs Lua scripts")
        } else if is_denial(message)
            || says(&["ACL failure", "user_script", "ing script", "ing the script", "run TIME"])
        {
            (rejected, false, "")
        } else {
            // A proxy has words of its own for a server that it has lost.
            (FaultKind::Unknown, false, "")
        };
    let message = message.split(", with args").next().unwrap_or(message).escape_debug();
    (Fault::new(kind, format_args!("{server} said: {message}{cure}")), reconnect)
}

/// The fault of one job of a script. An error that is not known to pass would come again.
pub(super) fn of_job(setting: &'static str, fault: Fault, key: &[u8]) -> Fault {
    match fault.kind {
        FaultKind::Unknown | FaultKind::Rejected { .. } => {
            rejected(setting, format_args!("{}, at the key {}", fault.cause, key.escape_ascii()))
        }
        _ => fault,
    }
}
