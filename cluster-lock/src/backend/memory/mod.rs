//! `memory://`: a backend for this process alone.
//!
//! Each store has one engine in front of it, whose queues already keep live holders apart. So
//! the store only records who holds what, and refuses a key that is still kept for a call that
//! has ended. Its leases never end, since a holder cannot crash without taking the store along.

mod admin;
mod expiring;
mod rate;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use parking_lot::Mutex;

use self::expiring::{Ends, Expiring};
use super::{
    Answer, Ask, Backend, Capabilities, Confirmation, Exit, Listener, Notice, Rate, Renewal, Reply,
    Resource, Rule, Setup, Spending, Ticket, Token, Usage, Verdict,
};
use crate::Holder;
use crate::runtime::{Clock, Moment};

/// The store has no queue to tell of a release, so a call that waits for a permit asks again.
const PERMIT_RETRY: Duration = Duration::from_millis(50);
/// So does one that waits for a kept key, which a revocation may clear.
const KEPT_RETRY: Duration = Duration::from_millis(500);

pub(super) struct Memory {
    leases: Mutex<Leases>,
    quotas: rate::Quotas,
    listener: Weak<dyn Listener>,
}

#[derive(Default)]
struct Leases {
    held: HashMap<Token, Grant>,
    /// Released grants that `at_least`, `once_per` or a cooldown still covers, and until when. Of
    /// the shared grants of a key only the longest is kept.
    kept: Expiring<Resource, Vec<(Grant, Moment)>>,
}

struct Grant {
    ticket: Arc<Ticket>,
    since: SystemTime,
    revoked: bool,
    /// Its release has marked the key done.
    done: bool,
    /// A revocation does not free a kept key before this.
    cooldown_until: Moment,
}

impl Grant {
    fn new(ticket: Arc<Ticket>) -> Self {
        let (since, cooldown_until) = (SystemTime::now(), Moment::LONG_AGO);
        Self { ticket, since, revoked: false, done: false, cooldown_until }
    }

    fn holder(&self) -> Holder {
        Holder::here(&self.ticket.name, self.since)
    }

    fn shares_with(&self, ticket: &Ticket) -> bool {
        self.ticket.terms.rule == Rule::Shared && ticket.terms.rule == Rule::Shared
    }
}

impl Ends for Vec<(Grant, Moment)> {
    fn ends(&self) -> Moment {
        self.iter().map(|(_, until)| *until).fold(Moment::LONG_AGO, Moment::max)
    }
}

impl Memory {
    pub fn new(setup: Setup) -> Self {
        Self { leases: Mutex::default(), quotas: rate::Quotas::default(), listener: setup.listener }
    }
}

impl Leases {
    fn acquire(&mut self, ticket: Arc<Ticket>) -> Answer {
        self.refusal(&ticket).unwrap_or_else(|| {
            self.held.insert(ticket.token, Grant::new(ticket));
            Answer::Granted(Confirmation::new(Duration::MAX))
        })
    }

    fn refusal(&self, ticket: &Ticket) -> Option<Answer> {
        let kept = self.kept.lock();
        if kept.is_empty() {
            return None;
        }
        let now = Clock::Tokio.now();
        let rivals = kept.get(&ticket.resource)?.iter();
        let rivals = rivals.filter(|(grant, until)| *until > now && !grant.shares_with(ticket));
        let (grant, until) = rivals.clone().min_by_key(|(_, until)| *until)?;
        if grant.done {
            return Some(Answer::Done);
        }
        let mut ask_again = until.since(now).min(KEPT_RETRY);
        if let Rule::Permit { max } = ticket.terms.rule {
            let held = self.held.values().filter(|grant| grant.ticket.resource == ticket.resource);
            if held.count() + rivals.count() < max as usize {
                return None;
            }
            ask_again = ask_again.min(PERMIT_RETRY);
        }
        Some(Answer::Refused { ask_again, holder: Some(grant.holder().into()) })
    }

    fn release(&mut self, ticket: &Ticket, Exit { keep, cooldown, done, .. }: Exit) -> bool {
        let Some(mut grant) = self.held.remove(&ticket.token) else {
            return false;
        };
        if self.held.capacity() > 64.max(self.held.len() * 8) {
            self.held.shrink_to_fit();
        }
        if !keep.is_zero() {
            let now = Clock::Tokio.now();
            (grant.done, grant.cooldown_until) = (done, now + cooldown);
            let mut kept = self.kept.lock();
            let mut grants = kept.remove(&ticket.resource).unwrap_or_default();
            grants.retain(|(_, until)| *until > now);
            match grants.iter_mut().find(|(other, _)| other.shares_with(ticket)) {
                Some(shared) => {
                    let cooldown_until = shared.0.cooldown_until.max(grant.cooldown_until);
                    if shared.1 < now + keep {
                        *shared = (grant, now + keep);
                    }
                    shared.0.cooldown_until = cooldown_until;
                }
                None => grants.push((grant, now + keep)),
            }
            kept.insert(ticket.resource.clone(), grants, now);
        }
        true
    }
}

impl Backend for Memory {
    fn capabilities(&self) -> Capabilities {
        Capabilities { is_local: true, ..Capabilities::DURABLE }
    }

    fn acquire(&self, ticket: Arc<Ticket>, _: Ask, reply: Reply<Answer>) {
        let mut leases = self.leases.lock();
        let Some(revoked) = leases.held.get(&ticket.token).map(|grant| grant.revoked) else {
            let answer = leases.acquire(ticket);
            drop(leases);
            return reply.send(Ok(answer));
        };
        drop(leases);
        reply.send(Ok(Answer::Granted(Confirmation::new(Duration::MAX))));
        // A revocation that overtook the first reply only made the ticket ask again, so it is told
        // once more now that it holds the key.
        if revoked && let Some(listener) = self.listener.upgrade() {
            listener.notify(&ticket.resource, ticket.token, Notice::Changed);
        }
    }

    fn renew(&self, ticket: Arc<Ticket>, _: Renewal, reply: Reply<Option<Confirmation>>) {
        let held = self.leases.lock().held.get(&ticket.token).is_some_and(|grant| !grant.revoked);
        reply.send(Ok(held.then_some(Confirmation::new(Duration::MAX))));
    }

    fn release(&self, ticket: Arc<Ticket>, exit: Exit, reply: Reply<bool>) {
        let found = self.leases.lock().release(&ticket, exit);
        reply.send(Ok(found));
    }

    fn fence(&self, ticket: Arc<Ticket>, floor: u64, reply: Reply<Option<u64>>) {
        static LAST: AtomicU64 = AtomicU64::new(0);
        let held = self.leases.lock().held.contains_key(&ticket.token);
        // The time keeps tokens rising when the process restarts.
        let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        LAST.fetch_max(floor.max(micros), Ordering::Relaxed);
        reply.send(Ok(held.then(|| LAST.fetch_add(1, Ordering::Relaxed))));
    }

    fn spend(&self, resource: &Resource, rate: &Rate, calls: u32, reply: Reply<Spending>) {
        reply.send(Ok(Spending::of(calls, || self.quotas.spend(resource, rate))));
    }

    fn spend_now(&self, resource: &Resource, rate: &Rate) -> Option<Verdict> {
        Some(self.quotas.spend(resource, rate))
    }

    fn refund(&self, resource: &Resource, rate: &Rate, units: u32, reply: Reply<Usage>) {
        reply.send(Ok(self.quotas.refund(resource, rate, units)));
    }
}

#[cfg(test)]
mod tests;
