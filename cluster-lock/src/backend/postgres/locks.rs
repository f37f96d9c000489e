//! Requests on tickets, as jobs for `sql/batch.sql`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{Connection, NEAR, Parameter, TIMEOUT, micros};
use super::keys::Keys;
use super::subscriber::Subscriber;
use crate::backend::batcher::Execute;
use crate::backend::capabilities::RESTART_PAUSE;
use crate::backend::{
    Answer, Ask, Confirmation, Exit, Fault, FaultKind, Renewal, Reply, Rule, Ticket, Token,
};
use crate::runtime::{Clock, SharedMoment};
use crate::{Holder, telemetry};

/// However short a lease is, a connection is not given up sooner.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(750);

pub struct Job {
    order: Order,
    reply: Answerer,
}

#[derive(Default)]
struct Order {
    verb: &'static str,
    resource: Vec<u8>,
    token: [u8; 16],
    max: i64,
    amount: i64,
    cooldown: i64,
    tombstone: bool,
    label: Option<Vec<u8>>,
    /// It must survive a crash, so its batch waits for the disk.
    durable: bool,
    /// A silent connection must be replaced before this much of a lease has passed.
    timeout: Option<Duration>,
}

/// Whom to tell, and how long the lease is that a success confirms.
enum Answerer {
    Acquire(Reply<Answer>, Duration),
    Renew(Reply<Option<Confirmation>>, Duration),
    Fence(Reply<Option<u64>>),
    Flag(Reply<bool>),
}

pub fn acquire(keys: &Keys, ticket: &Ticket, ask: Ask, reply: Reply<Answer>) -> Job {
    let terms = ticket.terms;
    let max = match terms.rule {
        Rule::Shared => 0,
        Rule::Plain => 1,
        Rule::Permit { max } => max.into(),
    };
    let order = Order {
        max,
        amount: micros(terms.lease.max(terms.at_least)),
        label: Some(label(&ticket.name)),
        durable: !terms.at_least.is_zero(),
        ..Order::new(if ask.queue { "queue" } else { "try" }, keys, ticket)
    };
    Job { order, reply: Answerer::Acquire(reply, terms.lease) }
}

pub fn renew(keys: &Keys, ticket: &Ticket, it: Renewal, reply: Reply<Option<Confirmation>>) -> Job {
    let writes = it.prolong || it.successor.is_some();
    let lease = if writes { ticket.terms.lease } else { Duration::ZERO };
    let order = Order {
        // A crash may have undone the last prolonging, so even a check must see to it that the
        // lease outlasts the time for which its answer lets the body run.
        amount: micros(if writes { lease } else { RESTART_PAUSE }),
        label: it.successor.as_deref().map(label),
        timeout: Some(ticket.terms.lease / 4),
        ..Order::new(if writes { "renew" } else { "check" }, keys, ticket)
    };
    Job { order, reply: Answerer::Renew(reply, lease) }
}

pub fn release(keys: &Keys, ticket: &Ticket, exit: Exit, reply: Reply<bool>) -> Job {
    let order = Order {
        amount: micros(exit.keep),
        cooldown: micros(exit.cooldown),
        tombstone: exit.tombstone,
        durable: !exit.keep.is_zero(),
        ..Order::new(if exit.done { "finish" } else { "release" }, keys, ticket)
    };
    Job { order, reply: Answerer::Flag(reply) }
}

pub fn fence(keys: &Keys, ticket: &Ticket, floor: u64, reply: Reply<Option<u64>>) -> Job {
    let order = Order { amount: floor as i64, durable: true, ..Order::new("fence", keys, ticket) };
    Job { order, reply: Answerer::Fence(reply) }
}

/// Stops a holder, or clears what is kept for one that has `finished`.
pub fn revoke(resource: Vec<u8>, token: Token, finished: bool, reply: Reply<bool>) -> Job {
    let (verb, token) = (if finished { "clear" } else { "revoke" }, token.to_bytes());
    let order = Order { verb, resource, token, durable: true, ..Order::default() };
    Job { order, reply: Answerer::Flag(reply) }
}

impl Order {
    fn new(verb: &'static str, keys: &Keys, ticket: &Ticket) -> Self {
        let (resource, token) = (keys.of_tickets(&ticket.resource), ticket.token.to_bytes());
        Self { verb, resource, token, ..Self::default() }
    }
}

impl Answerer {
    fn send(self, outcome: Result<i64, Fault>, holder: Option<&[u8]>) {
        match self {
            Self::Acquire(reply, lease) => reply.send(outcome.map(|answer| match answer {
                1.. => Answer::Granted(Confirmation::new(lease)),
                0 => Answer::Done,
                _ => Answer::Refused {
                    ask_again: Duration::from_micros(answer.unsigned_abs()),
                    holder: holder.and_then(Holder::from_label).map(Box::new),
                },
            })),
            Self::Renew(reply, lease) => {
                reply.send(outcome.map(|held| (held > 0).then_some(Confirmation::new(lease))));
            }
            Self::Fence(reply) => reply.send(outcome.map(|it| (it > 0).then_some(it as u64))),
            Self::Flag(reply) => reply.send(outcome.map(|answer| answer > 0)),
        }
    }
}

