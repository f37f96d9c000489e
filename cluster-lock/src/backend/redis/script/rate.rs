//! Rate checks, as jobs for `rate.lua`.

use std::time::Duration;

use redis::Value;

use super::job::{Job, Subject, write_numbers};
use super::keys::Keys;
use super::source::RATE;
use crate::backend::{Algorithm, Rate, Reply, Resource, Spending};

pub fn spend(resource: &Resource, rate: &Rate, calls: u32, reply: Reply<Spending>) -> Job {
    let check = Check { resource: resource.clone(), rate: *rate, calls };
    Job::new(&RATE, check, reply, |value, _| spending(value))
}

struct Check {
    resource: Resource,
    rate: Rate,
    calls: u32,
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
    fn write_key(&self, keys: &Keys, out: &mut Vec<u8>) {
        keys.write_quota_key(&self.resource, self.algorithm(), self.per(), out);
    }

    fn write_order(&self, out: &mut Vec<u8>) {
        let Rate { limit, burst, cost, .. } = self.rate;
        out.extend_from_slice(self.algorithm().as_bytes());
        write_numbers(&[self.per()], out);
        write_numbers(&[limit, burst, cost, self.calls].map(u64::from), out);
    }
}

fn spending(value: &Value) -> Option<Spending> {
    let Value::BulkString(packed) = value else { return None };
    let numbers: [_; 4] = packed.as_chunks().0.try_into().ok()?;
    let [admitted, remaining, reset_after, retry_after] = numbers.map(f64::from_be_bytes);
    Some(Spending {
        admitted: admitted as u32,
        remaining: remaining as u32,
        reset_after: Duration::from_micros(reset_after as u64),
        retry_after: Duration::from_micros(retry_after as u64),
    })
}
