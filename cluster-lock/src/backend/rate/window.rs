//! The `sliding` and `fixed` algorithms: slices of units, each counted until its own end.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Algorithm, Rate, Usage, Verdict};
use crate::runtime::Moment;

/// The slices that `per` is cut into. A unit counts from the last call of its slice, so
/// for at most one slice too long.
const SLICES: u32 = 100;

pub struct Window {
    pub newest: Slice,
    /// What `newest.ends` was at the slice's first call.
    pub first_ends: Moment,
    /// From the oldest on. A key that is used once allocates nothing here.
    pub older: VecDeque<Slice>,
    pub used: u32,
}

#[derive(Clone, Copy)]
pub struct Slice {
    pub ends: Moment,
    pub units: u32,
}

impl Window {
    pub(super) fn new(rate: &Rate, now: Moment) -> Self {
        let ends = now + rate.per;
        Self { newest: Slice { ends, units: 0 }, first_ends: ends, older: VecDeque::new(), used: 0 }
    }

    pub(super) fn ends(&self) -> Moment {
        self.newest.ends
    }

    pub(super) fn spend(&mut self, rate: &Rate, now: Moment) -> Verdict {
        self.drop_ended(now);
        let most_in_use = rate.limit - rate.cost;
        if self.used > most_in_use {
            let retry_after = self.wait_for(self.used - most_in_use, now);
            return Verdict::Refused { retry_after };
        }

        // A fixed window is one slice, whose end never moves.
        if rate.algorithm == Algorithm::Sliding {
            self.slide(now + rate.per, rate.per / SLICES);
        }
        self.newest.units += rate.cost;
        self.used += rate.cost;
        Verdict::Admitted { remaining: rate.limit - self.used, reset_after: self.ends().since(now) }
    }

    /// Takes from the newest slices. Gives `None` if that empties the window, which is then void.
    pub(super) fn refund(&mut self, mut units: u32, now: Moment) -> Option<Usage> {
        self.drop_ended(now);
        self.used = self.used.checked_sub(units)?;
        while units >= self.newest.units {
            units -= self.newest.units;
            self.newest = self.older.pop_back()?;
            // Its time for new calls was over when the next slice began.
            self.first_ends = now;
        }
        self.newest.units -= units;
        Some(Usage { used: self.used, reset_after: self.ends().since(now) })
    }

    fn drop_ended(&mut self, now: Moment) {
        while let Some(slice) = self.older.front().filter(|slice| slice.ends <= now) {
            self.used -= slice.units;
            self.older.pop_front();
        }
    }

    fn slide(&mut self, ends: Moment, width: Duration) {
        if ends < self.first_ends + width {
            self.newest.ends = self.newest.ends.max(ends);
        } else {
            self.older.push_back(self.newest);
            self.newest = Slice { ends, units: 0 };
            self.first_ends = ends;
        }
    }

    /// How long until `units` have come back.
    fn wait_for(&self, units: u32, now: Moment) -> Duration {
        let mut back = 0;
        let enough = self.older.iter().find(|slice| {
            back += slice.units;
            back >= units
        });
        enough.unwrap_or(&self.newest).ends.since(now)
    }
}
