//! Rate limits in this process.

mod bucket;
mod window;

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::fast::RandomState;
use hashbrown::{Equivalent, HashMap};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use self::bucket::Bucket;
use self::window::Window;
use crate::backend::{Algorithm, Rate, Resource, Verdict};
use crate::runtime::{Clock, Moment};

/// So few states are not worth a sweep, nor a timer that would move a test's paused clock.
const FEW: usize = 256;

#[derive(Default)]
pub(super) struct Quotas(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    states: HashMap<Id<Resource>, State, RandomState>,
    sweeper: Option<JoinHandle<()>>,
}

/// Owns its resource in the table, and borrows it for a lookup.
#[derive(PartialEq, Eq, Hash)]
struct Id<R>(R, Algorithm, Duration);

impl Equivalent<Id<Resource>> for Id<&Resource> {
    fn equivalent(&self, Id(resource, algorithm, per): &Id<Resource>) -> bool {
        *self == Id(resource, *algorithm, *per)
    }
}

enum State {
    Window(Window),
    Bucket(Bucket),
}

impl Quotas {
    pub fn spend(&self, resource: &Resource, rate: &Rate) -> Verdict {
        let mut table = self.0.lock();
        // Read under the lock, so that no state sees time go back.
        let now = Clock::Tokio.now();
        let id = Id(resource, rate.algorithm, rate.per);
        if let Some(state) = table.states.get_mut(&id) {
            if state.ends() <= now {
                *state = State::new(rate, now);
            }
            return state.spend(rate, now);
        }

        if table.states.len() >= FEW {
            // Sweeping whenever the map would grow costs a constant for each call.
            if table.states.len() == table.states.capacity() {
                table.sweep(now);
            }
            if table.sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
                let sweeper = sweep_while_many(Arc::downgrade(&self.0));
                table.sweeper = Some(Clock::Tokio.runtime().spawn(sweeper));
            }
        }
        let mut state = State::new(rate, now);
        let verdict = state.spend(rate, now);
        let id = Id(resource.clone(), rate.algorithm, rate.per);
        table.states.insert(id, state);
        verdict
    }
}

impl Table {
    /// Drops the states that have ended, and leaves room for as many again as are left.
    fn sweep(&mut self, now: Moment) {
        self.states.retain(|_, state| state.ends() > now);
        let live = self.states.len();
        self.states.shrink_to(2 * live);
        self.states.reserve(live / 2);
    }
}

/// Gives the memory back after calls have stopped.
async fn sweep_while_many(table: Weak<Mutex<Table>>) {
    let mut live = FEW;
    while live >= FEW {
        // A sweep holds up all calls, so a large table is swept less often.
        tokio::time::sleep(Duration::from_micros(1_000_000 + 4 * live as u64)).await;
        let Some(table) = table.upgrade() else { return };
        let mut table = table.lock();
        table.sweep(Clock::Tokio.now());
        live = table.states.len();
    }
}

impl State {
    fn new(rate: &Rate, now: Moment) -> Self {
        match rate.algorithm {
            Algorithm::Sliding | Algorithm::Fixed => Self::Window(Window::new(rate, now)),
            Algorithm::Bucket => Self::Bucket(Bucket::new(now)),
        }
    }

    /// From then on it is as good as new.
    fn ends(&self) -> Moment {
        match self {
            Self::Window(window) => window.ends(),
            Self::Bucket(bucket) => bucket.ends(),
        }
    }

    fn spend(&mut self, rate: &Rate, now: Moment) -> Verdict {
        match self {
            Self::Window(window) => window.spend(rate, now),
            Self::Bucket(bucket) => bucket.spend(rate, now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Kind;
    use crate::key::Key;

    const RATE: Rate = Rate {
        algorithm: Algorithm::Sliding,
        limit: 1,
        per: Duration::from_secs(1),
        burst: 1,
        cost: 1,
    };

    fn admits(quotas: &Quotas, key: u32, rate: &Rate) -> bool {
        let resource = Resource {
            kind: Kind::Rate,
            scope: "".into(),
            key: Key::new(key).unwrap(),
        };
        matches!(quotas.spend(&resource, rate), Verdict::Admitted { .. })
    }

    #[tokio::test(start_paused = true)]
    async fn ended_states_are_reclaimed_without_a_further_call_and_live_ones_are_kept() {
        let quotas = Quotas::default();
        let per = Duration::from_secs(60);
        assert!(admits(&quotas, 0, &Rate { per, ..RATE }));
        assert!((0..50_000).all(|key| admits(&quotas, key, &RATE)));

        tokio::time::sleep(Duration::from_secs(3)).await;
        assert!(quotas.0.lock().states.capacity() < FEW);
        assert!(!admits(&quotas, 0, &Rate { per, ..RATE }));
    }
}
