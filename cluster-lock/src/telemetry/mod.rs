//! Everything that this crate tells tracing and metrics.
//!
//! Fields are built inside the macros, so an event that nobody listens to costs one load.

#[cfg(feature = "metrics")]
mod meters;

use std::time::Duration;

use tracing::{debug, info, warn};

use crate::Error;
use crate::key::Key;

macro_rules! record {
    ($name:expr, $($sample:tt)+) => {
        #[cfg(feature = "metrics")]
        meters::record($name, meters::Sample::$($sample)+);
    };
}

fn list<'a>(keys: impl Iterator<Item = &'a Key>) -> Vec<&'a str> {
    keys.map(|key| &**key).collect()
}

pub(crate) fn waiting<'a>(name: &str, keys: impl Iterator<Item = &'a Key>) {
    debug!(name, keys = ?list(keys), "waiting");
}

pub(crate) fn admitted<'a>(name: &str, keys: impl Iterator<Item = &'a Key>, waited: Duration) {
    debug!(name, keys = ?list(keys), ?waited, "acquired");
    record!(name, Admitted { waited });
}

pub(crate) fn refused(name: &str, error: &Error, waited: Duration) {
    debug!(name, %error, ?waited, "not admitted");
    record!(name, Refused { waited, error });
}

/// The backend is down, and the limit lets the call in. It is also [`admitted`].
pub(crate) fn unguarded(name: &str, error: &Error) {
    warn!(name, %error, "running without the limit");
    record!(name, Unguarded);
}

/// The lease was lost, or the body outran `duration`.
pub(crate) fn stopped(name: &str, error: &Error) {
    match error {
        Error::Expired { .. } => warn!(name, %error, "the body outran its duration"),
        _ => warn!(name, %error, "the lease was lost"),
    }
    record!(name, Stopped(error));
}

/// The caller of such a body may be gone, and then nobody else would hear of it.
pub(crate) fn panicked(panic: &dyn std::any::Any) {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let panic = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("not a text");
    tracing::error!(panic, "the body panicked");
}

pub(crate) fn bad_grace(error: &Error) {
    tracing::error!(%error, "shutting down with no grace");
}

pub(crate) fn paused<'a>(name: &str, keys: impl Iterator<Item = &'a Key>) {
    warn!(name, keys = ?list(keys), "the lease is unconfirmed; pausing the body");
    record!(name, Paused);
}

pub(crate) fn resumed<'a>(name: &str, keys: impl Iterator<Item = &'a Key>, paused: Duration) {
    info!(name, keys = ?list(keys), ?paused, "the lease is confirmed; resuming the body");
}

/// Told once for each restart pause that this client meets, however many calls wait for it.
pub(crate) fn restart_pause(server: impl std::fmt::Display, left: Duration) {
    info!(%server, ?left, "the server is new or may have forgotten locks; waiting before any body starts");
    record!("", RestartPause);
}

pub(crate) fn released<'a>(name: &str, keys: impl Iterator<Item = &'a Key>, held: Duration) {
    debug!(name, keys = ?list(keys), ?held, "releasing");
    record!(name, Released { held });
}

pub(crate) fn release_delayed(name: &str, key: &str, cause: &str) {
    warn!(name, key, cause, "release failed; retrying");
}

pub(crate) fn release_failed(name: &str, key: &str, cause: &str) {
    warn!(name, key, cause, "release failed; the key is left to expire");
    record!(name, FailedRelease);
}

/// A request failed through a fault of the server, whose cause the client is not told.
#[cfg(any(feature = "tower", feature = "actix"))]
pub(crate) fn request_failed(error: &Error) {
    tracing::error!(%error, "a guarded request failed");
}

#[cfg(any(feature = "tower", feature = "actix"))]
pub(crate) fn forwarding_ignored(peer: std::net::IpAddr) {
    warn!(
        %peer,
        "X-Forwarded-For is ignored, so all clients of a proxy count as one; \
         if this peer is your proxy, list it in CLUSTER_LOCK_TRUSTED_PROXIES"
    );
}

/// A fallback that ignores its argument must not hide an outage or a wrong setting.
pub(crate) fn fell_back(error: &Error) {
    if !error.is_refusal() {
        warn!(%error, "the call failed, and its fallback answers");
    }
}

pub(crate) fn url_part_ignored(server: impl std::fmt::Display, part: &str) {
    warn!(%server, part, "a part of the URL is ignored");
}

pub(crate) fn risky_server(server: impl std::fmt::Display, summary: &str, fix: &str) {
    warn!(%server, fix, "{summary}");
}

pub(crate) fn global_in_memory() {
    warn!(
        "the global client is on memory://, so its locks and limits cover no other process; \
         set CLUSTER_LOCK_URL to a server"
    );
}
