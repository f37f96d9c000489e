//! The refunds and resets that this process has made, which void the refusals that it remembers.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use foldhash::fast::FixedState;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::backend::Resource;
use crate::runtime::Moment;

/// By a hash of the name and the key, whatever the client. A collision only makes a waiter ask early.
static REFUNDS: [Refunds; 1024] =
    [const { Refunds { count: AtomicU64::new(0), made: Notify::const_new() } }; 1024];

pub(super) struct Refunds {
    count: AtomicU64,
    made: Notify,
}

/// The refunds that were known before a check was sent. Its answer may not show any later one.
#[derive(Clone, Copy)]
pub(super) struct Seen(&'static Refunds, u64);

/// When a refused call may find room.
#[derive(Clone, Copy)]
pub(super) struct Due(Seen, Moment);

impl Refunds {
    pub fn of(resource: &Resource) -> &'static Self {
        &REFUNDS[FixedState::default().hash_one(resource) as usize % REFUNDS.len()]
    }

    pub fn note(&self) {
        self.count.fetch_add(1, SeqCst);
        self.made.notify_waiters();
    }

    /// Completes at the first refund after this call.
    pub fn next(&self) -> Notified<'_> {
        self.made.notified()
    }

    pub fn seen(&'static self) -> Seen {
        Seen(self, self.count.load(SeqCst))
    }
}

impl Seen {
    pub fn due(self, at: Moment) -> Due {
        Due(self, at)
    }
}

impl Due {
    /// The time that the backend gave, or one in the past if there has been a refund since.
    pub fn at(self) -> Moment {
        let Self(Seen(refunds, seen), at) = self;
        if refunds.count.load(SeqCst) == seen { at } else { Moment::LONG_AGO }
    }
}
