//! `memory://`: a backend for this process alone.
//!
//! Each store has one engine in front of it, whose queues already keep live holders apart. So
//! the store only records who holds what, and refuses a key that `at_least` still covers. Its
//! leases never end, since a holder cannot crash without taking the store along.

mod expiring;
mod oversight;
mod rate;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use parking_lot::Mutex;

use self::expiring::{Ends, Expiring};
use super::{
    Answer, Ask, Backend, Confirmation, Exit, Listener, Name, Notice, Rate, Reply, Resource, Rule,
    Setup, Spending, Ticket, Token, Verdict,
};
use crate::Holder;
use crate::runtime::{Clock, Moment};

pub(super) struct Memory {
    leases: Mutex<Leases>,
    quotas: rate::Quotas,
    listener: Weak<dyn Listener>,
}

#[derive(Default)]
struct Leases {
    held: HashMap<Token, Grant>,
    /// Released grants that `at_least` still covers, by whether they are shared.
    kept: Expiring<(Resource, bool), (Grant, Moment)>,
}

struct Grant {
    ticket: Arc<Ticket>,
    since: SystemTime,
    revoked: bool,
}

impl Grant {
    fn holder(&self) -> Holder {
        Holder::here(&self.ticket.name, self.since)
    }
}

impl Ends for (Grant, Moment) {
    fn ends(&self) -> Moment {
        self.1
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
            self.held
                .insert(ticket.token, Grant { ticket, since: SystemTime::now(), revoked: false });
            Answer::Granted(Confirmation::new(Duration::MAX))
        })
    }

    fn refusal(&self, ticket: &Ticket) -> Option<Answer> {
        let kept = self.kept.lock();
        if kept.is_empty() {
            return None;
        }
        let now = Clock::Tokio.now();
        let rivals: &[bool] =
            if ticket.terms.rule == Rule::Shared { &[false] } else { &[false, true] };
        let (grant, until) = rivals
            .iter()
            .filter_map(|&shared| kept.get(&(ticket.resource.clone(), shared)))
            .find(|(_, until)| *until > now)?;
        Some(Answer::Refused { ask_again: until.since(now), holder: Some(grant.holder().into()) })
    }

    fn release(&mut self, ticket: &Ticket, keep: Duration) -> bool {
        let Some(grant) = self.held.remove(&ticket.token) else {
            return false;
        };
        if self.held.capacity() > 64.max(self.held.len() * 8) {
            self.held.shrink_to_fit();
        }
        if !keep.is_zero() {
            let now = Clock::Tokio.now();
            let mut kept = self.kept.lock();
            let key = (ticket.resource.clone(), ticket.terms.rule == Rule::Shared);
            if kept.get(&key).is_none_or(|(_, until)| *until < now + keep) {
                kept.insert(key, (grant, now + keep), now);
            }
        }
        true
    }
}

impl Backend for Memory {
    fn acquire(&self, ticket: Arc<Ticket>, _: Ask, reply: Reply<Answer>) {
        let mut leases = self.leases.lock();
        let Some(revoked) = leases.held.get(&ticket.token).map(|grant| grant.revoked) else {
            let answer = leases.acquire(ticket);
            drop(leases);
            return reply.send(Ok(answer));
        };
        drop(leases);
        reply.send(Ok(Answer::Granted(Confirmation::new(Duration::MAX))));
        // A notice that overtook the first reply only made the ticket ask again.
        if revoked && let Some(listener) = self.listener.upgrade() {
            listener.notify(&ticket.resource, ticket.token, Notice::Changed);
        }
    }

    fn renew(&self, ticket: Arc<Ticket>, _: Option<Name>, reply: Reply<Option<Confirmation>>) {
        let held = self.leases.lock().held.get(&ticket.token).is_some_and(|grant| !grant.revoked);
        reply.send(Ok(held.then_some(Confirmation::new(Duration::MAX))));
    }

    fn release(&self, ticket: Arc<Ticket>, exit: Exit, reply: Reply<bool>) {
        let found = self.leases.lock().release(&ticket, exit.keep);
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
        let tally = |all: Spending, _| match self.quotas.spend(resource, rate) {
            Verdict::Admitted { remaining, reset_after } => {
                Spending { admitted: all.admitted + 1, remaining, reset_after, ..all }
            }
            Verdict::Refused { retry_after } => Spending { retry_after, ..all },
        };
        reply.send(Ok((0..calls).fold(Spending::default(), tally)));
    }

    fn spend_now(&self, resource: &Resource, rate: &Rate) -> Option<Verdict> {
        Some(self.quotas.spend(resource, rate))
    }
}

#[cfg(test)]
mod tests;
