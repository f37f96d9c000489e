//! The calls that wait for one key, first come first served.
//!
//! A future can stop being polled without being dropped. So those near the front are *probed* now
//! and then: they are woken, and have to answer by polling. If the first is slow to, everyone is
//! woken at once, so that any number of parked calls is found in the time of one. Those that stay
//! silent are passed over, and join the queue anew if they are ever polled again.

use std::task::Waker;
use std::time::Duration;

use super::id_queue::{CallId, IdQueue};
use super::step::Step;
use crate::backend::{Name, Terms};
use crate::runtime::Moment;

pub(in crate::hold) const PROBE_EVERY: Duration = Duration::from_millis(500);
/// How long a waiter has to answer, unless it has been slower before.
pub(in crate::hold) const POLL_WITHIN: Duration = Duration::from_millis(750);
const WAKE_ALL_AFTER: Duration = Duration::from_millis(250);
/// About as many as one turn can serve. A parked call that was first noticed when the lease was
/// passed to it would keep the key from other processes, and so would one in each of those.
const FRONT: usize = 1024;

/// What a call waits for.
#[derive(Clone)]
pub(in crate::hold) struct WaitRequest {
    pub terms: Terms,
    pub name: Name,
    /// From here on it takes a refusal for an answer.
    pub timeout_at: Moment,
    /// It is passed over if it is not polled this soon after it was woken.
    pub poll_within: Duration,
}

pub(super) struct Waiter {
    pub request: WaitRequest,
    /// The lease that is kept for it until it is polled.
    pub offer: Option<usize>,
    waker: Option<Waker>,
    /// When it was woken, if it has not been polled since.
    woken_at: Moment,
}

impl Waiter {
    fn wake(&mut self, step: &mut Step) {
        self.woken_at = self.woken_at.min(step.now);
        step.wake(self.waker.take());
    }
}

pub(super) struct WaitQueue {
    waiters: IdQueue<Waiter>,
    /// The waiters before this one have offers, and no others.
    unserved: CallId,
    /// Those that only wait for the backend to say yes or no: most are past their timeout.
    overdue: Vec<CallId>,
    next_probe: Moment,
    /// From this one on they have joined since the last probe. The next wakes them with the front,
    /// so they need no timer of their own yet.
    newcomers: CallId,
    /// One of them has been told so.
    probe_is_promised: bool,
    last: CallId,
    all_woken_at: Moment,
}

impl WaitQueue {
    pub fn new(now: Moment) -> Self {
        Self {
            waiters: IdQueue::new(),
            unserved: CallId::default(),
            overdue: Vec::new(),
            next_probe: now + PROBE_EVERY,
            newcomers: CallId::default(),
            probe_is_promised: false,
            last: CallId::default(),
            all_woken_at: Moment::LONG_AGO,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.first().is_none()
    }

    pub fn join(&mut self, id: CallId, request: WaitRequest) {
        self.last = id;
        self.waiters
            .push(id, Waiter { request, offer: None, waker: None, woken_at: Moment::NEVER });
    }

    pub fn remove(&mut self, id: CallId) -> Option<Waiter> {
        self.waiters.remove(id)
    }

    /// Promises a newcomer a wake-up within [`PROBE_EVERY`], and tells whether it is one.
    pub fn promise_probe(&mut self, id: CallId) -> bool {
        self.probe_is_promised |= id >= self.newcomers;
        id >= self.newcomers
    }

    /// Whether probes must go on though no request is under way: a lease is kept for a waiter, or
    /// one counts on being woken.
    pub fn needs_probes(&self) -> bool {
        self.probe_is_promised || self.waiters.first().is_some_and(|(_, it)| it.offer.is_some())
    }

    /// Notes that a waiter is being polled.
    pub fn mark_polled(&mut self, id: CallId) -> Option<&Waiter> {
        let waiter = self.waiters.get_mut(id)?;
        waiter.woken_at = Moment::NEVER;
        Some(waiter)
    }

    pub fn keep_waiting(&mut self, id: CallId, waker: &Waker, needs_answer: bool) {
        if let Some(waiter) = self.waiters.get_mut(id) {
            waiter.waker = Some(waker.clone());
            if needs_answer {
                self.overdue.push(id);
            }
        }
    }

    /// The first waiter that has no offer yet.
    pub fn next_unserved(&self) -> Option<(CallId, &WaitRequest)> {
        let (id, waiter) = self.waiters.first_from(self.unserved)?;
        Some((id, &waiter.request))
    }

    /// All that have none, in order.
    pub fn unserved(&self) -> impl Iterator<Item = (CallId, &WaitRequest)> {
        self.waiters.iter_from(self.unserved).map(|(id, waiter)| (id, &waiter.request))
    }

    /// Offers a lease to a waiter: the first that has none.
    pub fn offer(&mut self, id: CallId, lease: usize, step: &mut Step) {
        if let Some(waiter) = self.waiters.get_mut(id) {
            self.unserved = id.next();
            waiter.offer = Some(lease);
            waiter.wake(step);
        }
    }

    /// Takes out and wakes the waiters up to `through` that have no offer.
    pub fn dismiss(&mut self, through: CallId, step: &mut Step) {
        while let Some((id, _)) = self.next_unserved().filter(|(id, _)| *id <= through) {
            step.wake(self.remove(id).and_then(|waiter| waiter.waker));
        }
    }

    pub fn wake_overdue(&mut self, step: &mut Step) {
        while let Some(id) = self.overdue.pop() {
            if let Some(waiter) = self.waiters.get_mut(id) {
                waiter.wake(step);
            }
        }
    }

    pub fn wake_all(&mut self, step: &mut Step) {
        self.waiters.values_mut_from(CallId::default()).for_each(|waiter| waiter.wake(step));
    }

    /// Probes if it is time, and takes out the first waiter if it has been silent for too long.
    pub fn pop_silent(&mut self, step: &mut Step) -> Option<(CallId, Waiter)> {
        let (id, _) = self.waiters.first()?;
        if step.now >= self.next_probe {
            self.next_probe = step.now + PROBE_EVERY;
            self.waiters.values_mut_from(id).take(FRONT).for_each(|waiter| waiter.wake(step));
            self.waiters.values_mut_from(self.newcomers).for_each(|newcomer| newcomer.wake(step));
            (self.newcomers, self.probe_is_promised) = (self.last.next(), false);
        }
        let (_, first) = self.waiters.first()?;
        let (woken_at, poll_within) = (first.woken_at, first.request.poll_within);
        if step.now >= woken_at + WAKE_ALL_AFTER && self.all_woken_at < woken_at {
            self.all_woken_at = step.now;
            self.wake_all(step);
        }
        if step.now < woken_at + poll_within {
            return None;
        }
        Some((id, self.waiters.remove(id)?))
    }

    /// When [`Self::pop_silent`] next has something to do.
    pub fn due(&self) -> Moment {
        let Some((_, first)) = self.waiters.first() else {
            return Moment::NEVER;
        };
        let all_are_woken = self.all_woken_at >= first.woken_at;
        let silence = if all_are_woken { first.request.poll_within } else { WAKE_ALL_AFTER };
        self.next_probe.min(first.woken_at + silence)
    }

    /// Each waiter, with the lease that it is offered and whether it counts as served.
    #[cfg(test)]
    pub fn offers(&self) -> impl Iterator<Item = (CallId, Option<usize>, bool)> {
        let waiters = self.waiters.iter_from(CallId::default());
        waiters.map(|(id, waiter)| (id, waiter.offer, id < self.unserved))
    }
}
