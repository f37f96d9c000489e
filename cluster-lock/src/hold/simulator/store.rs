//! A model of the store, with the rules of the Redis scripts.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::ms;
use crate::backend::{Ask, Exit, Fault, FaultKind, Rule, Ticket, Token};
use crate::runtime::Moment;

pub const WINDOW: Duration = ms(2000);
pub const RESTART_PAUSE: Duration = ms(2500);
/// How long a place in the queue lasts, and so a claim that is handed to it.
pub const CLAIM: Duration = ms(1500);
const CHECK_IN: Duration = ms(500);
const TOMBSTONE: Duration = ms(10_000);

#[derive(Clone, Debug)]
pub struct Request {
    pub process: usize,
    pub key: usize,
    pub sent: Moment,
    pub ticket: Arc<Ticket>,
    pub verb: Verb,
}

#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Acquire(Ask),
    Renew { prolong: bool },
    Release(Exit),
}

#[derive(Clone, Copy, Debug)]
pub enum Response {
    /// The ticket holds the key, or held it up to this release.
    Holds {
        valid_for: Duration,
    },
    Lacks {
        ask_again: Duration,
    },
    Done,
}

/// A lease, or a place in the queue.
pub struct Record {
    /// The latest acquire of its ticket.
    pub request: Request,
    pub expires: Moment,
    /// It has been released, and only keeps the key taken.
    pub kept: bool,
    pub done: bool,
}

#[derive(Default)]
pub struct Key {
    pub holders: Vec<Record>,
    pub queue: VecDeque<Record>,
}

#[derive(Default)]
pub struct Store {
    pub keys: Vec<Key>,
    /// The acquires whose tickets have been handed a claim, and have yet to be told.
    pub hand_overs: Vec<Request>,
    tombstones: Vec<(Token, Moment)>,
    paused_until: Moment,
}

impl Store {
    pub fn new(keys: usize) -> Self {
        Self { keys: (0..keys).map(|_| Key::default()).collect(), ..Self::default() }
    }

    pub fn forget(&mut self, now: Moment) {
        *self = Self { paused_until: now + RESTART_PAUSE, ..Self::new(self.keys.len()) };
    }

    pub fn handle(&mut self, request: &Request, now: Moment) -> Result<Response, Fault> {
        let Ticket { token, terms, .. } = *request.ticket;
        let key = &mut self.keys[request.key];
        key.holders.retain(|holder| holder.expires > now);
        key.queue.retain(|place| place.expires > now);
        let is_own = |record: &Record| record.request.ticket.token == token && !record.kept;
        let lacks = Response::Lacks { ask_again: CHECK_IN };

        Ok(match request.verb {
            Verb::Acquire(_) if now < self.paused_until => {
                return Err(Fault::new(FaultKind::Recovering, "the store has restarted"));
            }
            Verb::Acquire(_) if self.tombstones.iter().any(|it| it.0 == token && it.1 > now) => {
                lacks
            }
            Verb::Acquire(_) if key.holders.iter().any(|holder| holder.done) => Response::Done,
            Verb::Acquire(ask) => {
                key.serve(&mut self.hand_overs);
                self.hand_overs.retain(|other| other.ticket.token != token);
                let record = |lasts| Record {
                    request: request.clone(),
                    expires: now + lasts,
                    kept: false,
                    done: false,
                };
                if key.holders.iter().any(is_own) || key.queue.is_empty() && key.fits(terms.rule) {
                    key.holders.retain(|holder| !is_own(holder));
                    key.holders.push(record(terms.lease.max(terms.at_least)));
                    return Ok(Response::Holds { valid_for: terms.lease });
                }
                match key.queue.iter_mut().find(|place| is_own(place)) {
                    Some(place) => *place = record(CLAIM),
                    None if ask.queue => key.queue.push_back(record(CLAIM)),
                    None => {}
                }
                let free_in = key.holders.iter().map(|holder| holder.expires.since(now));
                Response::Lacks { ask_again: free_in.fold(CHECK_IN, Duration::min) }
            }
            Verb::Renew { prolong } => match key.holders.iter_mut().find(|it| is_own(it)) {
                Some(holder) => {
                    let valid_for = if prolong { terms.lease } else { Duration::ZERO };
                    holder.expires = holder.expires.max(now + valid_for);
                    Response::Holds { valid_for }
                }
                None => lacks,
            },
            Verb::Release(exit) => {
                key.queue.retain(|place| !is_own(place));
                let holder = key.holders.iter_mut().find(|holder| is_own(holder));
                let held = holder
                    .map(|it| (it.kept, it.done, it.expires) = (true, exit.done, now + exit.keep));
                key.holders.retain(|holder| holder.expires > now);
                if exit.tombstone {
                    self.tombstones.push((token, now + TOMBSTONE));
                }
                key.serve(&mut self.hand_overs);
                held.map_or(lacks, |()| Response::Holds { valid_for: Duration::ZERO })
            }
        })
    }
}

impl Key {
    fn fits(&self, rule: Rule) -> bool {
        match rule {
            Rule::Plain => self.holders.is_empty(),
            Rule::Shared => self.holders.iter().all(|it| it.request.ticket.terms.rule == rule),
            Rule::Permit { max } => self.holders.len() < max as usize,
        }
    }

    /// Turns the first places that fit into claims, which end when the places would have.
    fn serve(&mut self, hand_overs: &mut Vec<Request>) {
        while self.queue.front().is_some_and(|first| self.fits(first.request.ticket.terms.rule))
            && let Some(first) = self.queue.pop_front()
        {
            hand_overs.push(first.request.clone());
            self.holders.push(first);
        }
    }

    /// The leases and places that have neither been released nor expired.
    pub fn unreleased(&self, now: Moment) -> impl Iterator<Item = &Request> {
        let records = self.holders.iter().chain(&self.queue);
        records.filter(move |it| !it.kept && it.expires > now).map(|it| &it.request)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { process, key, verb, ticket, .. } = self;
        let token = ticket.token.to_hex();
        write!(f, "{verb:?} of process {process}, key {key}, token {}", token[28..].escape_ascii())
    }
}
