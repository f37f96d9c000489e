//! Requests on quotas, as jobs for `rate.lua` and `refund.lua`.

use std::time::Duration;

use redis::Value;

use super::job::{Job, Subject, write_numbers};
use super::keys::Keys;
use super::source::{RATE, REFUND};
use crate::backend::{Rate, Reply, Resource, Spending, Usage};

pub fn spend(resource: &Resource, rate: &Rate, calls: u32, reply: Reply<Spending>) -> Job {
    let numbers = [rate.limit, rate.burst, rate.cost, calls];
    let order = Order { resource: resource.clone(), rate: *rate, numbers };
    Job::new(&RATE, order, reply, |value, _| spending(value))
}

pub fn refund(resource: &Resource, rate: &Rate, units: u32, reply: Reply<Usage>) -> Job {
    let order = Order { resource: resource.clone(), rate: *rate, numbers: [rate.limit, units] };
    Job::new(&REFUND, order, reply, |value, _| usage(value))
}

struct Order<const N: usize> {
    resource: Resource,
    rate: Rate,
    /// What follows the algorithm and `per`.
    numbers: [u32; N],
}

impl<const N: usize> Order<N> {
    /// In microseconds.
    fn per(&self) -> u64 {
        (self.rate.per + Duration::from_nanos(999)).as_micros() as u64
    }
}

impl<const N: usize> Subject for Order<N> {
    fn write_key(&self, keys: &Keys, out: &mut Vec<u8>) {
        keys.write_quota_key(&self.resource, self.rate.algorithm.name(), self.per(), out);
    }

    fn write_order(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.rate.algorithm.name().as_bytes());
        write_numbers(&[self.per()], out);
        write_numbers(&self.numbers.map(u64::from), out);
    }
}

fn spending(value: &Value) -> Option<Spending> {
    let [admitted, remaining, reset_after, retry_after] = doubles(value)?;
    Some(Spending {
        admitted: admitted as u32,
        remaining: remaining as u32,
        reset_after: Duration::from_micros(reset_after as u64),
        retry_after: Duration::from_micros(retry_after as u64),
    })
}

fn usage(value: &Value) -> Option<Usage> {
    let [used, reset_after] = doubles(value)?;
    Some(Usage { used: used as u32, reset_after: Duration::from_micros(reset_after as u64) })
}

fn doubles<const N: usize>(value: &Value) -> Option<[f64; N]> {
    let Value::BulkString(packed) = value else { return None };
    let numbers: [_; N] = packed.as_chunks().0.try_into().ok()?;
    Some(numbers.map(f64::from_be_bytes))
}
