//! Requests about tickets, as jobs for `lock.lua`.

use std::time::Duration;

use redis::Value;

use super::job::{Batch, Job, Script, Stake};
use super::layout::Layout;
use crate::Holder;
use crate::backend::{Answer, Ask, Exit, Reply, Rule, Ticket, Token};

static SCRIPT: Script = Script::new(concat!(
    include_str!("lock.lua"),
    include_str!("migration.lua"),
    include_str!("batch.lua")
));

/// Begins every id. The digit is the version of the layout.
const FORMAT: &[u8] = b"cl1 ";
/// A waiter asks again this often. That keeps its place, and finds a key that was freed without a
/// message: by expiry, or by another library.
const CHECK_IN: Duration = Duration::from_millis(500);
/// With a renewal each second, this leaves time to replace a silent connection and still hear
/// within 1.5 s that the key is gone.
const RENEWAL_PATIENCE: Duration = Duration::from_millis(200);

pub(super) fn acquire(layout: &Layout, ticket: &Ticket, ask: Ask, reply: Reply<Answer>) -> Job {
    let lease = ticket.terms.lease;
    let verb = if ask.first { "try" } else { "ask" };
    let order = Order::Full(verb, millis(lease.max(ticket.terms.at_least)), ask.queue.into());
    let mut job =
        job(layout, ticket, order, Some(&ticket.name), reply, move |result, batch| match result {
            Value::Int(1) => Some(Answer::Granted { valid_for: lease }),
            Value::BulkString(refusal) => {
                refused(refusal, ask.queue && !batch.inbox.expect(batch.was_listening))
            }
            _ => None,
        });
    job.stake = Stake::Admission;
    job
}

pub(super) fn renew(
    layout: &Layout,
    ticket: &Ticket,
    successor: Option<&str>,
    reply: Reply<Option<Duration>>,
) -> Job {
    let lease = ticket.terms.lease;
    let order = Order::Full("renew", millis(lease), successor.is_some().into());
    let mut job = job(layout, ticket, order, successor, reply, move |result, _| {
        Some((number(result)? > 0).then_some(lease))
    });
    (job.stake, job.patience) = (Stake::Lease, job.patience.min(RENEWAL_PATIENCE));
    job
}

pub(super) fn release(layout: &Layout, ticket: &Ticket, exit: Exit, reply: Reply<bool>) -> Job {
    let order = match exit {
        Exit { keep: Duration::ZERO, bury: false } => Order::Free,
        Exit { keep, bury } => Order::Full("release", millis(keep), bury.into()),
    };
    job(layout, ticket, order, None, reply, |result, _| Some(number(result)? > 0))
}

pub(super) fn fence(
    layout: &Layout,
    ticket: &Ticket,
    floor: u64,
    reply: Reply<Option<u64>>,
) -> Job {
    let order = Order::Full("fence", floor, 0);
    let mut job = job(layout, ticket, order, None, reply, |result, _| {
        number(result).map(|token| (token > 0).then_some(token))
    });
    job.stake = Stake::Fence;
    job
}

/// Splits a message from the script into its token and key.
pub(super) fn addressee(message: &[u8]) -> Option<(Token, &[u8])> {
    let (token, key) = message.strip_prefix(FORMAT)?.split_at_checked(32)?;
    Some((Token::from_hex(token)?, key))
}

enum Order {
    /// A release with nothing to keep or bury.
    Free,
    /// A verb, its number and its flag.
    Full(&'static str, u64, u8),
}

/// With a `name`, the value carries the label of a holder.
fn job<T: 'static>(
    layout: &Layout,
    ticket: &Ticket,
    order: Order,
    name: Option<&str>,
    reply: Reply<T>,
    read: impl FnOnce(&Value, &Batch<'_>) -> Option<T> + Send + 'static,
) -> Job {
    let (rule, max) = match ticket.terms.rule {
        Rule::Plain => (b'x', 0),
        Rule::Shared => (b's', 0),
        Rule::Permit { max } => (b'p', max),
    };
    let order = |out: &mut Vec<u8>| match order {
        Order::Free => out.extend_from_slice(b"free"),
        Order::Full(verb, number, flag) => {
            out.extend_from_slice(verb.as_bytes());
            out.extend_from_slice(&[b' ', rule]);
            for number in [max.into(), number, flag.into()] {
                out.push(b' ');
                out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            }
        }
    };
    let value = |out: &mut Vec<u8>| {
        out.extend_from_slice(FORMAT);
        out.extend_from_slice(&ticket.token.to_hex());
        out.push(b'.');
        if let Some(name) = name {
            out.push(rule);
            Holder::write_label(name, out);
        }
    };
    let mut job = Job::new(&SCRIPT, layout, &ticket.resource, order, value, reply, read);
    job.patience = ticket.terms.retry_every();
    job
}

/// A waiter that is `deaf` to messages has to poll, and does so less often the longer it waits.
fn refused(refusal: &[u8], deaf: bool) -> Option<Answer> {
    let mut words = refusal.splitn(3, |&byte| byte == b' ');
    let mut time =
        || Some(Duration::from_millis(std::str::from_utf8(words.next()?).ok()?.parse().ok()?));
    let (free_in, waited) = (time()?, time()?);
    let poll_in = deaf.then(|| Duration::from_millis(2).max(waited / 4));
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
    span.as_nanos().div_ceil(1_000_000) as u64
}
