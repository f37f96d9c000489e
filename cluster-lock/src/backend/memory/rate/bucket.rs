//! The `bucket` algorithm: GCRA, counted in debt.
//!
//! A unit adds `per` to the debt and each nanosecond pays off `limit`. So no rate is
//! rounded, and the debt keeps its meaning when `limit` changes.

use std::time::Duration;

use crate::backend::{Rate, Verdict};
use crate::runtime::Moment;

pub(super) struct Bucket {
    debt: u128,
    since: Moment,
    /// When the debt is paid off, at the rate of the last admitted call.
    ends: Moment,
}

impl Bucket {
    pub(super) fn new(now: Moment) -> Self {
        Self { debt: 0, since: now, ends: now }
    }

    pub(super) fn ends(&self) -> Moment {
        self.ends
    }

    pub(super) fn spend(&mut self, rate: &Rate, now: Moment) -> Verdict {
        let (unit, limit) = (rate.per.as_nanos(), u128::from(rate.limit));
        let time_to_pay = |debt: u128| Duration::from_nanos_u128(debt.div_ceil(limit));

        let paid = now.since(self.since).as_nanos() * limit;
        let debt = self.debt.saturating_sub(paid) + u128::from(rate.cost) * unit;
        let capacity = u128::from(rate.burst) * unit;
        if debt > capacity {
            let retry_after = time_to_pay(debt - capacity).min(self.ends.since(now));
            return Verdict::Refused { retry_after };
        }

        let reset_after = time_to_pay(debt);
        *self = Self { debt, since: now, ends: now + reset_after };
        Verdict::Admitted { remaining: ((capacity - debt) / unit) as u32, reset_after }
    }
}
