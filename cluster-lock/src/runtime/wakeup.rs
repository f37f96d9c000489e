//! Timers on the real clock, which the keeper rings.
//!
//! Most deadlines are dropped within a millisecond, and every held lock sets a new one each second.
//! A tokio timer would cost each of them an allocation, and cannot be set from every destructor.
//! So deadlines wait in ordered maps, and the keeper has one tokio timer for each map.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::Waker;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Clock, Moment, is_forked, keeper};

/// The keeper looks at its other work after this many wake-ups.
const AT_A_TIME: usize = 256;

/// Threads seldom share a shard, and shards share no cache line.
static SHARDS: [Shard; 32] = [const { Shard::new() }; 32];

/// One wake-up, which is called off when this is dropped.
pub(crate) struct Wakeup {
    shard: u8,
    key: (Moment, u32),
}

impl Wakeup {
    /// Has the keeper wake `waker` at `moment`. That never happens inside this call, so the caller
    /// may hold a lock that the waker takes.
    pub fn new(moment: Moment, waker: Waker) -> Self {
        static THREADS: AtomicU8 = AtomicU8::new(0);
        thread_local! {
            static SHARD: u8 = THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS.len() as u8;
        }
        #[cfg(test)]
        if let Some(shard) = super::simulated::process() {
            let key = super::simulated::timers(shard, |timers| timers.insert(moment, waker));
            return Self { shard, key };
        }
        let shard = SHARD.with(|shard| *shard);
        Self { shard, key: SHARDS[usize::from(shard)].insert(moment, waker) }
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        #[cfg(test)]
        if super::simulated::process().is_some() {
            return drop(super::simulated::timers(self.shard, |it| it.wakers.remove(&self.key)));
        }
        // The keeper may have held the lock when the process was forked.
        if !is_forked() {
            let shard = &SHARDS[usize::from(self.shard)];
            let _dropped_after_the_lock = shard.state.lock().timers.wakers.remove(&self.key);
        }
    }
}

pub(super) struct Timers {
    /// The number tells apart those that are set for the same moment.
    wakers: BTreeMap<(Moment, u32), Waker>,
    last_number: u32,
}

impl Timers {
    pub const fn new() -> Self {
        Self { wakers: BTreeMap::new(), last_number: 0 }
    }

    fn insert(&mut self, moment: Moment, waker: Waker) -> (Moment, u32) {
        self.last_number = self.last_number.wrapping_add(1);
        self.wakers.insert((moment, self.last_number), waker);
        (moment, self.last_number)
    }

    pub fn next(&self) -> Moment {
        self.wakers.first_key_value().map_or(Moment::NEVER, |(key, _)| key.0)
    }

    pub fn pop_due(&mut self, now: Moment) -> Option<Waker> {
        self.wakers.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}

#[repr(align(128))]
struct Shard {
    state: Mutex<State>,
    rings_sooner: Notify,
}

struct State {
    timers: Timers,
    /// When the keeper next looks. Calling a wake-up off leaves this as it is, so that a stream of
    /// short calls does not rouse the keeper for each.
    rings_at: Moment,
    has_task: bool,
}

impl Shard {
    const fn new() -> Self {
        let state = State { timers: Timers::new(), rings_at: Moment::NEVER, has_task: false };
        Self { state: Mutex::new(state), rings_sooner: Notify::const_new() }
    }

    fn insert(&'static self, moment: Moment, waker: Waker) -> (Moment, u32) {
        let mut state = self.state.lock();
        let key = state.timers.insert(moment, waker);
        if moment < state.rings_at {
            state.rings_at = moment;
            let has_task = std::mem::replace(&mut state.has_task, true);
            drop(state);
            if has_task {
                self.rings_sooner.notify_one();
            } else {
                keeper().spawn(self.ring());
            }
        }
        key
    }

    async fn ring(&self) {
        let mut due = Vec::new();
        loop {
            let now = Clock::Real.now();
            let rings_at = {
                let mut state = self.state.lock();
                if now >= state.rings_at {
                    due.extend(std::iter::from_fn(|| state.timers.pop_due(now)).take(AT_A_TIME));
                    state.rings_at = state.timers.next();
                }
                state.rings_at
            };
            due.drain(..).for_each(Waker::wake);
            if rings_at <= now {
                tokio::task::yield_now().await;
            } else if rings_at == Moment::NEVER {
                self.rings_sooner.notified().await;
            } else {
                let wait = rings_at.since(Clock::Real.now());
                _ = tokio::time::timeout(wait, self.rings_sooner.notified()).await;
            }
        }
    }
}
