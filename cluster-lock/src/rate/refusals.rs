//! Recent refusals, which are repeated from memory so that a flood on a spent quota stays here.
//!
//! When a refusal lapses, one call asks the backend again and the others wait for its answer. So a
//! spent quota costs four requests a second, however many calls there are. Nobody waits once the
//! quota may have room.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::refunds::{Due, Refunds};
use crate::backend::{Fault, Rate, Resource, Verdict};
use crate::runtime::{Clock, Moment, keeper};

/// Other processes' refunds and resets go unseen for this long.
const REPEAT_FOR: Duration = Duration::from_millis(250);
/// How long others wait for the call that asks again. It may no longer be polled.
const ASK_WITHIN: Duration = Duration::from_secs(1);
/// A refusal is swept up when it has been lapsed for this long.
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// A refusal that finds its shard full is not remembered.
const SHARD_CAPACITY: usize = 1024;

#[derive(Default)]
struct Shard {
    /// By the hash of a [`Subject`], so that a look-up copies no key.
    refusals: Mutex<HashMap<u64, Refusal>>,
    /// It has a sweeper, which ends with its last refusal. Without one, calls skip the lock.
    in_use: AtomicBool,
}

static SHARDS: LazyLock<(RandomState, [Shard; 64])> =
    LazyLock::new(|| (RandomState::default(), std::array::from_fn(|_| Shard::default())));

/// A client, and its quota with a `cost` of 0.
type Subject<R> = (u64, R, Rate);

struct Refusal {
    subject: Subject<Resource>,
    /// It holds for calls of at least this cost.
    cost: u32,
    /// The lowest cost that has been refused lately. A cheaper call may well be admitted.
    lowest_cost: u32,
    lapses_at: Moment,
    /// The server worked out `retry_after` at some time between the request and the answer. Counted
    /// from the request, it is the earliest that there can be room, which ends the repeating...
    room_from: Due,
    /// ...and counted from the answer it is the latest, which is what callers are told.
    retry_at: Moment,
    /// A call is asking again until this channel closes, and is waited for until this moment.
    asking: Option<(watch::Receiver<()>, Moment)>,
}

enum Recalled {
    Nothing,
    Refused {
        retry_after: Duration,
    },
    /// This call asks again, and drops the sender once it has noted the answer.
    Ask(watch::Sender<()>),
    Wait(watch::Receiver<()>, Moment),
}

/// The place in memory for the refusals of one call's quota.
pub(super) struct Refusals<'a> {
    subject: Subject<&'a Resource>,
    cost: u32,
    hash: u64,
    shard: &'static Shard,
}

impl<'a> Refusals<'a> {
    pub fn of(client: u64, resource: &'a Resource, rate: Rate) -> Self {
        let (hasher, shards) = &*SHARDS;
        let subject = (client, resource, Rate { cost: 0, ..rate });
        let hash = hasher.hash_one(subject);
        Self { subject, cost: rate.cost, hash, shard: &shards[hash as usize % shards.len()] }
    }

    /// Repeats a refusal, or else awaits `spend` and remembers if that is one.
    pub async fn repeat_or<F: Future<Output = Result<Verdict, Fault>>>(
        &self,
        start: Moment,
        spend: impl FnOnce() -> F,
    ) -> Result<Verdict, Fault> {
        let mut now = start;
        let asking = loop {
            match self.recall(now) {
                Recalled::Refused { retry_after } => return Ok(Verdict::Refused { retry_after }),
                Recalled::Wait(mut answer, until) if now < start + ASK_WITHIN => {
                    // Boxed, so that admitted calls do not carry its state.
                    let until = until.min(start + ASK_WITHIN);
                    Box::pin(Clock::Real.until(until, answer.changed())).await;
                    now = Clock::Real.now();
                }
                Recalled::Ask(sender) => break Some(sender),
                Recalled::Nothing | Recalled::Wait(..) => break None,
            }
        };
        let seen = Refunds::of(self.subject.1).seen();
        let outcome = spend().await;
        match outcome {
            // The caller may have gone unpolled since, so the time counts from the request.
            Ok(Verdict::Refused { retry_after }) if Clock::Real.now() < now + REPEAT_FOR => {
                self.remember(now + REPEAT_FOR, seen.due(now + retry_after), retry_after);
            }
            // Those that wait must each ask for themselves.
            _ if asking.is_some() => self.forget(),
            _ => {}
        }
        outcome
    }

    fn is_about(&self, Refusal { subject: (client, resource, rate), .. }: &Refusal) -> bool {
        self.subject == (*client, resource, *rate)
    }

    fn recall(&self, now: Moment) -> Recalled {
        if !self.shard.in_use.load(Relaxed) {
            return Recalled::Nothing;
        }
        let mut shard = self.shard.refusals.lock();
        let Some(refusal) = shard.get_mut(&self.hash).filter(|it| self.is_about(it)) else {
            return Recalled::Nothing;
        };
        if now >= refusal.room_from.at() || self.cost < refusal.lowest_cost {
            return Recalled::Nothing;
        }
        if now < refusal.lapses_at && self.cost >= refusal.cost {
            return Recalled::Refused { retry_after: refusal.retry_at.since(now) };
        }
        match &refusal.asking {
            Some((answer, until)) if now < *until && answer.has_changed().is_ok() => {
                Recalled::Wait(answer.clone(), *until)
            }
            _ => {
                let (sender, answer) = watch::channel(());
                refusal.asking = Some((answer, now + ASK_WITHIN));
                Recalled::Ask(sender)
            }
        }
    }

    fn remember(&self, lapses_at: Moment, room_from: Due, retry_after: Duration) {
        let (now, (client, resource, rate)) = (Clock::Real.now(), self.subject);
        let mut refusal = Refusal {
            subject: (client, resource.clone(), rate),
            cost: self.cost,
            lowest_cost: self.cost,
            lapses_at,
            room_from,
            retry_at: now + retry_after,
            asking: None,
        };
        let mut shard = self.shard.refusals.lock();
        let needs_sweeper = !self.shard.in_use.swap(true, Relaxed);
        let has_room = shard.len() < SHARD_CAPACITY;
        match shard.entry(self.hash) {
            Entry::Occupied(mut entry) => {
                let known = entry.get();
                if self.is_about(known) && now < known.room_from.at() {
                    // The refusal of a cheaper call holds for more calls.
                    if now < known.lapses_at && known.cost < self.cost {
                        return;
                    }
                    refusal.lowest_cost = known.lowest_cost.min(self.cost);
                }
                entry.insert(refusal);
            }
            Entry::Vacant(entry) if has_room => _ = entry.insert(refusal),
            Entry::Vacant(_) => {}
        }
        drop(shard);
        if needs_sweeper {
            keeper().spawn(sweep(self.shard));
        }
    }

    fn forget(&self) {
        if let Some(refusal) = self.shard.refusals.lock().get_mut(&self.hash) {
            refusal.room_from = Refunds::of(self.subject.1).seen().due(Moment::LONG_AGO);
        }
    }
}

async fn sweep(shard: &Shard) {
    loop {
        Clock::Real.sleep(SWEEP_EVERY).await;
        let (now, mut refusals) = (Clock::Real.now(), shard.refusals.lock());
        refusals.retain(|_, refusal| now < refusal.lapses_at + SWEEP_EVERY);
        if refusals.is_empty() {
            shard.in_use.store(false, Relaxed);
            return refusals.shrink_to_fit();
        }
    }
}
