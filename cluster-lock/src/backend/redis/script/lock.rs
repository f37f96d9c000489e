//! Requests about tickets, as jobs for `lua/verbs.lua`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use redis::Value;

use super::job::{Job, Receipt, Subject, write_numbers};
use super::keys::Keys;
use super::source::LOCK;
use crate::Holder;
use crate::backend::redis::replication::Stake;
use crate::backend::{
    Answer, Ask, Confirmation, Exit, Notice, Renewal, Reply, Rule, Ticket, Token,
};

/// Begins every id. The digit is the version of the layout.
const FORMAT: &[u8] = b"cl1 ";
/// A waiter asks again this often. That keeps its place, and finds a key that was freed without a
/// message: by expiry, or by another library.
const CHECK_IN: Duration = Duration::from_millis(500);
/// How long a key that is handed over is kept for a waiter: `PLACE_MS` in the scripts.
const CLAIM: Duration = Duration::from_millis(1500);
/// This leaves time to replace a silent connection before the holder has to be paused.
const RENEWAL_TIMEOUT: Duration = Duration::from_millis(200);

pub fn acquire(ticket: Arc<Ticket>, ask: Ask, reply: Reply<Answer>) -> Job {
    let valid_for = ticket.terms.lease;
    let read = move |result: &Value, Receipt { listening, as_of }| match result {
        Value::Int(1) => Some(Answer::Granted(Confirmation { valid_for, as_of })),
        Value::Int(-1) => Some(Answer::Done),
        Value::BulkString(refusal) => refused(refusal, ask.queue && !listening),
        _ => None,
    };
    let mut job = job(ticket, Verb::Acquire(ask), Stake::Admission, reply, read);
    job.queues = ask.queue;
    job
}

pub fn renew(ticket: Arc<Ticket>, renewal: Renewal, reply: Reply<Option<Confirmation>>) -> Job {
    let valid_for = if renewal.prolong { ticket.terms.lease } else { Duration::ZERO };
    let read = move |result: &Value, Receipt { as_of, .. }| {
        Some((number(result)? > 0).then_some(Confirmation { valid_for, as_of }))
    };
    let mut job = job(ticket, Verb::Renew(renewal), Stake::Renewal, reply, read);
    job.timeout = job.timeout.min(RENEWAL_TIMEOUT);
    job
}

pub fn release(ticket: Arc<Ticket>, exit: Exit, reply: Reply<bool>) -> Job {
    job(ticket, Verb::Release(exit), Stake::Nothing, reply, |result, _| Some(number(result)? > 0))
}

pub fn fence(ticket: Arc<Ticket>, floor: u64, reply: Reply<Option<u64>>) -> Job {
    job(ticket, Verb::Fence { floor }, Stake::Fence, reply, |result, _| {
        number(result).map(|token| (token > 0).then_some(token))
    })
}

/// A job that changes nothing, but goes the way of any with this `stake` on `key`.
pub fn probe(key: &[u8], stake: Stake) -> Job {
    let subject = [key, b"gate x 0 0 0", b""].map(<[u8]>::to_vec);
    let mut job = Job::new(&LOCK, subject, Reply::new(drop), |_, _| Some(()));
    job.stake = stake;
    job
}

/// Splits a wake-up from `lua/waiters.lua` into its notice, token and key.
pub fn wake_up(message: &[u8]) -> Option<(Notice, Token, &[u8])> {
    let (kind, rest) = message.split_first()?;
    let notice = if *kind == b'G' { Notice::Granted { claim: CLAIM } } else { Notice::Changed };
    let (token, key) = rest.strip_prefix(FORMAT)?.split_at_checked(32)?;
    Some((notice, Token::from_hex(token)?, key))
}

fn job<T: Send>(
    ticket: Arc<Ticket>,
    verb: Verb,
    stake: Stake,
    reply: Reply<T>,
    read: impl FnOnce(&Value, Receipt) -> Option<T> + Send + 'static,
) -> Job {
    let timeout = ticket.terms.retry_every();
    let mut job = Job::new(&LOCK, Request { ticket, verb }, reply, read);
    (job.stake, job.timeout) = (stake, timeout);
    job
}

