//! Rate checks, as jobs for `rate.lua`.

use std::time::Duration;

use redis::Value;

use super::job::{Job, Subject, write_numbers};
use super::layout::Layout;
use super::script::Script;
use crate::backend::{Algorithm, Rate, Reply, Resource, Verdict};

static SCRIPT: Script = Script::new(include_str!("rate.lua"));

pub(super) fn spend(resource: &Resource, rate: &Rate, reply: Reply<Verdict>) -> Job {
    let check = Check { resource: resource.clone(), rate: *rate };
    Job::new(&SCRIPT, check, reply, |_, value, _| verdict(value))
}

struct Check {
    resource: Resource,
    rate: Rate,
}

impl Check {
    fn algorithm(&self) -> &'static str {
        match self.rate.algorithm {
            Algorithm::Sliding => "sliding",
            Algorithm::Fixed => "fixed",
            Algorithm::Bucket => "bucket",
        }
    }

    /// In microseconds.
    fn per(&self) -> u64 {
        (self.rate.per + Duration::from_nanos(999)).as_micros() as u64
    }
}

impl Subject for Check {
    fn write_key(&self, layout: &Layout, out: &mut Vec<u8>) {
        layout.write_quota_key(&self.resource, self.algorithm(), self.per(), out);
    }

    fn write_order(&self, out: &mut Vec<u8>) {
        let Rate { limit, burst, cost, .. } = self.rate;
        out.extend_from_slice(self.algorithm().as_bytes());
        write_numbers(&[self.per(), limit.into(), burst.into(), cost.into()], out);
    }
}

fn verdict(value: &Value) -> Option<Verdict> {
    let Value::BulkString(packed) = value else { return None };
    let (&[remaining, micros], []) = packed.as_chunks() else { return None };
    let time = Duration::from_micros(f64::from_be_bytes(micros) as u64);
    Some(match f64::from_be_bytes(remaining) {
        remaining @ 0.0.. => Verdict::Admitted { remaining: remaining as u32, reset_after: time },
        _ => Verdict::Refused { retry_after: time },
    })
}
