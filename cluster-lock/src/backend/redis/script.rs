//! Calling a Lua script for a batch of jobs.
//!
//! `KEYS` has the key of each job. `ARGV` has:
//!
//! 1. the root of the bookkeeping keys;
//! 2. the length of the prefix;
//! 3. the caller's inbox;
//! 4. a byte for each job, which is the index in `ARGV` of its order;
//! 5. the different orders, of which a batch has few;
//! 6. the value of each job, if the script takes values.
//!
//! The reply has an element for each job, or none at all if each would be 1. A string that begins
//! with `-` is that job's error. Strings of one length may also come joined, as a single string.

use std::ops::Range;

use once_cell::sync::OnceCell;
use redis::{Cmd, Value};
use smallvec::SmallVec;

use super::job::{Batch, Job};
use super::layout::Layout;

/// Keeps a script call under a millisecond, and the index of an order within a byte.
pub(super) const BATCH: usize = 128;
const FIRST_ORDER: usize = 5;

pub(super) struct Script {
    source: &'static str,
    takes_values: bool,
    digest: OnceCell<String>,
}

/// The script on locks, with the further verbs of one file.
macro_rules! on_locks {
    ($verbs:literal) => {
        Script::with_values(concat!(
            include_str!("lua/quick.lua"),
            include_str!("lua/common.lua"),
            include_str!("lua/holders.lua"),
            include_str!("lua/waiters.lua"),
            include_str!("lua/verbs.lua"),
            include_str!(concat!("lua/", $verbs)),
            include_str!("lua/batch.lua"),
        ))
    };
}
pub(super) use on_locks;

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self { source, takes_values: false, digest: OnceCell::new() }
    }

    pub const fn with_values(source: &'static str) -> Self {
        Self { source, takes_values: true, digest: OnceCell::new() }
    }

    /// The call by digest, or with the source for a server that does not know it yet.
    /// Proxies and locked-down servers refuse `SCRIPT LOAD`, so it is never used.
    pub fn call(&self, with_source: bool, layout: &Layout, batch: &Batch, jobs: &[Job]) -> Cmd {
        let mut call = Cmd::with_capacity(12 + 2 * jobs.len(), 256 + 128 * jobs.len());
        if with_source {
            call.arg("EVAL").arg(self.source);
        } else {
            let digest = || sha1_smol::Sha1::from(self.source).digest().to_string();
            call.arg("EVALSHA").arg(self.digest.get_or_init(digest));
        }

        let mut text = Vec::with_capacity(256);
        call.arg(jobs.len());
        for job in jobs {
            job.subject().write_key(layout, &mut text);
            call.arg(&text[..]);
            text.clear();
        }
        call.arg(&*layout.root_with(jobs[0].route.tag))
            .arg(layout.prefix().len())
            .arg(batch.inbox.address(batch.takes_leases));
        add_orders(&mut call, jobs, &mut text);
        for job in jobs.iter().filter(|_| self.takes_values) {
            text.clear();
            job.subject().write_value(batch, &mut text);
            call.arg(&text[..]);
        }
        call
    }
}

fn add_orders(call: &mut Cmd, jobs: &[Job], text: &mut Vec<u8>) {
    let mut orders = SmallVec::<[Range<usize>; 4]>::new();
    let mut indexes = SmallVec::<[u8; BATCH]>::new();
    for job in jobs {
        let start = text.len();
        job.subject().write_order(text);
        let known = orders.iter().position(|order| text[order.clone()] == text[start..]);
        indexes.push((FIRST_ORDER + known.unwrap_or(orders.len())) as u8);
        match known {
            Some(_) => text.truncate(start),
            None => orders.push(start..text.len()),
        }
    }
    call.arg(&indexes[..]);
    for order in orders {
        call.arg(&text[order]);
    }
}

/// The result of each of `count` jobs.
pub(super) fn results(reply: Value, count: usize) -> Option<Vec<Value>> {
    match reply {
        Value::Array(none) if none.is_empty() => Some((0..count).map(|_| Value::Int(1)).collect()),
        Value::Array(results) if results.len() == count => Some(results),
        Value::BulkString(joined) if !joined.is_empty() && joined.len() % count == 0 => {
            let parts = joined.chunks(joined.len() / count);
            Some(parts.map(|part| Value::BulkString(part.to_vec())).collect())
        }
        _ => None,
    }
}
