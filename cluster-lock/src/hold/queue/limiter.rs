//! Bounds the requests that the leases of one engine have in flight.
//!
//! A lease needs a *credit* to send. It keeps the credit until the request is answered, or else
//! until the next one is due: after the pause that follows a failure, or after a second of silence.
//! So a healthy backend is used as fast as it answers, and one that fails or hangs gets a bounded
//! number of requests a second, however many leases there are.
//!
//! A lease that finds no credit is *dormant*. It stands once in a queue, first come first served,
//! and has no timer for its request. Whoever returns a credit sends for the next in that queue.
//!
//! Each [`Class`] has its own credits and queue. So holders never wait behind new calls, and the
//! retries for a dead shard do not hold up first attempts on the others.
//!
//! A long outage would still fill the memory with calls that wait to retry. So that queue has a
//! limit, past which a call is refused at its first failure.

use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::{Mutex, MutexGuard};

use super::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::hold) enum Class {
    /// A renewal, or the release of a lease that was held.
    Holder,
    /// The same, after a failure or silence.
    HolderRetry,
    /// An acquire, or the release of a ticket that was never held.
    Waiter,
    /// The same, after a failure or silence.
    WaiterRetry,
}

impl Class {
    pub(super) fn is_retry(self) -> bool {
        matches!(self, Self::HolderRetry | Self::WaiterRetry)
    }
}

/// How many waiters may queue to retry, for each credit. With [`Limiter::REMOTE`] that is about
/// 200,000 keys, whose calls take 400 MB.
const BACKLOG_PER_CREDIT: usize = 200;

pub(in crate::hold) struct Limiter([Pool; 4]);

/// Taking or returning a credit takes no lock while nothing is dormant.
#[repr(align(128))]
struct Pool {
    credits: usize,
    taken: AtomicUsize,
    /// The length of the queue. A lease raises this and then looks for a credit, and whoever
    /// returns one looks at this afterwards. So at least one of the two sees the other.
    dormant: AtomicUsize,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// A slot, and the index of a lease in it. One that no longer needs a credit is skipped.
    leases: VecDeque<(Weak<Slot>, usize)>,
    /// A thread is handing out credits. Others leave that to it, so that it does not recurse.
    dispatching: bool,
}

impl Limiter {
    /// The credits of each class. A first attempt should seldom wait, even over a long link. The
    /// retries of an outage come to four times their credits a second.
    pub const REMOTE: [usize; 4] = [8192, 4096, 4096, 1024];
    pub const UNLIMITED: [usize; 4] = [usize::MAX; 4];

    pub fn new(credits: [usize; 4]) -> Self {
        Self(credits.map(|credits| Pool {
            credits,
            taken: AtomicUsize::new(0),
            dormant: AtomicUsize::new(0),
            queue: Mutex::default(),
        }))
    }

    /// Takes a credit, unless there is none or a dormant lease is waiting for it.
    #[inline]
    pub(super) fn take(&self, class: Class) -> bool {
        let pool = &self.0[class as usize];
        pool.credits == usize::MAX || pool.dormant.load(SeqCst) == 0 && pool.take()
    }

    /// Returns a credit, and tells whether [`Self::dispatch`] must follow.
    #[inline]
    pub(super) fn give_back(&self, class: Class) -> bool {
        let pool = &self.0[class as usize];
        if pool.credits == usize::MAX {
            return false;
        }
        pool.taken.fetch_sub(1, SeqCst);
        pool.dormant.load(SeqCst) > 0
    }

    /// Whether so many waiters are queued to retry that no more may join them.
    pub(super) fn is_overloaded(&self) -> bool {
        let pool = &self.0[Class::WaiterRetry as usize];
        pool.dormant.load(SeqCst) / BACKLOG_PER_CREDIT >= pool.credits
    }

    /// Queues a dormant lease. No slot may be locked.
    pub(super) fn enqueue(&self, class: Class, slot: Weak<Slot>, index: usize) {
        let pool = &self.0[class as usize];
        let mut queue = pool.queue.lock();
        queue.leases.push_back((slot, index));
        pool.dormant.fetch_add(1, SeqCst);
        pool.dispatch(class, queue);
    }

    /// Hands the free credits to dormant leases. No slot may be locked.
    pub(super) fn dispatch(&self, class: Class) {
        let pool = &self.0[class as usize];
        pool.dispatch(class, pool.queue.lock());
    }

    /// For each class: its credits, how many are taken, and the length of its queue.
    #[cfg(test)]
    pub fn usage(&self) -> [(usize, usize, usize); 4] {
        self.0.each_ref().map(|it| (it.credits, it.taken.load(SeqCst), it.dormant.load(SeqCst)))
    }
}

impl Pool {
    fn take(&self) -> bool {
        let one_more = |taken| (taken < self.credits).then_some(taken + 1);
        self.taken.fetch_update(SeqCst, SeqCst, one_more).is_ok()
    }

    fn dispatch(&self, class: Class, mut queue: MutexGuard<'_, Queue>) {
        if std::mem::replace(&mut queue.dispatching, true) {
            return;
        }
        while !queue.leases.is_empty()
            && self.take()
            && let Some((slot, index)) = queue.leases.pop_front()
        {
            self.dormant.fetch_sub(1, SeqCst);
            MutexGuard::unlocked(&mut queue, || match slot.upgrade() {
                Some(slot) => slot.resume(index, class),
                None => _ = self.taken.fetch_sub(1, SeqCst),
            });
        }
        queue.dispatching = false;
        if queue.leases.is_empty() {
            queue.leases.shrink_to(self.credits);
        }
    }
}
