//! The backend of a simulated process, and what the network does to its messages.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use super::script::{Link, Script};
use super::store::{Request, Response, Verb};
use super::{after, ms};
use crate::backend::{
    Admin, Answer, Ask, Backend, Capabilities, Confirmation, Cursor, Diagnosis, Exit, Fault,
    FaultKind, Holding, LockStatus, Outcome, Page, Pattern, Rate, Renewal, Reply, Resource,
    Spending, Ticket, Usage,
};
use crate::runtime::{Clock, Moment};

/// The client reports a request as failed after this long.
const TIMEOUT: Duration = ms(2500);

pub type Responder = Box<dyn FnOnce(Result<Response, Fault>) + Send>;
/// The requests that have been made and have yet to enter the network.
pub type Outbox = Arc<Mutex<Vec<(Request, Responder)>>>;

pub struct Client {
    pub process: usize,
    pub outbox: Outbox,
}

impl Client {
    fn send<T: Send>(
        &self,
        ticket: Arc<Ticket>,
        verb: Verb,
        reply: Reply<T>,
        read: fn(Response) -> T,
    ) {
        let key = ticket.resource.key.parse().expect("keys are numbers");
        let request = Request { process: self.process, key, sent: Clock::Real.now(), ticket, verb };
        self.outbox.lock().push((request, Box::new(move |it| reply.send(it.map(read)))));
    }
}

impl Backend for Client {
    fn capabilities(&self) -> Capabilities {
        Capabilities::VOLATILE
    }

    fn acquire(&self, ticket: Arc<Ticket>, ask: Ask, reply: Reply<Answer>) {
        self.send(ticket, Verb::Acquire(ask), reply, |response| match response {
            Response::Holds { valid_for } => Answer::Granted(Confirmation::new(valid_for)),
            Response::Lacks { ask_again } => Answer::Refused { ask_again, holder: None },
            Response::Done => Answer::Done,
        });
    }

    fn renew(&self, ticket: Arc<Ticket>, renewal: Renewal, reply: Reply<Option<Confirmation>>) {
        self.send(ticket, Verb::Renew { prolong: renewal.prolong }, reply, |it| match it {
            Response::Holds { valid_for } => Some(Confirmation::new(valid_for)),
            Response::Lacks { .. } | Response::Done => None,
        });
    }

    fn release(&self, ticket: Arc<Ticket>, exit: Exit, reply: Reply<bool>) {
        self.send(ticket, Verb::Release(exit), reply, |it| matches!(it, Response::Holds { .. }));
    }

    fn fence(&self, _: Arc<Ticket>, _: u64, _: Reply<Option<u64>>) {
        unreachable!("no simulated body asks for a fencing token");
    }

    fn spend(&self, _: &Resource, _: &Rate, _: u32, _: Reply<Spending>) {
        unreachable!("rate limits have no entries");
    }

    fn refund(&self, _: &Resource, _: &Rate, _: u32, _: Reply<Usage>) {
        unreachable!("rate limits have no entries");
    }
}

/// Operators go past the entries, so no simulated call comes here.
impl Admin for Client {
    fn scan(&self, _: Pattern, _: Option<Cursor>) -> Outcome<'_, Page> {
        unreachable!();
    }

    fn inspect(&self, _: Resource) -> Outcome<'_, Option<LockStatus>> {
        unreachable!();
    }

    fn revoke(&self, _: Resource) -> Outcome<'_, Vec<Holding>> {
        unreachable!();
    }

    fn diagnose(&self) -> Outcome<'_, Diagnosis> {
        unreachable!();
    }
}

/// What becomes of a request. It may both fail and arrive, in either order.
pub struct Fate {
    pub arrives: Option<Moment>,
    /// If it does not fail, it is answered.
    pub fails: Option<(Moment, Fault)>,
}

impl Script {
    /// The state of the link that a message about `request` takes now, and when that ends.
    fn link(&self, request: &Request, now: Moment) -> (Link, Moment) {
        let outage = self.outages.iter().find(|outage| {
            (after(outage.during.start)..after(outage.during.end)).contains(&now)
                && outage.process.is_none_or(|process| process == request.process)
                && outage.keys.contains(&request.key)
        });
        outage.map_or((Link::Healthy, now), |outage| (outage.link, after(outage.during.end)))
    }

    /// When a message about `request` that leaves now arrives, if it does.
    pub fn arrival(&self, request: &Request, now: Moment, rng: &mut Rng) -> Moment {
        let latency = Duration::from_micros(rng.u64(self.latency.clone()));
        match self.link(request, now) {
            (Link::Stalled, end) => end + latency,
            (Link::Slow(latency), _) => now + latency,
            (Link::Lossy, _) if rng.u8(..3) == 0 => now + ms(rng.u64(..2400)),
            _ => now + latency,
        }
    }

    /// Whether a notice about `request` that leaves now is lost.
    pub fn drops_notice(&self, request: &Request, now: Moment, rng: &mut Rng) -> bool {
        match self.link(request, now).0 {
            Link::Down | Link::Rejecting => true,
            link => link == Link::Lossy && rng.bool(),
        }
    }

    pub fn fate(&self, request: &Request, now: Moment, rng: &mut Rng) -> Fate {
        let arrives = self.arrival(request, now, rng);
        let refused =
            |kind, cause| Fate { arrives: None, fails: Some((arrives, Fault::new(kind, cause))) };
        match self.link(request, now).0 {
            Link::Down => refused(FaultKind::Down, "connection refused"),
            Link::Rejecting => refused(FaultKind::Rejected { setting: "url" }, "wrong password"),
            Link::Lossy if rng.u8(..3) == 0 => {
                let fails_at = now + pick_delay(rng);
                let fails = Some((fails_at, Fault::unknown("connection reset")));
                Fate { arrives: rng.bool().then_some(arrives), fails }
            }
            _ => {
                let times_out = arrives > now + TIMEOUT;
                Fate {
                    arrives: Some(arrives),
                    fails: times_out.then(|| (now + TIMEOUT, Fault::silence())),
                }
            }
        }
    }
}

/// A broken connection is noticed at once, or only by its timeout.
fn pick_delay(rng: &mut Rng) -> Duration {
    if rng.bool() { ms(rng.u64(..5)) } else { TIMEOUT }
}
