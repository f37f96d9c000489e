//! Request coalescing: the checks of a very busy key are sent together, as one request.
//!
//! So a flood on one key, admitted or refused, costs the backend a request per round trip and not
//! one per call. A check is coalesced only when many are in flight already, since it then has to
//! wait for the answer to the batch before it.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use parking_lot::Mutex;

use super::id::LimitId;
use crate::backend::{Backend, Fault, FaultKind, Rate, Reply, Resource, Spending, Verdict};
use crate::hold::Engine;
use crate::runtime::{Clock, Moment};

/// How many checks of one key may be in flight as requests of their own.
const COALESCE_FROM: u32 = 16;

/// The checks in flight, counted by a hash of their keys. A collision only starts coalescing early.
static IN_FLIGHT: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];

/// The next batch of each limit that has a batch in flight.
static BATCHES: LazyLock<Mutex<HashMap<LimitId, Vec<Reply<Spending>>>>> =
    LazyLock::new(Mutex::default);

/// Spends for one call. `unanswered` is set if a try fails in such a way that it may have counted.
pub(super) async fn spend(
    engine: &Arc<Engine>,
    resource: &Resource,
    rate: &Rate,
    deadline: Moment,
    unanswered: &AtomicBool,
) -> Result<Verdict, Fault> {
    if let Some(verdict) = engine.backend.spend_now(resource, rate) {
        return Ok(verdict);
    }
    let (_counted, others) = InFlight::count(resource);
    let send = |backend: &dyn Backend, reply| match others {
        ..COALESCE_FROM => backend.spend(resource, rate, 1, reply),
        _ => coalesce(engine, resource, rate, reply),
    };
    let gives_up = |fault: &Fault| {
        unanswered.fetch_or(fault.kind == FaultKind::Unknown, Relaxed);
        fault.is_final()
    };
    engine.request_unless(gives_up, deadline, send).await.map(Spending::verdict)
}

/// One check's part in [`IN_FLIGHT`].
struct InFlight(&'static AtomicU32);

impl InFlight {
    fn count(resource: &Resource) -> (Self, u32) {
        let count = &IN_FLIGHT[FixedState::default().hash_one(resource) as usize % IN_FLIGHT.len()];
        (Self(count), count.fetch_add(1, Relaxed))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

fn coalesce(engine: &Arc<Engine>, resource: &Resource, rate: &Rate, reply: Reply<Spending>) {
    // A batch goes out from one runtime, so it must not carry the checks of another.
    let id = LimitId::new(engine, Clock::Tokio.runtime().id(), resource.clone(), *rate);
    let mut batches = BATCHES.lock();
    match batches.get_mut(&id) {
        Some(waiting) => waiting.push(reply),
        None => {
            batches.insert(id.clone(), Vec::new());
            drop(batches);
            send(engine, &id, vec![reply]);
        }
    }
}

/// Sends a batch, and the next one when it is answered. So no check waits for more than two.
fn send(engine: &Arc<Engine>, id: &LimitId, checks: Vec<Reply<Spending>>) {
    let (count, context) = (checks.len() as u32, (engine.clone(), id.clone()));
    let reply = Reply::new(move |outcome: Result<Spending, Fault>| {
        let (engine, id) = context;
        for (index, check) in (0..).zip(checks) {
            check.send(outcome.clone().map(|all| all.part(index, id.rate.cost)));
        }
        // A backend that is down fails before `spend` returns, so sending the next batch from here
        // would recurse without bound. It fails with this one.
        if let Err(fault) = outcome {
            let waiting = BATCHES.lock().remove(&id);
            waiting.into_iter().flatten().for_each(|check| check.send(Err(fault.clone())));
        } else if let Some(checks) = take_waiting(&id) {
            send(&engine, &id, checks);
        }
    });
    engine.backend.spend(&id.resource, &id.rate, count, reply);
}

/// Takes the next batch. If it is empty, the limit is no longer coalesced.
fn take_waiting(id: &LimitId) -> Option<Vec<Reply<Spending>>> {
    let mut batches = BATCHES.lock();
    let mut checks = std::mem::take(batches.get_mut(id)?);
    // Nothing is spent for a caller that has gone.
    checks.retain(Reply::is_awaited);
    if checks.is_empty() {
        batches.remove(id);
        return None;
    }
    Some(checks)
}
