//! The timers of one lease.

use crate::runtime::Moment;

#[derive(Clone, Copy)]
pub(in crate::hold::queue) enum Timer {
    /// The next request is due in the normal course: an acquire, a renewal or a release.
    Send,
    /// The last request has had no answer, and is sent again without waiting for one.
    Resend,
    /// The pause after a failed request is over.
    Retry,
    /// The caller stops waiting for its release, which goes on in the background.
    CallerWait,
    /// The cooldown is over. Up to here a released lease counts as held, unless the backend has
    /// answered, and so keeps the key taken by itself.
    Cooldown,
    /// The backend has forgotten the ticket by itself, so its release is given up.
    GiveUp,
}

impl Timer {
    /// Each of these sends a request when it expires.
    pub const REQUESTS: [Self; 3] = [Self::Send, Self::Resend, Self::Retry];
}

/// A timer that is not set stands at [`Moment::NEVER`].
pub(in crate::hold::queue) struct Timers([Moment; 6]);

impl Timers {
    pub fn new() -> Self {
        Self([Moment::NEVER; 6])
    }

    pub fn get(&self, timer: Timer) -> Moment {
        self.0[timer as usize]
    }

    pub fn set(&mut self, timer: Timer, moment: Moment) {
        self.0[timer as usize] = moment;
    }

    pub fn stop(&mut self, timer: Timer) {
        self.set(timer, Moment::NEVER);
    }

    pub fn has_expired(&self, timer: Timer, now: Moment) -> bool {
        self.get(timer) <= now
    }

    /// Stops the timer if it has expired, and tells whether it had.
    pub fn take_expired(&mut self, timer: Timer, now: Moment) -> bool {
        let expired = self.has_expired(timer, now);
        if expired {
            self.stop(timer);
        }
        expired
    }

    pub fn next(&self) -> Moment {
        self.0.into_iter().fold(Moment::NEVER, Moment::min)
    }
}