pub struct Locks {
    connection: Arc<Connection>,
    subscriber: Arc<Subscriber>,
    /// Names this connection through all its sockets.
    id: i64,
    /// The end of the last restart pause that was reported.
    paused_until: SharedMoment,
}

impl Execute for Locks {
    type Job = Job;
    /// Each job takes an advisory lock. PostgreSQL has room for 64 for each session that it allows,
    /// and of our sessions only this one takes any.
    const BATCH: usize = 128;
    const NEAR: Duration = NEAR;

    fn can_pipeline(&self) -> bool {
        self.connection.can_pipeline()
    }

    async fn execute(&self, jobs: Vec<Job>) {
        let (orders, replies): (Vec<_>, Vec<_>) =
            jobs.into_iter().map(|it| (it.order, it.reply)).unzip();
        let rows = self.call(&orders).await;
        let outcome = rows.as_deref().map_err(Fault::clone).and_then(|rows| {
            let read = read(rows).filter(|(_, answers, _)| answers.len() == orders.len());
            read.ok_or_else(|| self.connection.address.garbled())
        });
        match outcome {
            Ok((pause, answers, holders)) => {
                for ((reply, answer), holder) in replies.into_iter().zip(answers).zip(holders) {
                    reply.send(answer.ok_or_else(|| self.paused(pause)), holder);
                }
            }
            Err(fault) => replies.into_iter().for_each(|it| it.send(Err(fault.clone()), None)),
        }
    }
}

impl Locks {
    pub fn new(connection: Arc<Connection>, subscriber: Arc<Subscriber>) -> Self {
        let id = u128::from_be_bytes(Token::new().to_bytes()) as i64;
        Self { connection, subscriber, id, paused_until: SharedMoment::default() }
    }

    async fn call(&self, orders: &[Order]) -> Result<Vec<Row>, Fault> {
        const CALL: &str = "call cluster_lock.run_batch($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, null, null)";
        fn column<'a, T>(orders: &'a [Order], field: impl Fn(&'a Order) -> T) -> Vec<T> {
            orders.iter().map(field).collect()
        }
        let socket = self.connection.socket().await?;
        let pause = if self.connection.address.restart_pause { micros(RESTART_PAUSE) } else { 0 };
        let timeout = orders.iter().filter_map(|it| it.timeout).fold(TIMEOUT, Duration::min);
        let parameters: [Parameter; 12] = [
            (&self.id, Type::INT8),
            (&self.subscriber.channel(), Type::TEXT),
            (&orders.iter().any(|it| it.durable), Type::BOOL),
            (&pause, Type::INT8),
            (&column(orders, |it| it.verb), Type::TEXT_ARRAY),
            (&column(orders, |it| &it.resource[..]), Type::BYTEA_ARRAY),
            (&column(orders, |it| &it.token[..]), Type::BYTEA_ARRAY),
            (&column(orders, |it| it.max), Type::INT8_ARRAY),
            (&column(orders, |it| it.amount), Type::INT8_ARRAY),
            (&column(orders, |it| it.cooldown), Type::INT8_ARRAY),
            (&column(orders, |it| it.tombstone), Type::BOOL_ARRAY),
            (&column(orders, |it| it.label.as_deref()), Type::BYTEA_ARRAY),
        ];
        self.connection.query(&socket, timeout.max(SHORTEST_TIMEOUT), CALL, &parameters).await
    }

    fn paused(&self, left: Duration) -> Fault {
        let (address, now) = (&self.connection.address, Clock::Real.now());
        if now > self.paused_until.get() + TIMEOUT / 4 {
            telemetry::restart_pause(address, left);
        }
        self.paused_until.set(now + left);
        address.fault(FaultKind::Recovering, "is new or may have forgotten locks, so calls wait")
    }
}

/// What is left of the restart pause, each job's answer, and the holder that is in its way.
type Answers<'a> = (Duration, Vec<Option<i64>>, Vec<Option<&'a [u8]>>);

fn read(rows: &[Row]) -> Option<Answers<'_>> {
    let row = rows.first()?;
    let pause = Duration::from_micros(row.try_get::<_, i64>(0).ok()?.unsigned_abs());
    Some((pause, row.try_get(1).ok()?, row.try_get(2).ok()?))
}

fn label(name: &str) -> Vec<u8> {
    let mut label = Vec::with_capacity(64 + name.len());
    Holder::write_label(name, SystemTime::now(), &mut label);
    label
}
