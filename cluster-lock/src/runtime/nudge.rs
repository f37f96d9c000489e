//! A cheap stand-in for a timer that is unlikely to ring.
//!
//! Nearly every deadline is dropped within a millisecond, and a real timer for each would cost as
//! much as the rest of a call. So a waker is first left in a tray that the keeper empties ten
//! times a second. Only what is still waiting then sets a timer.

use std::sync::atomic::{AtomicU8, Ordering};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;

use super::{Clock, Moment, keeper};

const EMPTY_EVERY: Duration = Duration::from_millis(100);
/// The keeper looks at its other work after this many wake-ups.
const AT_A_TIME: usize = 64;

/// Threads seldom share a tray, and trays share no cache line.
static TRAYS: [Tray; 32] = [const { Tray(Mutex::new(Contents::EMPTY)) }; 32];

#[repr(align(128))]
struct Tray(Mutex<Contents>);

struct Contents {
    wakers: Slab<Waker>,
    /// Counts the times that it was emptied.
    round: u32,
    /// A task of the keeper's will empty it.
    tended: bool,
    used_this_round: bool,
}

impl Contents {
    const EMPTY: Self =
        Self { wakers: Slab::new(), round: 0, tended: false, used_this_round: false };
}

/// One wake-up, which is called off when this is dropped. It may be made in any destructor.
pub(crate) struct Nudge {
    tray: u8,
    round: u32,
    index: u32,
}

impl Nudge {
    /// It comes within this time, which allows as much again for a full tray as for the wait.
    pub const WITHIN: Duration = EMPTY_EVERY.saturating_mul(2);

    pub fn new(waker: Waker) -> Self {
        static THREADS: AtomicU8 = AtomicU8::new(0);
        thread_local!(static TRAY: u8 = THREADS.fetch_add(1, Ordering::Relaxed) % TRAYS.len() as u8);

        let number = TRAY.with(|number| *number);
        let tray = &TRAYS[usize::from(number)];
        let mut contents = tray.0.lock();
        let index = contents.wakers.insert(waker) as u32;
        let nudge = Self { tray: number, round: contents.round, index };
        contents.used_this_round = true;
        if !std::mem::replace(&mut contents.tended, true) {
            drop(contents);
            keeper().spawn(tray.tend());
        }
        nudge
    }
}

impl Drop for Nudge {
    fn drop(&mut self) {
        let mut contents = TRAYS[usize::from(self.tray)].0.lock();
        if contents.round == self.round {
            let _dropped_after_the_lock = contents.wakers.remove(self.index as usize);
            drop(contents);
        }
    }
}

impl Tray {
    /// Ends after a round in which nothing was left here, so an idle process has no timer.
    async fn tend(&self) {
        loop {
            // All trays keep one beat, so that they share a wake-up of the keeper.
            let beat =
                Clock::Real.now().since(Moment::LONG_AGO).as_nanos() % EMPTY_EVERY.as_nanos();
            tokio::time::sleep(EMPTY_EVERY - Duration::from_nanos(beat as u64)).await;
            let Some(wakers) = self.empty() else { return };
            keeper().spawn(async {
                for (count, (_, waker)) in (1..).zip(wakers) {
                    waker.wake();
                    if count % AT_A_TIME == 0 {
                        tokio::task::yield_now().await;
                    }
                }
            });
        }
    }

    fn empty(&self) -> Option<Slab<Waker>> {
        let mut contents = self.0.lock();
        contents.tended = std::mem::take(&mut contents.used_this_round);
        contents.round = contents.round.wrapping_add(1);
        contents.tended.then(|| std::mem::take(&mut contents.wakers))
    }
}
