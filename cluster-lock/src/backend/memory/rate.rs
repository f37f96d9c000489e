//! Rate limits in this process.

use std::time::Duration;

use hashbrown::Equivalent;

use super::expiring::{Ends, Expiring};
use crate::backend::rate::State;
use crate::backend::{Algorithm, Rate, Resource, Usage, Verdict};
use crate::runtime::{Clock, Moment};

#[derive(Default)]
pub(super) struct Quotas(Expiring<Id<Resource>, State>);

/// Owns its resource in the table, and borrows it for a lookup.
#[derive(PartialEq, Eq, Hash)]
struct Id<R>(R, Algorithm, Duration);

impl Equivalent<Id<Resource>> for Id<&Resource> {
    fn equivalent(&self, Id(resource, algorithm, per): &Id<Resource>) -> bool {
        *self == Id(resource, *algorithm, *per)
    }
}

impl Quotas {
    pub fn spend(&self, resource: &Resource, rate: &Rate) -> Verdict {
        let mut states = self.0.lock();
        // Read under the lock, so that no state sees time go back.
        let now = Clock::Tokio.now();
        let id = Id(resource, rate.algorithm, rate.per);
        if let Some(state) = states.get_mut(&id) {
            return state.spend(rate, now);
        }

        let mut state = State::new(rate, now);
        let verdict = state.spend(rate, now);
        let id = Id(resource.clone(), rate.algorithm, rate.per);
        states.insert(id, state, now);
        verdict
    }

    pub fn refund(&self, resource: &Resource, rate: &Rate, units: u32) -> Usage {
        let mut states = self.0.lock();
        let now = Clock::Tokio.now();
        let id = Id(resource, rate.algorithm, rate.per);
        let usage = states.get_mut(&id).and_then(|state| state.refund(rate, units, now));
        if usage.is_none() && units > 0 {
            states.remove(&id);
        }
        usage.unwrap_or_default()
    }
}

impl Ends for State {
    fn ends(&self) -> Moment {
        self.ends()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Kind;
    use crate::backend::memory::expiring::FEW;
    use crate::key::Key;

    const RATE: Rate = Rate {
        algorithm: Algorithm::Sliding,
        limit: 1,
        per: Duration::from_secs(1),
        burst: 1,
        cost: 1,
    };

    fn admits(quotas: &Quotas, key: u32, rate: &Rate) -> bool {
        let resource = Resource { kind: Kind::Rate, scope: "".into(), key: Key::new(key).unwrap() };
        matches!(quotas.spend(&resource, rate), Verdict::Admitted { .. })
    }

    #[tokio::test(start_paused = true)]
    async fn ended_states_are_reclaimed_without_a_further_call_and_live_ones_are_kept() {
        let quotas = Quotas::default();
        let per = Duration::from_secs(60);
        assert!(admits(&quotas, 0, &Rate { per, ..RATE }));
        assert!((0..50_000).all(|key| admits(&quotas, key, &RATE)));

        tokio::time::sleep(Duration::from_secs(3)).await;
        assert!(quotas.0.lock().capacity() < FEW);
        assert!(!admits(&quotas, 0, &Rate { per, ..RATE }));
    }
}
