//! Rate checks, as jobs for `rate.lua`.

use std::time::Duration;

use redis::Value;

use super::job::{Job, Script};
use super::layout::Layout;
use crate::backend::{Algorithm, Rate, Reply, Resource, Verdict};

static SCRIPT: Script = Script::new(include_str!("rate.lua"));

pub(super) fn spend(
    layout: &Layout,
    resource: &Resource,
    rate: &Rate,
    reply: Reply<Verdict>,
) -> Job {
    let algorithm = match rate.algorithm {
        Algorithm::Sliding => "sliding",
        Algorithm::Fixed => "fixed",
        Algorithm::Bucket => "bucket",
    };
    let mut digits = itoa::Buffer::new();
    let per = digits.format(rate.per.as_nanos().div_ceil(1000) as u64);

    // A state means nothing under another algorithm or period, so both are in its key.
    let scope = [algorithm, ":", per, ":", &resource.scope].concat().into();
    let state = Resource { kind: resource.kind, scope, key: resource.key.clone() };
    let rule = |out: &mut Vec<u8>| {
        let [mut limit, mut burst] = [itoa::Buffer::new(); 2];
        for word in [algorithm, per, limit.format(rate.limit), burst.format(rate.burst)] {
            out.extend_from_slice(word.as_bytes());
            out.push(b' ');
        }
    };
    let cost = |out: &mut Vec<u8>| out.extend(itoa::Buffer::new().format(rate.cost).bytes());
    Job::new(&SCRIPT, layout, &state, rule, cost, reply, |value, _| verdict(value))
}

fn verdict(value: &Value) -> Option<Verdict> {
    match value {
        Value::Int(micros) => Some(Verdict::Refused {
            retry_after: Duration::from_micros((*micros).try_into().ok()?),
        }),
        Value::BulkString(packed) => {
            let &[remaining, micros] = packed.as_chunks().0 else {
                return None;
            };
            Some(Verdict::Admitted {
                remaining: f64::from_be_bytes(remaining) as u32,
                reset_after: Duration::from_micros(f64::from_be_bytes(micros) as u64),
            })
        }
        _ => None,
    }
}
