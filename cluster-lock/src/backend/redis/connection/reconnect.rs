//! A connection that replaces itself when it breaks or falls silent.
//!
//! Silence may be a dead socket or just a slow server. So a doubted socket stays in use while
//! a new one is dialled, and whichever answers first is kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use redis::{Cmd, FromRedisValue, RedisResult, Value};
use smallvec::{SmallVec, smallvec};
use tokio::sync::watch;

use crate::backend::redis::dial::TIMEOUT;
use crate::backend::redis::fault;
use crate::backend::redis::primary::{Primary, ServerId, Socket};
use crate::backend::{Fault, FaultKind};
use crate::runtime::{Clock, Moment};

/// For this long after a dial has failed, the server is known to be down...
const KNOWN_DOWN: Duration = Duration::from_secs(5);
/// ...and jobs wait only for a dial that is younger than this.
const QUICK_DIAL: Duration = Duration::from_millis(100);
/// A server that has not been ready for this long counts as down, so that calls stop waiting for it.
const READY_WITHIN: Duration = Duration::from_millis(3500);
/// The shortest time between dials.
const DIAL_GAP: Duration = Duration::from_millis(10);

type Few<T> = SmallVec<[T; 1]>;

pub struct Connection {
    pub(super) primary: Arc<Primary>,
    state: watch::Sender<State>,
    /// Counts round trips, to tell a busy connection from a silent one.
    answers: AtomicU32,
}

#[derive(Default)]
struct State {
    socket: Option<Socket>,
    doubted: bool,
    dials: u32,
    last_dial: Moment,
    dialled_for: ServerId,
    failure: Option<(Moment, Fault)>,
    /// When the first of the dials failed that have failed in a row.
    failing_since: Moment,
}

impl State {
    fn uses(&self, socket: &Socket) -> bool {
        self.socket.as_ref().is_some_and(|current| current.id == socket.id)
    }

    fn note_failure(&mut self, mut fault: Fault, now: Moment) {
        if self.failure.is_none() {
            self.failing_since = now;
        } else if fault.kind == FaultKind::NotYet && now >= self.failing_since + READY_WITHIN {
            fault.kind = FaultKind::Down;
        }
        self.failure = Some((now, fault));
    }

    fn needs_dial(&self) -> bool {
        self.socket.is_none() || self.doubted
    }
}

impl Connection {
    pub fn new(primary: Arc<Primary>) -> Self {
        Self { primary, state: watch::Sender::default(), answers: AtomicU32::new(0) }
    }

    pub async fn socket(&self, timeout: Duration) -> Result<Socket, Fault> {
        let (mut current, doubted) = {
            let state = self.state.borrow();
            (state.socket.clone(), state.doubted)
        };
        if let Some(outdated) = current.take_if(|current| current.server != self.primary.server()) {
            self.if_current(&outdated, |state| state.socket = None);
        }
        if doubted || current.is_none() {
            self.dial(timeout);
        }
        if let Some(socket) = current {
            return Ok(socket);
        }

        let now = Clock::Real.now();
        let limit = match &*self.state.borrow() {
            State { failure: Some((at, _)), last_dial, .. } if now < *at + KNOWN_DOWN => {
                (*last_dial + QUICK_DIAL).since(now)
            }
            _ => Duration::MAX,
        };
        let failed = |state: &State| {
            state.dials == 0 || state.failure.as_ref().is_some_and(|(at, _)| *at > now)
        };
        if !limit.is_zero() {
            let mut changes = self.state.subscribe();
            let dialled =
                changes.wait_for(|state| state.socket.is_some() || failed(state)).map(drop);
            Clock::Real.within(limit, dialled).await;
        }

        let state = self.state.borrow();
        state.socket.clone().ok_or_else(|| match &state.failure {
            Some((_, fault)) => fault.clone(),
            None => Fault::new(FaultKind::NotYet, "the connection was closed"),
        })
    }

