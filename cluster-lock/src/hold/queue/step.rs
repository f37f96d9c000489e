//! What one change to an entry asks its slot to do, once the entry is unlocked.

use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::Occupant;
use super::limiter::{Class, Limiter};
use crate::backend::{Ask, Exit, Renewal, Ticket};
use crate::runtime::Moment;

pub(super) struct Step<'a> {
    pub now: Moment,
    limiter: &'a Limiter,
    /// In the order in which they are carried out.
    pub effects: SmallVec<[Effect; 2]>,
    /// Some of them lead to requests.
    pub sends: bool,
    /// The caller's runtime may never run again, so the keeper must send the requests.
    pub on_keeper: bool,
}

pub(super) enum Effect {
    Wake(Waker),
    /// A call need wait no longer for its release. It is told whether the lease was intact.
    Released(Arc<dyn Occupant>, bool),
    RenewalFailed(Arc<dyn Occupant>, Arc<str>),
    Send(Origin, Request),
    /// The lease at this index is dormant, and must be queued for a credit.
    Enqueue(Class, usize),
    /// A credit was returned that a dormant lease is waiting for.
    Dispatch(Class),
    /// A release that no caller will hear of has gone wrong, with this cause.
    Report(Setback, Arc<Ticket>, Arc<str>),
}

pub(super) enum Setback {
    Retrying,
    GaveUp,
    /// A background release has found that the lease was lost while its body ran.
    Lost,
}

impl<'a> Step<'a> {
    pub fn new(now: Moment, limiter: &'a Limiter) -> Self {
        Self { now, limiter, effects: SmallVec::new(), sends: false, on_keeper: false }
    }

    pub fn push(&mut self, effect: Effect) {
        self.sends |=
            matches!(effect, Effect::Send(..) | Effect::Enqueue(..) | Effect::Dispatch(_));
        self.effects.push(effect);
    }

    pub fn wake(&mut self, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.push(Effect::Wake(waker));
        }
    }

    pub fn is_overloaded(&self) -> bool {
        self.limiter.is_overloaded()
    }

    pub fn take_credit(&mut self, class: Class) -> bool {
        self.limiter.take(class)
    }

    pub fn return_credit(&mut self, class: Class) {
        if self.limiter.give_back(class) {
            self.push(Effect::Dispatch(class));
        }
    }
}

/// Goes with a request, and comes back with its reply.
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
