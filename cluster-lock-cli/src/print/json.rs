//! A lock as JSON. Every field is always there, and is `null` where it does not apply.

use cluster_lock::{Holder, Holding, LockStatus, Mode};
use serde::Serialize;

#[derive(Default, Serialize)]
struct Lock<'a> {
    key: &'a str,
    mode: Option<&'a str>,
    limit: Option<&'a str>,
    holders: Vec<Lease<'a>>,
    waiters: Vec<Process<'a>>,
}

#[derive(Serialize)]
struct Lease<'a> {
    #[serde(flatten)]
    process: Process<'a>,
    expires_in_ms: Option<u128>,
    finished: bool,
    done: bool,
}

#[derive(Default, Serialize)]
struct Process<'a> {
    host: Option<&'a str>,
    pid: Option<u32>,
    name: Option<&'a str>,
    since: Option<String>,
}

pub fn held(status: &LockStatus) -> String {
    let (mode, limit) = match &status.mode {
        Mode::Permits { name } => ("permits", Some(name.as_str())),
        Mode::Shared => ("shared", None),
        _ => ("plain", None),
    };
    line(&Lock {
        key: &status.key,
        mode: Some(mode),
        limit,
        holders: status.holders.iter().map(lease).collect(),
        waiters: status.waiters.iter().map(process).collect(),
    })
}

pub fn free(key: &str) -> String {
    line(&Lock { key, ..Lock::default() })
}

fn lease(holding: &Holding) -> Lease<'_> {
    Lease {
        process: holding.holder.as_ref().map(process).unwrap_or_default(),
        expires_in_ms: holding.expires_in.map(|left| left.as_millis()),
        finished: holding.finished,
        done: holding.done,
    }
}

fn process(holder: &Holder) -> Process<'_> {
    Process {
        host: Some(&holder.host),
        pid: Some(holder.pid),
        name: Some(&holder.name),
        since: Some(super::timestamp(holder.since)),
    }
}

/// Printable ASCII only: JSON itself lets through characters that a terminal would obey.
pub fn line(data: &impl Serialize) -> String {
    let json = serde_json::to_string(data).expect("plain data");
    let mut line = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => line.push(byte.into()),
            _ => line += &format!("\\u{unit:04x}"),
        }
    }
    line
}
