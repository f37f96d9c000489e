//! Wakes an entry when it has something due, whether or not any call is polled.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use tokio::runtime::Handle;
use tokio::task::{JoinSet, coop};
use tokio::time::Sleep;

use crate::runtime::{Clock, Moment, Nudge};

pub(super) struct Alarm {
    set_for: Moment,
    bell: Bell,
}

enum Bell {
    Silent,
    /// On the real clock, at first. Most entries are gone before it comes.
    Nudge(#[expect(dead_code, reason = "dropping it calls it off")] Nudge),
    /// On the real clock: a timer of the keeper's, with no task behind it.
    Keeper(#[expect(dead_code, reason = "dropping it cancels the timer")] Pin<Box<Sleep>>),
    /// On tokio's clock: a task on the runtime of every waiter. A paused clock advances only to
    /// its own timers, and any one of the runtimes may stop. Without waiters nothing is urgent,
    /// because the next call to arrive catches up first.
    Waiters(Box<(Vec<Handle>, JoinSet<()>)>),
}

impl Default for Alarm {
    fn default() -> Self {
        Self { set_for: Moment::NEVER, bell: Bell::Silent }
    }
}

impl Alarm {
    /// Notes that a call waits on the current runtime.
    pub fn attend(&mut self, clock: Clock) {
        if clock == Clock::Real {
            return;
        }
        if let Bell::Silent = self.bell {
            self.bell = Bell::Waiters(Box::default());
        }
        let runtime = clock.runtime();
        if let Bell::Waiters(waiters) = &mut self.bell
            && waiters.0.iter().all(|known| known.id() != runtime.id())
        {
            waiters.0.push(runtime);
            self.set_for = Moment::NEVER;
        }
    }

    /// Has `waker` woken no later than `due`, which is sooner than before. It must not take the entry's lock.
    pub fn set(&mut self, clock: Clock, due: Moment, now: Moment, waker: impl FnOnce() -> Waker) {
        match (clock, &mut self.bell) {
            (Clock::Real, Bell::Silent) if now + Nudge::WITHIN <= due => {
                self.bell = Bell::Nudge(Nudge::new(waker()));
                return self.set_for = now + Nudge::WITHIN;
            }
            (Clock::Real, bell) => {
                let waker = waker();
                let mut sleep = Box::pin(clock.sleep_until(due));
                // Outside the caller's budget: the timer must be registered by this one poll.
                if pin!(coop::unconstrained(sleep.as_mut()))
                    .poll(&mut Context::from_waker(&waker))
                    .is_ready()
                {
                    waker.wake();
                }
                *bell = Bell::Keeper(sleep);
            }
            (Clock::Tokio, Bell::Waiters(waiters)) => {
                let (runtimes, tasks) = &mut **waiters;
                let waker = waker();
                *tasks = JoinSet::new();
                for runtime in runtimes {
                    let waker = waker.clone();
                    let ring = async move {
                        clock.sleep_until(due).await;
                        waker.wake();
                    };
                    tasks.spawn_on(ring, runtime);
                }
            }
            (Clock::Tokio, _) => return,
        }
        self.set_for = due;
    }

    pub fn is_later_than(&self, due: Moment) -> bool {
        self.set_for > due
    }

    pub fn rang(&mut self) {
        self.set_for = Moment::NEVER;
    }
}
