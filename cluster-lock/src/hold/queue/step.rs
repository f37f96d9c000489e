//! What one change to an entry asks its slot to do, once the entry is unlocked.

use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;
use tokio::sync::oneshot;

use crate::backend::{Ask, Exit, Renewal, Ticket};
use crate::runtime::Moment;

pub(super) struct Step {
    pub now: Moment,
    /// In the order in which they are carried out.
    pub effects: SmallVec<[Effect; 2]>,
    /// Some of them are requests.
    pub sends: bool,
    /// The caller's runtime may never run again, so the keeper must send the requests.
    pub in_background: bool,
}

pub(super) enum Effect {
    Wake(Waker),
    Tell(oneshot::Sender<bool>, bool),
    Send(Origin, Request),
}

impl Step {
    pub fn new(now: Moment) -> Self {
        Self { now, effects: SmallVec::new(), sends: false, in_background: false }
    }

    pub fn wake(&mut self, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.effects.push(Effect::Wake(waker));
        }
    }

    /// Tells one who waits for a release whether the lease was intact to the end.
    pub fn tell(&mut self, watcher: oneshot::Sender<bool>, intact: bool) {
        self.effects.push(Effect::Tell(watcher, intact));
    }

    pub fn send(&mut self, index: usize, ticket: &Arc<Ticket>, request: Request) {
        self.sends = true;
        let origin = Origin { index, ticket: ticket.clone(), sent: self.now };
        self.effects.push(Effect::Send(origin, request));
    }
}

/// Comes back with the reply.
pub(super) struct Origin {
    /// Where the lease stood in its entry. It may be gone by the time of the reply.
    pub index: usize,
    pub ticket: Arc<Ticket>,
    /// No later than the request left. A lease is counted from here, never from the reply.
    pub sent: Moment,
}

pub(super) enum Request {
    Acquire(Ask),
    Renew(Renewal),
    /// `last` is false while an acquire that could undo this release is unanswered.
    Release {
        exit: Exit,
        last: bool,
    },
}
