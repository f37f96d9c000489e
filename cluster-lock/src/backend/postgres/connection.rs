//! A connection that replaces itself when it breaks or falls silent, and sets the schema up.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Error, Notification, Row};

use super::address::Address;
use super::dial::{OnNotify, Socket, dial};
use super::fault::lacks_schema;
use crate::backend::{Fault, FaultKind, Token};
use crate::runtime::{Clock, Moment, keeper};

/// The SQL that creates what the PostgreSQL backend needs, which `cluster-lock schema` prints.
///
/// A client runs it by itself at its first call, if its role may. Otherwise put it in a migration.
pub const SCHEMA: &str = concat!(
    include_str!("sql/tables.sql"),
    include_str!("sql/tickets.sql"),
    include_str!("sql/batch.sql"),
    include_str!("sql/quotas.sql"),
    include_str!("sql/sweep.sql"),
);

/// Processes that start together take turns, and each sees what those before it have created.
const BEFORE_SCHEMA: &str = "set transaction isolation level read committed; \
    set local lock_timeout = '1s'; select pg_advisory_xact_lock(1668047723);";

/// A server that answers nothing for this long counts as gone. A later answer would confirm no lease.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// See [`Execute::NEAR`](crate::backend::batcher::Execute::NEAR).
pub const NEAR: Duration = Duration::from_millis(2);
/// For this long after a dial has failed, the server is known to be down...
const KNOWN_DOWN: Duration = Duration::from_secs(5);
/// ...and requests wait only for a dial that is younger than this.
const QUICK_DIAL: Duration = Duration::from_millis(100);
/// The shortest time between dials, each of which costs the server a process.
const DIAL_GAP: Duration = Duration::from_millis(50);

pub type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub struct Connection {
    pub address: Arc<Address>,
    /// A notification has come through, so no pooler moves this client from session to session.
    /// All its connections share this.
    pub keeps_sessions: Arc<AtomicBool>,
    on_notify: OnNotify,
    last_dial: Mutex<Option<Dial>>,
}

#[derive(Clone)]
struct Dial {
    outcome: Shared<BoxFuture<'static, Result<Arc<Socket>, Fault>>>,
    started: Moment,
    /// Why the dial before it failed, if that was a moment ago.
    known_down: Option<Fault>,
}

impl Connection {
    pub fn new(address: &Arc<Address>) -> Self {
        let (address, keeps_sessions, last_dial) =
            (address.clone(), Arc::default(), Mutex::default());
        Self { address, keeps_sessions, on_notify: Arc::new(|_| {}), last_dial }
    }

    /// Another connection of the same client.
    pub fn sibling(&self, on_notify: impl Fn(&Notification) + Send + Sync + 'static) -> Self {
        let (keeps_sessions, on_notify) = (self.keeps_sessions.clone(), Arc::new(on_notify));
        Self { keeps_sessions, on_notify, ..Self::new(&self.address) }
    }

    /// PgBouncer 1.18 gives a session away at an answer, even if it has passed half of the next
    /// request on to it. So requests are pipelined only where sessions are kept.
    pub fn can_pipeline(&self) -> bool {
        self.keeps_sessions.load(Relaxed)
    }

    pub async fn socket(&self) -> Result<Arc<Socket>, Fault> {
        let Dial { outcome, started, known_down } = {
            let mut last = self.last_dial.lock();
            match last.as_ref().map(|dial| (dial, dial.outcome.peek())) {
                Some((_, Some(Ok(socket)))) if !socket.client.is_closed() => {
                    return Ok(socket.clone());
                }
                Some((dial, None)) => dial.clone(),
                _ => {
                    let next = self.dial(last.as_ref());
                    last.insert(next).clone()
                }
            }
        };
        match known_down {
            Some(fault) => Clock::Real.until(started + QUICK_DIAL, outcome).await.ok_or(fault)?,
            None => outcome.await,
        }
    }

    fn dial(&self, last: Option<&Dial>) -> Dial {
        let (address, on_notify) = (self.address.clone(), self.on_notify.clone());
        let now = Clock::Real.now();
        let started = last.map_or(now, |last| now.max(last.started + DIAL_GAP));
        let recent = last.filter(|last| now < last.started + KNOWN_DOWN);
        let known_down = recent.and_then(|last| last.outcome.peek()?.clone().err());
        // The socket belongs to the runtime that opens it, and a caller's may be blocked.
        let task = keeper().spawn(async move {
            Clock::Real.sleep_until(started).await;
            Token::reseed();
            let socket = dial(&address, &on_notify).await;
            socket.map(Arc::new).map_err(|failure| address.fault_of_dial(failure))
        });
        let outcome = task.map(|ended| ended.map_err(Fault::unknown)?).boxed().shared();
        // The outcome can be peeked at only once somebody has awaited it.
        keeper().spawn(outcome.clone());
        Dial { outcome, started, known_down }
    }

    /// Runs one statement. It is not prepared, since a pooler may send the next to another session.
    pub async fn query(
        &self,
        socket: &Socket,
        timeout: Duration,
        statement: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, Fault> {
        let rows = socket.client.query_typed(statement, parameters);
        let error = match self.unless_silent(socket, timeout, rows).await? {
            Ok(rows) => return Ok(rows),
            Err(error) if lacks_schema(&error) => match self.set_up(socket).boxed().await? {
                Ok(()) => {
                    return Err(self.address.fault(FaultKind::NotYet, "has just been set up"));
                }
                Err(error) => error,
            },
            Err(error) => error,
        };
        // The primary may be another host by now.
        if error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) {
            socket.close();
        }
        Err(self.address.fault_of_call(&error))
    }

    async fn set_up(&self, socket: &Socket) -> Result<Result<(), Error>, Fault> {
        let script = [BEFORE_SCHEMA, SCHEMA].concat();
        self.unless_silent(socket, TIMEOUT, socket.client.batch_execute(&script)).await
    }

    /// A request may wait for as long as those before it are being answered.
    async fn unless_silent<T>(
        &self,
        socket: &Socket,
        timeout: Duration,
        answer: impl Future<Output = T>,
    ) -> Result<T, Fault> {
        let answer = async {
            // A caller's task may poll this first, and must not put it off for lack of budget.
            let turn = unconstrained(socket.turn.lock());
            let _turn = if self.can_pipeline() { None } else { Some(turn.await) };
            answer.await
        };
        let (mut answer, mut since) = (pin!(answer), Clock::Real.now());
        loop {
            if let Some(answer) = Clock::Real.until(since + timeout, &mut answer).await {
                socket.last_answer.set(Clock::Real.now());
                return Ok(answer);
            }
            if socket.last_answer.get() <= since {
                socket.close();
                return Err(self.address.fault(FaultKind::Unknown, "did not answer in time"));
            }
            since = socket.last_answer.get();
        }
    }
}

/// A span as the procedures take it. It is rounded up, so that the server never lets go early.
pub fn micros(span: Duration) -> i64 {
    span.as_nanos().div_ceil(1000).min(1 << 62) as i64
}
