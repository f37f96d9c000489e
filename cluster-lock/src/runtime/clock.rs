//! The clock that deadlines are judged on.

use std::ops::Add;
use std::sync::atomic::{AtomicU64, Ordering};

use std::time::{Duration, Instant};

use once_cell::sync::Lazy;
use tokio::runtime::Handle;
use tokio::time::Sleep;

use super::{is_blocked, keeper};

/// A reading of a [`Clock`], in nanoseconds. Arithmetic saturates, so no time can overflow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    /// Earlier than every reading.
    pub const LONG_AGO: Self = Self(0);
    /// Later than every reading.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time from `earlier` to `self`, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    fn of(instant: Instant) -> Self {
        static ORIGIN: Lazy<Instant> = Lazy::new(Instant::now);
        // A paused clock may stand before the origin, so the origin is not zero.
        let origin = Self(1 << 60);
        match instant.checked_duration_since(*ORIGIN) {
            Some(after) => origin + after,
            None => Self(origin.0 - (*ORIGIN - instant).as_nanos() as u64),
        }
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// A [`Moment`] that threads share. It begins as [`Moment::LONG_AGO`].
#[derive(Default)]
pub(crate) struct SharedMoment(AtomicU64);

impl SharedMoment {
    pub fn get(&self) -> Moment {
        Moment(self.0.load(Ordering::Acquire))
    }

    pub fn set(&self, moment: Moment) {
        self.0.store(moment.0, Ordering::Release);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clock {
    /// Runs on while the machine is suspended or tokio's clock is paused, as a server's
    /// clock does. Its timers live on the keeper.
    Real,
    /// The clock of the current runtime, which a test can pause and advance.
    Tokio,
}

impl Clock {
    pub fn now(self) -> Moment {
        #[cfg(test)]
        if let Some(now) = super::simulated::now() {
            return now;
        }
        match self {
            Self::Real => real_now(),
            Self::Tokio => Moment::of(tokio::time::Instant::now().into_std()),
        }
    }

    /// Where a task that waits on this clock runs.
    pub fn runtime(self) -> Handle {
        if self.is_on_keeper() { keeper().clone() } else { Handle::current() }
    }

    /// Starts the keeper if this clock's timers need it, or says why that failed. Each call does
    /// this before it sets a timer or sends a request.
    #[inline]
    pub fn start(self) -> Result<(), String> {
        if self.is_on_keeper() { super::keeper::try_keeper().map(drop) } else { Ok(()) }
    }

    #[inline]
    fn is_on_keeper(self) -> bool {
        self == Self::Real || is_blocked() || Handle::try_current().is_err()
    }

    pub fn sleep(self, span: Duration) -> Sleep {
        let _entered = self.is_on_keeper().then(|| keeper().enter());
        tokio::time::sleep(span)
    }

    pub fn sleep_until(self, moment: Moment) -> Sleep {
        self.sleep(moment.since(self.now()))
    }
}

#[cfg(unix)]
fn real_now() -> Moment {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = clock_gettime(ClockId::Monotonic);
    Moment(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

#[cfg(not(unix))]
fn real_now() -> Moment {
    Moment::of(Instant::now())
}