struct Request {
    ticket: Arc<Ticket>,
    verb: Verb,
}

enum Verb {
    Acquire(Ask),
    Renew(Renewal),
    Release(Exit),
    Fence { floor: u64 },
}

impl Request {
    /// The letter of its rule, and `max`. A release needs neither, so it says in their place
    /// whether the key is done, and how long its cooldown is.
    fn rule(&self) -> (u8, u64) {
        if let Verb::Release(exit) = &self.verb {
            return (if exit.done { b'd' } else { b'x' }, millis(exit.cooldown));
        }
        match self.ticket.terms.rule {
            Rule::Plain => (b'x', 0),
            Rule::Shared => (b's', 0),
            Rule::Permit { max } => (b'p', max.into()),
        }
    }
}

impl Subject for Request {
    fn write_key(&self, keys: &Keys, out: &mut Vec<u8>) {
        keys.write_key(&self.ticket.resource, out);
    }

    fn write_order(&self, out: &mut Vec<u8>) {
        let terms = &self.ticket.terms;
        let (verb, number, flag) = match &self.verb {
            Verb::Release(Exit { keep: Duration::ZERO, tombstone: false, .. }) => {
                return out.extend(b"free");
            }
            Verb::Release(Exit { keep, tombstone, .. }) => ("release", millis(*keep), *tombstone),
            Verb::Renew(Renewal { prolong: false, successor: None }) => {
                return out.extend(b"check");
            }
            // It sets the time to live, so it must not shorten what `at_least` has asked for.
            Verb::Renew(Renewal { successor: None, .. }) if terms.at_least.is_zero() => {
                out.extend(b"lease");
                return write_numbers(&[millis(terms.lease)], out);
            }
            Verb::Acquire(Ask { first, queue }) => (
                if *first { "try" } else { "ask" },
                millis(terms.lease.max(terms.at_least)),
                *queue,
            ),
            Verb::Renew(it) => ("renew", millis(terms.lease), it.successor.is_some()),
            Verb::Fence { floor } => ("fence", *floor, false),
        };
        let (rule, max) = self.rule();
        out.extend_from_slice(verb.as_bytes());
        out.extend_from_slice(&[b' ', rule]);
        write_numbers(&[max, number, flag.into()], out);
    }

    fn write_value(&self, sent_at: SystemTime, out: &mut Vec<u8>) {
        out.extend_from_slice(FORMAT);
        out.extend_from_slice(&self.ticket.token.to_hex());
        out.push(b'.');
        let name = match &self.verb {
            Verb::Acquire(_) => &self.ticket.name,
            Verb::Renew(Renewal { successor: Some(name), .. }) => name,
            _ => return,
        };
        out.push(self.rule().0);
        Holder::write_label(name, sent_at, out);
    }
}

/// A waiter that gets no wake-ups `polls`, as often as the script advises.
fn refused(refusal: &[u8], polls: bool) -> Option<Answer> {
    let mut words = refusal.splitn(3, |&byte| byte == b' ');
    let mut time =
        || Some(Duration::from_millis(std::str::from_utf8(words.next()?).ok()?.parse().ok()?));
    let (free_in, poll_in) = (time()?, time()?);
    let poll_in = polls.then(|| Duration::from_millis(2).max(poll_in));
    let sooner = [poll_in, Some(free_in).filter(|free_in| !free_in.is_zero())];
    Some(Answer::Refused {
        ask_again: sooner.into_iter().flatten().fold(CHECK_IN, Duration::min),
        holder: words.next().and_then(Holder::from_label).map(Box::new),
    })
}

fn number(result: &Value) -> Option<u64> {
    match result {
        Value::Int(number) => u64::try_from(*number).ok(),
        _ => None,
    }
}

/// Rounded up, so that the server never lets go before the holder does.
fn millis(span: Duration) -> u64 {
    (span + Duration::from_nanos(999_999)).as_millis() as u64
}
