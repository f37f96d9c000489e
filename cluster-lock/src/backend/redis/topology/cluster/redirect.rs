//! Replies that send a job elsewhere.

use redis::Value;

use super::map;
use crate::backend::hosts::Host;
use crate::backend::redis::script::Job;
use crate::backend::{Fault, FaultKind};

/// A job may visit four keys of a slot that is being moved, and be redirected for each.
const MOST_HOPS: u8 = 12;

pub(super) enum Redirect<'a> {
    /// The slot has a new owner.
    Moved(Host),
    /// The slot is being moved, and the key is not at its old owner.
    Ask(Host),
    /// The slot is being moved, and the keys of this call may be on both sides.
    Split,
    /// `migration.lua` goes on at another key, with this order and value.
    Next([&'a [u8]; 3]),
}

impl<'a> Redirect<'a> {
    pub fn of(reply: &'a Value, jobs: usize, speaker: &Host) -> Option<Self> {
        use Value::{BulkString as Text, SimpleString};
        let Value::ServerError(error) = reply else {
            return match reply.as_sequence()? {
                [SimpleString(_), Text(key), Text(order), Text(value)] => {
                    Some(Self::Next([key, order, value]))
                }
                _ => None,
            };
        };
        let host = || {
            let (name, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
            Some(map::named(name, port.parse().ok()?, speaker))
        };
        match error.code() {
            "MOVED" => host().map(Self::Moved),
            "ASK" | "TRYAGAIN" if jobs > 1 => Some(Self::Split),
            "ASK" => host().map(Self::Ask),
            _ => None,
        }
    }

    /// Readies the job for its next hop, or fails it if it has had too many.
    pub fn prepare(&self, mut job: Job) -> Option<Job> {
        job.route.hops += 1;
        if job.route.hops > MOST_HOPS {
            job.fail(Fault::new(FaultKind::NotYet, "the nodes disagree on who owns the key"));
            return None;
        }
        job.route.asking = matches!(self, Self::Ask(_));
        job.route.alone |= matches!(self, Self::Split);
        if let Self::Next(parts) = self {
            job.route.sequel = Some(Box::new(parts.map(<[u8]>::to_vec)));
        }
        Some(job)
    }
}
