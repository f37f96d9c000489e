//! When the command must be stopped or ended, on a clock that `run` and the supervisor share.

use std::time::Duration;

use cluster_lock::{Guard, OnUnconfirmed};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The longest time for which either process sleeps.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// SIGSTOP is due this long before a confirmation runs out. That leaves one poll interval for the
/// supervisor to send it, and one for `run` if the supervisor has not.
const STOP_MARGIN: Duration = POLL_INTERVAL.saturating_mul(2);
/// The longest time between SIGTERM and SIGKILL once the lock is gone. It is short because a
/// command that is never stopped, as on ZooKeeper, may have a successor half a second later.
const GRACE_AFTER_LOSS: Duration = Duration::from_millis(300);

/// Readings of [`now`], so that a late message cannot put them off. The default is long past.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Deadline {
    /// From then on the command is kept stopped, until a later deadline replaces this one.
    pub stop_at: Duration,
    pub term_at: Duration,
    pub kill_at: Duration,
}

impl Deadline {
    /// SIGTERM comes `grace` before the hold ends, and SIGKILL in time for it to take effect.
    /// `None` if the hold has ended.
    pub fn of(guard: &Guard, grace: Duration, policy: OnUnconfirmed) -> Option<Self> {
        // In this order, a stall makes the deadline early, and a confirmation that lasts as long
        // as the hold, as on a backend that cannot forget, does not seem shorter than the hold.
        let (now, confirmed, left) = (now(), guard.confirmed_for(), guard.expires_in());
        let before = |end, margin| now.saturating_add(end).saturating_sub(margin);
        let stops = policy == OnUnconfirmed::Pause && confirmed < left;
        (!left.is_zero()).then_some(Self {
            stop_at: if stops { before(confirmed, STOP_MARGIN) } else { Duration::MAX },
            term_at: before(left, grace),
            kill_at: before(left, grace / 4),
        })
    }

    /// The deadline once the lock is gone: SIGTERM at once, and SIGKILL soon.
    ///
    /// No confirmation can come any more, so a command that would be stopped is killed instead.
    pub fn after_loss(self) -> Self {
        let kill_at = self.kill_at.min(self.stop_at).min(now() + GRACE_AFTER_LOSS);
        Self { term_at: Duration::ZERO, kill_at, ..self }
    }

    /// Whether the command may run at this moment.
    pub fn is_confirmed(&self) -> bool {
        now() < self.stop_at
    }

    /// How long to sleep on the way to `time`, so as not to miss `stop_at`.
    ///
    /// Timers stop while the machine is suspended, so it is never long.
    pub fn sleep_toward(&self, time: Duration) -> Duration {
        let now = now();
        let next = if now < self.stop_at { time.min(self.stop_at) } else { time };
        next.saturating_sub(now).min(POLL_INTERVAL)
    }
}

/// A clock that all processes share. Like the library's, it counts a suspend where it can.
pub fn now() -> Duration {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = clock_gettime(ClockId::Monotonic);
    time.try_into().unwrap_or_default()
}
