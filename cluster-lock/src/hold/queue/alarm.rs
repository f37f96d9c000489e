//! Wakes an entry when it has something due, whether or not any call is polled.

use std::task::Waker;

use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::runtime::{Clock, Moment, Wakeup};

pub(super) struct Alarm {
    set_for: Moment,
    source: Source,
}

enum Source {
    None,
    /// On the real clock.
    Keeper(#[expect(dead_code, reason = "dropping it calls it off")] Wakeup),
    /// On tokio's clock: a task on the runtime of every waiter. A paused clock advances only to
    /// its own timers, and any one of the runtimes may stop. Without waiters nothing is urgent,
    /// because the next call to arrive catches up first.
    Waiters(Box<(Vec<Handle>, JoinSet<()>)>),
}

impl Default for Alarm {
    fn default() -> Self {
        Self { set_for: Moment::NEVER, source: Source::None }
    }
}

impl Alarm {
    /// Notes that a call waits on the current runtime.
    pub fn attend(&mut self, clock: Clock) {
        if clock == Clock::Real {
            return;
        }
        if let Source::None = self.source {
            self.source = Source::Waiters(Box::default());
        }
        let runtime = clock.runtime();
        if let Source::Waiters(waiters) = &mut self.source
            && waiters.0.iter().all(|known| known.id() != runtime.id())
        {
            waiters.0.push(runtime);
            self.set_for = Moment::NEVER;
        }
    }

    /// Has `waker` woken at `due`, which is sooner than before, and never inside this call.
    pub fn set(&mut self, clock: Clock, due: Moment, waker: impl FnOnce() -> Waker) {
        match (clock, &mut self.source) {
            (Clock::Real, source) => *source = Source::Keeper(Wakeup::new(due, waker())),
            (Clock::Tokio, Source::Waiters(waiters)) => {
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