    /// The replies to `commands`, which may be errors of the server's.
    pub async fn send(
        &self,
        socket: &Socket,
        commands: Few<Cmd>,
        timeout: Duration,
    ) -> Result<Few<Value>, Fault> {
        let mut replies = std::pin::pin!(pipeline(socket, commands));
        let (mut outcome, mut left) = (None, TIMEOUT);
        while outcome.is_none() && !left.is_zero() {
            let answers = self.answers.load(Relaxed);
            outcome = Clock::Real.within(timeout, &mut replies).await;
            left = left.saturating_sub(timeout);
            if self.answers.load(Relaxed) == answers {
                break;
            }
        }
        if outcome.is_none() {
            // If it was this runtime that stalled, the reply is in the socket, waiting to be read.
            tokio::task::yield_now().await;
            outcome = (&mut replies).now_or_never();
        }
        if outcome.is_none() {
            self.if_current(socket, |state| state.doubted = true);
            self.primary.locator.recheck();
            self.dial(timeout);

            let mut changes = self.state.subscribe();
            let replaced =
                changes.wait_for(|state| state.socket.is_some() && !state.uses(socket)).map(drop);
            outcome = tokio::select! {
                biased;
                late = Clock::Real.within(left, &mut replies) => late,
                () = replaced => None,
            };
            if let Some(Ok(_)) = outcome {
                self.if_current(socket, |state| state.doubted = false);
            }
        }
        let fault = match outcome {
            Some(Ok(replies)) => {
                self.answers.fetch_add(1, Relaxed);
                return Ok(replies);
            }
            Some(Err(error)) => Fault::unknown(format_args!("{}: {error}", self.primary.locator)),
            None => fault::silent(FaultKind::Unknown, &self.primary.locator),
        };
        self.discard(socket);
        Err(fault)
    }

    /// Sends one command that is not a job.
    pub async fn query<T: FromRedisValue>(&self, socket: &Socket, cmd: Cmd) -> Result<T, Fault> {
        match self.send(socket, smallvec![cmd], TIMEOUT).await?.remove(0) {
            Value::ServerError(error) => Err(self.refused(socket, &fault::words(&error))),
            value => redis::from_redis_value(value).map_err(|_| fault::garbled()),
        }
    }

    /// Makes sense of an error that the server sent.
    pub fn refused(&self, socket: &Socket, message: &str) -> Fault {
        let (fault, needs_new_connection) =
            fault::of_reply(self.primary.setting(), &self.primary.locator, message);
        if needs_new_connection {
            self.discard(socket);
        }
        fault
    }

    pub fn discard(&self, socket: &Socket) {
        self.primary.locator.recheck();
        self.if_current(socket, |state| state.socket = None);
    }

    fn if_current(&self, socket: &Socket, change: impl FnOnce(&mut State)) {
        self.state.send_if_modified(|state| {
            if state.uses(socket) {
                change(state);
            }
            false
        });
    }

    /// Starts a dial, if one is needed. A dial can fall silent just as the socket did,
    /// so one that is older than `timeout`, or than the primary, gets a rival.
    fn dial(&self, timeout: Duration) {
        let (now, server) = (Clock::Real.now(), self.primary.server());
        let mut start_at = None;
        self.state.send_if_modified(|state| {
            let stale = now >= state.last_dial + timeout || state.dialled_for != server;
            if state.needs_dial() && (state.dials == 0 || stale) {
                state.last_dial = now.max(state.last_dial + DIAL_GAP);
                (state.dials, state.dialled_for) = (state.dials + 1, server);
                start_at = Some(state.last_dial);
            }
            false
        });
        let Some(start_at) = start_at else { return };

        let (primary, state) = (self.primary.clone(), self.state.clone());
        tokio::spawn(async move {
            if start_at > now {
                Clock::Real.sleep_until(start_at).await;
            }
            let outcome = Clock::Real.within(TIMEOUT, primary.connect()).await;
            let outcome =
                outcome.unwrap_or_else(|| Err(fault::silent(FaultKind::Down, &primary.locator)));
            if outcome.is_err() {
                primary.locator.recheck();
            }
            state.send_modify(|state| {
                state.dials -= 1;
                match outcome {
                    _ if !state.needs_dial() => {}
                    Ok(socket) => {
                        (state.socket, state.doubted, state.failure) = (Some(socket), false, None)
                    }
                    Err(fault) => state.note_failure(fault, Clock::Real.now()),
                }
            });
        });
    }
}

async fn pipeline(socket: &Socket, commands: Few<Cmd>) -> RedisResult<Few<Value>> {
    let mut socket = socket.inner.clone();
    if let [command] = &commands[..] {
        return Ok(smallvec![socket.send_packed_command(command).await?]);
    }
    let (count, mut pipe) = (commands.len(), redis::pipe());
    for command in commands {
        pipe.add_command(command);
    }
    Ok(socket.send_packed_commands(&pipe, 0, count).boxed().await?.into())
}
