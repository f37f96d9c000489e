//! Where locks are kept: one trait, and a folder for each kind of store.
//!
//! A backend answers single requests about tickets. It knows nothing of bodies or call chains:
//! [`crate::hold`] owns every deadline and decides what to send again. Only ZooKeeper retries by
//! itself, to remove a node, which would otherwise last as long as its session.

mod admin;
mod batcher;
mod capabilities;
mod credentials;
#[cfg(any(feature = "sentinel", feature = "cluster", feature = "zookeeper", feature = "postgres"))]
mod hosts;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod rate;
mod redis;
mod reply;
mod target;
mod ticket;
pub(crate) mod tls;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) use admin::{Admin, Cursor, Outcome, Page, Pattern};
pub use admin::{Diagnosis, Holding, LockStatus, Mode, Problem};
pub(crate) use capabilities::{Capabilities, RENEW_EVERY};
pub(crate) use credentials::Provider;
#[cfg(feature = "postgres")]
pub use postgres::SCHEMA as POSTGRES_SCHEMA;
pub use rate::Algorithm;
pub(crate) use rate::{Rate, Spending, Usage, Verdict};
pub(crate) use reply::{Fault, FaultKind, Reply};
pub(crate) use target::Target;
pub(crate) use ticket::{Kind, Name, Resource, Rule, Terms, Ticket, Token, same_text};

use crate::Holder;
use crate::runtime::Moment;

/// A store of leases and quotas.
///
/// No method blocks. Each starts a request, and the backend completes the [`Reply`] when it can,
/// perhaps before the method returns. So a request goes on whether or not any future is polled.
/// Requests may be repeated and may overtake each other; those on tickets are idempotent by token.
pub(crate) trait Backend: Admin + Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Tries, joins the queue, checks in, or confirms a hand-over.
    fn acquire(&self, ticket: Arc<Ticket>, ask: Ask, reply: Reply<Answer>);

    /// Confirms a lease, and never creates one. Answers `None` if it is gone or revoked.
    fn renew(&self, ticket: Arc<Ticket>, renewal: Renewal, reply: Reply<Option<Confirmation>>);

    /// Gives up the lease or the place in the queue. Answers `false` only if it is sure that the
    /// ticket held nothing.
    fn release(&self, ticket: Arc<Ticket>, exit: Exit, reply: Reply<bool>);

    /// A number of at least `floor`, above all that were given for this resource before, or `None`
    /// if the ticket does not hold it.
    fn fence(&self, ticket: Arc<Ticket>, floor: u64, reply: Reply<Option<u64>>);

    /// Spends from a quota for as many of `calls` as it has room for.
    fn spend(&self, resource: &Resource, rate: &Rate, calls: u32, reply: Reply<Spending>);

    /// Like `spend` for one call, in a store that [`is_local`](Capabilities::is_local).
    fn spend_now(&self, _resource: &Resource, _rate: &Rate) -> Option<Verdict> {
        None
    }

    /// Gives back the last `units` that were spent of a quota, or all if those are fewer.
    /// With 0 it only reads.
    fn refund(&self, resource: &Resource, rate: &Rate, units: u32, reply: Reply<Usage>);
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask {
    /// Keep a place in the queue if refused, and tell the [`Listener`] when it is reached.
    pub queue: bool,
    /// This ticket has not asked before, so it has no place yet.
    pub first: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Renewal {
    /// The lease must be prolonged too. A backend for which that is free may always do it.
    pub prolong: bool,
    /// Names the call that inherited the lease.
    pub successor: Option<Name>,
}

/// Times count from when the request was sent.
#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Granted(Confirmation),
    Refused {
        ask_again: Duration,
        holder: Option<Box<Holder>>,
    },
    /// The key is marked done, so there is nothing to wait for.
    Done,
}

/// The store's word that a ticket holds its lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Confirmation {
    /// Counted from when the request was sent. It is zero if the lease was not prolonged.
    pub valid_for: Duration,
    /// The confirmation window counts from here, if that is earlier than the request. It is the
    /// last time at which the server that answered was known to be the primary.
    pub as_of: Moment,
}

impl Confirmation {
    /// From a store whose own word is enough.
    pub fn new(valid_for: Duration) -> Self {
        Self { valid_for, as_of: Moment::NEVER }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Exit {
    /// The key stays taken for this long: what is left of `at_least`, `once_per` or the cooldown.
    pub keep: Duration,
    /// The part of `keep` that a revocation must leave.
    pub cooldown: Duration,
    /// While the key is kept, every acquire gets [`Answer::Done`]. All that wait must hear of it.
    pub done: bool,
    /// An acquire of this ticket may still be on its way, and must be refused when it arrives.
    pub tombstone: bool,
}

/// Hears what a backend says unasked. A notice may be lost, late or repeated.
pub(crate) trait Listener: Send + Sync {
    fn notify(&self, resource: &Resource, token: Token, notice: Notice);
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Notice {
    /// The queued ticket has been handed the key, for at most this long. The process may have
    /// frozen since it asked, so it gets its whole lease only from a renewal.
    Granted { claim: Duration },
    /// Something has changed: a waiter should ask again, and a holder should renew.
    Changed,
}

/// What every backend is opened with.
pub(crate) struct Setup {
    /// Empty, or ending in a colon.
    pub prefix: String,
    /// The client's default lease.
    #[cfg_attr(not(feature = "zookeeper"), expect(dead_code))]
    pub lease: Duration,
    pub listener: Weak<dyn Listener>,
}
