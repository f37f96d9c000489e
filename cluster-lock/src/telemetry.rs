//! Everything that this crate tells tracing.

use std::time::Duration;

use tracing::{debug, warn};

use crate::Error;
use crate::backend::{Fault, Ticket};
use crate::key::Key;

fn list<'a>(keys: impl Iterator<Item = &'a Key>) -> Vec<&'a str> {
    keys.map(|key| &**key).collect()
}

pub(crate) fn waiting<'a>(name: &str, keys: impl Iterator<Item = &'a Key> + Clone) {
    debug!(name, keys = ?list(keys.clone()), "waiting");
}

pub(crate) fn admitted<'a>(
    name: &str,
    keys: impl Iterator<Item = &'a Key> + Clone,
    waited: Duration,
) {
    debug!(name, keys = ?list(keys.clone()), ?waited, "acquired");
}

pub(crate) fn refused(name: &str, error: &Error, waited: Duration) {
    debug!(name, %error, ?waited, "not admitted");
}

pub(crate) fn unguarded(name: &str, error: &Error) {
    warn!(name, %error, "running without the limit");
}

/// The lease was lost, or the body outran `duration`.
pub(crate) fn stopped(name: &str, error: &Error) {
    warn!(name, %error, "the hold ended before the body did");
}

pub(crate) fn released<'a>(
    name: &str,
    keys: impl Iterator<Item = &'a Key> + Clone,
    held: Duration,
) {
    debug!(name, keys = ?list(keys.clone()), ?held, "releasing");
}

pub(crate) fn release_delayed(ticket: &Ticket, fault: &Fault) {
    warn!(
        name = &*ticket.name,
        key = &*ticket.resource.key,
        cause = &*fault.cause,
        "release failed; retrying"
    );
}

pub(crate) fn release_failed(ticket: &Ticket, fault: &Fault) {
    warn!(
        name = &*ticket.name,
        key = &*ticket.resource.key,
        cause = &*fault.cause,
        "release failed; the key is left to expire"
    );
}
