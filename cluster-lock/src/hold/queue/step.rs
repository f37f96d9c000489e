//! What one change to an entry asks its slot to do, once the entry is unlocked.

use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;
use tokio::sync::oneshot;

use crate::backend::{Ask, Exit, Name, Ticket};
use crate::runtime::Moment;

pub(super) struct Step {
    pub now: Moment,
    pub wakers: SmallVec<[Waker; 2]>,
    /// For those who wait for a release: whether the lease was intact to the end.
    pub outcomes: SmallVec<[(oneshot::Sender<bool>, bool); 1]>,
    pub requests: SmallVec<[Request; 2]>,
    /// The caller's runtime may never run again, so the keeper must send the requests.
    pub in_background: bool,
}

impl Step {
    pub fn new(now: Moment) -> Self {
        Self {
            now,
            wakers: SmallVec::new(),
            outcomes: SmallVec::new(),
            requests: SmallVec::new(),
            in_background: false,
        }
    }

    pub fn wake(&mut self) {
        while let Some((watcher, intact)) = self.outcomes.pop() {
            let _ = watcher.send(intact);
        }
        if !self.wakers.is_empty() {
            self.wakers.drain(..).for_each(Waker::wake);
        }
    }
}

pub(super) struct Request {
    pub origin: Origin,
    pub action: Action,
}

/// Comes back with the reply.
pub(super) struct Origin {
    /// Where the lease stood in its entry. It may be gone by the time of the reply.
    pub index: usize,
    pub ticket: Arc<Ticket>,
    /// No later than the request left. A lease is counted from here, never from the reply.
    pub sent: Moment,
}

pub(super) enum Action {
    Acquire(Ask),
    Renew {
        successor: Option<Name>,
    },
    /// `last` is false while an acquire that could undo this release is unanswered.
    Release {
        exit: Exit,
        last: bool,
    },
}
