//! Encoding a script call for a batch of jobs, and splitting its reply.
//!
//! `KEYS` has the key of each job. `ARGV` has:
//!
//! 1. the root of the bookkeeping keys;
//! 2. the length of the prefix;
//! 3. the caller's inbox;
//! 4. a byte for each job, which is the index in `ARGV` of its order;
//! 5. the different orders, of which a batch has few.
//!
//! A script on locks then has the four [arguments on the marker](Marker::write_arguments), and the
//! value of each job.
//!
//! The reply has an element for each job, or none at all if each would be 1. A string that begins
//! with `-` is that job's error. Strings of one length may also come joined, as a single string.

use std::ops::Range;
use std::time::SystemTime;

use redis::{Cmd, Value};
use smallvec::SmallVec;

use super::job::Job;
use super::keys::Keys;
use super::marker::Marker;

/// Keeps a script call under a millisecond, and the index of an order within a byte.
pub const BATCH: usize = 128;
const FIRST_ORDER: usize = 5;

/// The call for jobs that share a script and a slot.
pub fn encode(jobs: &[Job], with_source: bool, keys: &Keys, inbox: &[u8], marker: &Marker) -> Cmd {
    let mut call = Cmd::with_capacity(16 + 2 * jobs.len(), 384 + 128 * jobs.len());
    jobs[0].script.write_name(with_source, &mut call);

    let mut text = Vec::with_capacity(256);
    call.arg(jobs.len());
    for job in jobs {
        job.subject().write_key(keys, &mut text);
        call.arg(&text[..]);
        text.clear();
    }
    call.arg(&*keys.root_with(jobs[0].route.tag)).arg(keys.prefix().len()).arg(inbox);
    add_orders(&mut call, jobs, &mut text);
    if jobs[0].script.on_locks {
        marker.write_arguments(&mut call);
        let now = SystemTime::now();
        for job in jobs {
            text.clear();
            job.subject().write_value(now, &mut text);
            call.arg(&text[..]);
        }
    }
    call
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
pub fn results(reply: Value, count: usize) -> Option<Vec<Value>> {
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
