//! The `bucket` algorithm: GCRA, counted in debt.
//!
//! A unit adds `per` to the debt and each nanosecond pays off `limit`. So no rate is
//! rounded, and the debt keeps its meaning when `limit` changes.

use std::time::Duration;

use super::{Rate, Usage, Verdict};
use crate::runtime::Moment;

pub struct Bucket {
    pub debt: u128,
    pub since: Moment,
    /// When the debt is paid off, at the rate of the last admitted call.
    pub ends: Moment,
}

impl Bucket {
    pub(super) fn new(now: Moment) -> Self {
        Self { debt: 0, since: now, ends: now }
    }

    pub(super) fn spend(&mut self, rate: &Rate, now: Moment) -> Verdict {
        let unit = rate.per.as_nanos();
        let debt = self.debt_at(now, rate) + u128::from(rate.cost) * unit;
        let capacity = u128::from(rate.burst) * unit;
        if debt > capacity {
            let retry_after = time_to_pay(debt - capacity, rate).min(self.ends.since(now));
            return Verdict::Refused { retry_after };
        }

        let reset_after = time_to_pay(debt, rate);
        *self = Self { debt, since: now, ends: now + reset_after };
        Verdict::Admitted { remaining: ((capacity - debt) / unit) as u32, reset_after }
    }

    /// Gives `None` if no debt is left.
    pub(super) fn refund(&mut self, rate: &Rate, units: u32, now: Moment) -> Option<Usage> {
        let unit = rate.per.as_nanos();
        let debt = self.debt_at(now, rate).saturating_sub(u128::from(units) * unit);
        let reset_after = time_to_pay(debt, rate).min(self.ends.since(now));
        if units > 0 {
            *self = Self { debt, since: now, ends: now + reset_after };
        }
        (debt > 0).then(|| Usage { used: debt.div_ceil(unit) as u32, reset_after })
    }

    fn debt_at(&self, now: Moment, rate: &Rate) -> u128 {
        self.debt.saturating_sub(now.since(self.since).as_nanos() * u128::from(rate.limit))
    }
}

fn time_to_pay(debt: u128, rate: &Rate) -> Duration {
    let nanos = debt.div_ceil(rate.limit.into());
    Duration::new((nanos / 1_000_000_000) as u64, (nanos % 1_000_000_000) as u32)
}
