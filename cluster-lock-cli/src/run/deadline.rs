//! When the command must end, on a clock that `run` and the supervisor share.

use std::time::Duration;

use cluster_lock::Guard;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Readings of [`now`], so that a late message cannot put them off. The default is long past.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Deadline {
    pub term_at: Duration,
    pub kill_at: Duration,
}

/// A clock that all processes share. Like the library's, it counts a suspend where it can.
pub fn now() -> Duration {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = clock_gettime(ClockId::Monotonic);
    time.try_into().unwrap_or_default()
}

/// How long to sleep on the way to `time`. Timers stop during a suspend, so it is never long.
pub fn sleep_toward(time: Duration) -> Duration {
    time.saturating_sub(now()).min(Duration::from_millis(100))
}

impl Deadline {
    /// SIGTERM comes `grace` before the hold ends, and SIGKILL in time for it to take effect.
    /// `None` if it has ended.
    pub fn of(guard: &Guard, grace: Duration) -> Option<Self> {
        // In this order, a stall between the two makes the deadline early.
        let (now, left) = (now(), guard.expires_in());
        let end = now.saturating_add(left);
        let (term_at, kill_at) = (end.saturating_sub(grace), end.saturating_sub(grace / 4));
        (!left.is_zero()).then_some(Self { term_at, kill_at })
    }

    /// SIGTERM comes at once, and SIGKILL after `grace` unless it was due sooner.
    pub fn brought_forward(self, grace: Duration) -> Self {
        Self { term_at: Duration::ZERO, kill_at: self.kill_at.min(now() + grace) }
    }
}
