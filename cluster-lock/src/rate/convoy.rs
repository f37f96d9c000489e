//! Checks on a very busy key travel together, in one request.
//!
//! So a flood on one key, admitted or refused, costs the backend a request per round trip and not
//! one per call. A check joins a convoy only when many are under way already, since it then has to
//! wait for the request before it.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use parking_lot::Mutex;

use super::id::LimitId;
use crate::backend::{Backend, Fault, Rate, Reply, Resource, Spending, Verdict};
use crate::hold::Engine;
use crate::runtime::{Clock, Moment};

/// How many checks of one key may be under way on their own.
const ALONE: u32 = 16;

/// The checks under way, counted by a hash of their keys. A collision only starts a convoy early.
static UNDER_WAY: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];

/// The checks that wait for each convoy's next request.
static CONVOYS: LazyLock<Mutex<HashMap<LimitId, Vec<Reply<Spending>>>>> =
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
        ..ALONE => backend.spend(resource, rate, 1, reply),
        _ => join(engine, resource, rate, reply),
    };
    engine.request(deadline, send).await.map(Spending::verdict)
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

fn join(engine: &Arc<Engine>, resource: &Resource, rate: &Rate, reply: Reply<Spending>) {
    // A convoy's requests go out from one runtime, so it must not carry the checks of another.
    let id = LimitId::new(engine, Clock::Tokio.runtime().id(), resource.clone(), *rate);
    let mut convoys = CONVOYS.lock();
    match convoys.get_mut(&id) {
        Some(waiting) => waiting.push(reply),
        None => {
            convoys.insert(id.clone(), Vec::new());
            drop(convoys);
            send(engine, &id, vec![reply]);
        }
    }
}

/// Every request answers all of its checks, so none waits for more than the one before its own.
fn send(engine: &Arc<Engine>, id: &LimitId, checks: Vec<Reply<Spending>>) {
    let (count, convoy) = (checks.len() as u32, (engine.clone(), id.clone()));
    let reply = Reply::new(move |outcome: Result<Spending, Fault>| {
        let (engine, id) = convoy;
        for (index, check) in (0..).zip(checks) {
            check.send(outcome.clone().map(|all| all.part(index, id.rate.cost)));
        }
        // A backend that is down fails before `spend` returns, so to go on would be to recurse.
        if let Err(fault) = outcome {
            let waiting = CONVOYS.lock().remove(&id);
            waiting.into_iter().flatten().for_each(|check| check.send(Err(fault.clone())));
        } else if let Some(checks) = take_waiting(&id) {
            send(&engine, &id, checks);
        }
    });
    engine.backend.spend(&id.resource, &id.rate, count, reply);
}

/// Ends the convoy if there are none.
fn take_waiting(id: &LimitId) -> Option<Vec<Reply<Spending>>> {
    let mut convoys = CONVOYS.lock();
    let mut checks = std::mem::take(convoys.get_mut(id)?);
    // Nothing is spent for a caller that has gone.
    checks.retain(Reply::is_awaited);
    if checks.is_empty() {
        convoys.remove(id);
        return None;
    }
    Some(checks)
}
