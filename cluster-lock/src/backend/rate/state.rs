//! What is spent of one quota. It is told the time, which must never go back.

use super::bucket::Bucket;
use super::window::Window;
use super::{Algorithm, Rate, Usage, Verdict};
use crate::runtime::Moment;

pub enum State {
    Window(Window),
    Bucket(Bucket),
}

impl State {
    pub fn new(rate: &Rate, now: Moment) -> Self {
        match rate.algorithm {
            Algorithm::Sliding | Algorithm::Fixed => Self::Window(Window::new(rate, now)),
            Algorithm::Bucket => Self::Bucket(Bucket::new(now)),
        }
    }

    /// From then on the quota is full again.
    pub fn ends(&self) -> Moment {
        match self {
            Self::Window(window) => window.ends(),
            Self::Bucket(bucket) => bucket.ends,
        }
    }

    pub fn spend(&mut self, rate: &Rate, now: Moment) -> Verdict {
        if self.ends() <= now {
            *self = Self::new(rate, now);
        }
        match self {
            Self::Window(window) => window.spend(rate, now),
            Self::Bucket(bucket) => bucket.spend(rate, now),
        }
    }

    /// Gives `None` if nothing stays spent. Unless `units` is 0, the state must then be dropped.
    pub fn refund(&mut self, rate: &Rate, units: u32, now: Moment) -> Option<Usage> {
        match self {
            _ if self.ends() <= now => None,
            Self::Window(window) => window.refund(units, now),
            Self::Bucket(bucket) => bucket.refund(rate, units, now),
        }
    }
}
