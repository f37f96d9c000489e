//! Taking a list of free keys in one round trip.
//!
//! To ask for each in turn would cost a round trip for each. So while a call asks for one key, it
//! *looks ahead*: it makes one try for each of the keys after it, which go out in the same batch.
//! As soon as a key turns out to be taken, it gives up all that come later, and waits for that one.
//! It never gives up an earlier key, so calls that get in each other's way still make progress.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::{Admission, Waiting};
use crate::hold::queue::PollOutcome;
use crate::runtime::Moment;

/// How long a list waits for any key but its first, whatever its `timeout`. The key may be held by
/// a list that was looking ahead, and is about to give way to this one. Otherwise two lists with
/// one try each could refuse each other, and neither would run.
const GIVE_WAY: Duration = Duration::from_millis(100);

pub(super) struct LookAhead {
    /// For the keys after the one that is waited for. Each is polled only when its turn comes.
    pub tries: VecDeque<Waiting>,
    /// How many keys it may look ahead to: at first, all. That drops to none at a key that is taken,
    /// and then doubles, so that the wasted requests do not grow with the square of the list.
    reach: usize,
    /// See [`GIVE_WAY`].
    pub waits_until: Moment,
}

impl LookAhead {
    pub fn new() -> Self {
        Self { tries: VecDeque::new(), reach: usize::MAX, waits_until: Moment::LONG_AGO }
    }

    pub fn stop(&mut self) {
        self.reach = 0;
        self.tries.drain(..).for_each(|waiting| waiting.slot.withdraw(waiting.call));
    }
}

impl Admission {
    /// Where requests are answered at once, looking ahead would save nothing.
    fn is_remote_list(&self) -> bool {
        self.plan.keys.len() > 1 && !self.plan.engines.current().capabilities.is_local
    }

    /// The indexes of the keys to try along with the next one.
    pub(super) fn keys_to_try(&self) -> Range<usize> {
        // Under `at_least`, a crash would leave keys taken for the whole period that the call was
        // about to give up.
        if !self.is_remote_list() || !self.plan.terms.at_least.is_zero() {
            return 0..0;
        }
        let first = self.held.len() + 1;
        first..self.plan.keys.len().min(first.saturating_add(self.ahead.reach))
    }

    /// Extends the wait for the next key by [`GIVE_WAY`]. It must come before joining that queue.
    pub(super) fn give_way(&mut self, now: Moment) {
        if !self.held.is_empty() && self.is_remote_list() {
            self.ahead.waits_until = self.gives_up_at().min(now + GIVE_WAY);
        }
    }

    /// Starts or stops the tries, according to the `outcome` for the key before them.
    pub(super) fn look_ahead(&mut self, outcome: &PollOutcome, to_try: Range<usize>, now: Moment) {
        match outcome {
            PollOutcome::Granted(_) if self.ahead.tries.is_empty() => {
                self.ahead.reach = self.ahead.reach.saturating_mul(2).max(1);
            }
            PollOutcome::Granted(_) => {}
            PollOutcome::Pending { is_blocked: false, .. } => {
                for index in to_try {
                    self.ahead.tries.push_back(self.join(&self.plan.keys[index], None, now).0);
                }
            }
            _ => self.ahead.stop(),
        }
    }
}
