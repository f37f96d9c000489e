//! Checks on a very busy key travel together, as one check of their total cost.
//!
//! So a flood on one key, admitted or refused, costs the backend a request per round trip and not
//! one per call. A check joins a convoy only when many are under way already, since it then has to
//! wait for the request before it.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use parking_lot::Mutex;

use super::id::LimitId;
use crate::backend::{Backend, Fault, Rate, Reply, Resource, Verdict};
use crate::hold::Engine;
use crate::runtime::{Clock, Moment};

/// How many checks of one key may be under way on their own.
const ALONE: u32 = 16;

/// The checks under way, counted by a hash of their keys. A collision only starts a convoy early.
static UNDER_WAY: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];

/// The checks that wait for each convoy's next request.
static CONVOYS: LazyLock<Mutex<HashMap<LimitId, Vec<Reply<Verdict>>>>> =
    LazyLock::new(Mutex::default);

pub(super) async fn spend(
    engine: &Arc<Engine>,
    resource: &Resource,
    rate: &Rate,
    deadline: Moment,
) -> Result<Verdict, Fault> {
    if let Some(verdict) = engine.backend.spend_now(resource, rate) {
        return Ok(verdict);
    }
    let (_counted, others) = UnderWay::count(resource);
    let send = |backend: &dyn Backend, reply| match others {
        ..ALONE => backend.spend(resource, rate, reply),
        _ => join(engine, resource, rate, reply),
    };
    engine.request(deadline, send).await
}

/// One check's part in [`UNDER_WAY`].
struct UnderWay(&'static AtomicU32);

impl UnderWay {
    fn count(resource: &Resource) -> (Self, u32) {
        let count = &UNDER_WAY[FixedState::default().hash_one(resource) as usize % UNDER_WAY.len()];
        (Self(count), count.fetch_add(1, Relaxed))
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

fn join(engine: &Arc<Engine>, resource: &Resource, rate: &Rate, reply: Reply<Verdict>) {
    // A convoy's requests go out from one runtime, so it must not carry the checks of another.
    let id = LimitId::new(engine, Clock::Tokio.runtime().id(), resource.clone(), *rate);
    let mut convoys = CONVOYS.lock();
    match convoys.get_mut(&id) {
        Some(waiting) => waiting.push(reply),
        None => {
            convoys.insert(id.clone(), Vec::new());
            drop(convoys);
            Convoy { engine: engine.clone(), id, checks: [reply].into() }.go_on(rate.burst);
        }
    }
}

struct Convoy {
    engine: Arc<Engine>,
    id: LimitId,
    /// All of them began before the request that is under way.
    checks: VecDeque<Reply<Verdict>>,
}

impl Convoy {
    /// Asks for as many of the checks as `room` units would admit, and at least for one.
    fn go_on(mut self, room: u32) {
        let mut convoys = CONVOYS.lock();
        self.checks.extend(convoys.get_mut(&self.id).map(std::mem::take).unwrap_or_default());
        if self.checks.is_empty() {
            convoys.remove(&self.id);
            return;
        }
        drop(convoys);

        let (engine, LimitId { resource, rate, .. }) = (self.engine.clone(), self.id.clone());
        let count = (room / rate.cost).clamp(1, self.checks.len().try_into().unwrap_or(u32::MAX));
        let reply = Reply::new(move |outcome| self.answer(count, outcome));
        engine.backend.spend(&resource, &Rate { cost: count * rate.cost, ..rate }, reply);
    }

    fn answer(mut self, count: u32, outcome: Result<Verdict, Fault>) {
        let room = match outcome {
            Ok(Verdict::Admitted { remaining, reset_after }) => {
                for (behind, check) in (0..count).rev().zip(self.checks.drain(..count as usize)) {
                    let remaining = remaining + behind * self.id.rate.cost;
                    check.send(Ok(Verdict::Admitted { remaining, reset_after }));
                }
                remaining
            }
            // Some of them may still fit. Asking for one tells how many.
            Ok(Verdict::Refused { .. }) if count > 1 => 0,
            Ok(refusal) => {
                self.checks.drain(..).for_each(|check| check.send(Ok(refusal)));
                0
            }
            // Each check has its own deadline, and repeats itself if that allows.
            Err(fault) => {
                let waiting = CONVOYS.lock().remove(&self.id).unwrap_or_default();
                let checks = self.checks.into_iter().chain(waiting);
                return checks.for_each(|check| check.send(Err(fault.clone())));
            }
        };
        self.go_on(room);
    }
}
