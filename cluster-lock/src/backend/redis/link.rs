//! A connection that replaces itself when it breaks or falls silent.
//!
//! Silence may be a dead socket or just a slow server. So a doubted connection stays in use while
//! a new one is dialled, and whichever answers first is kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use redis::{Cmd, RedisResult, Value};
use smallvec::{SmallVec, smallvec};
use tokio::sync::watch;

use super::fault;
use super::server::{Connection, Server};
use crate::backend::{Fault, FaultKind};
use crate::runtime::{Clock, Moment};

/// A command or a dial that takes longer has failed.
pub(super) const TIMEOUT: Duration = Duration::from_millis(2500);
/// For this long after a dial has failed, the server is known to be down...
const KNOWN_DOWN: Duration = Duration::from_secs(5);
/// ...and jobs wait only for a dial that is younger than this.
const QUICK_DIAL: Duration = Duration::from_millis(100);
/// The shortest time between dials.
const DIAL_GAP: Duration = Duration::from_millis(10);

type Few<T> = SmallVec<[T; 1]>;

pub(super) struct Link {
    server: Arc<Server>,
    state: watch::Sender<State>,
    /// Counts round trips, to tell a busy connection from a silent one.
    answers: AtomicU32,
}

#[derive(Default)]
struct State {
    connection: Option<Connection>,
    doubted: bool,
    dials: u32,
    last_dial: Moment,
    failure: Option<(Moment, Fault)>,
}

impl State {
    fn uses(&self, connection: &Connection) -> bool {
        self.connection.as_ref().is_some_and(|current| current.id == connection.id)
    }

    fn needs_dial(&self) -> bool {
        self.connection.is_none() || self.doubted
    }
}

impl Link {
    pub fn new(server: Arc<Server>) -> Self {
        Self { server, state: watch::Sender::default(), answers: AtomicU32::new(0) }
    }

    pub async fn connection(&self, patience: Duration) -> Result<Connection, Fault> {
        let (mut current, doubted) = {
            let state = self.state.borrow();
            (state.connection.clone(), state.doubted)
        };
        if let Some(outdated) =
            current.take_if(|current| current.opened_at < self.server.current_since())
        {
            self.if_current(&outdated, |state| state.connection = None);
        }
        if doubted || current.is_none() {
            self.dial(patience);
        }
        if let Some(connection) = current {
            return Ok(connection);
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
                changes.wait_for(|state| state.connection.is_some() || failed(state)).map(drop);
            Clock::Real.within(limit, dialled).await;
        }

        let state = self.state.borrow();
        state.connection.clone().ok_or_else(|| match &state.failure {
            Some((_, fault)) => fault.clone(),
            None => Fault::new(FaultKind::NotYet, "the connection was closed"),
        })
    }

    /// The replies to `commands`, which may be errors of the server's.
    pub async fn send(
        &self,
        connection: &Connection,
        commands: Few<Cmd>,
        patience: Duration,
    ) -> Result<Few<Value>, Fault> {
        let mut replies = std::pin::pin!(round_trip(connection, commands));
        let (mut outcome, mut left) = (None, TIMEOUT);
        while outcome.is_none() && !left.is_zero() {
            let answers = self.answers.load(Relaxed);
            outcome = Clock::Real.within(patience, &mut replies).await;
            left = left.saturating_sub(patience);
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
            self.if_current(connection, |state| state.doubted = true);
            self.server.site.note_trouble();
            self.dial(patience);

            let mut changes = self.state.subscribe();
            let replaced = changes
                .wait_for(|state| state.connection.is_some() && !state.uses(connection))
                .map(drop);
            outcome = tokio::select! {
                biased;
                late = Clock::Real.within(left, &mut replies) => late,
                () = replaced => None,
            };
            if let Some(Ok(_)) = outcome {
                self.if_current(connection, |state| state.doubted = false);
                self.server.site.note_recovery();
            }
        }
        let fault = match outcome {
            Some(Ok(replies)) => {
                self.answers.fetch_add(1, Relaxed);
                return Ok(replies);
            }
            Some(Err(error)) => Fault::unknown(format_args!("{}: {error}", self.server.site)),
            None => fault::silent(FaultKind::Unknown, &self.server.site),
        };
        self.discard(connection);
        Err(fault)
    }

    /// Makes sense of an error that the server sent.
    pub fn refused(&self, connection: &Connection, message: &str) -> Fault {
        let (fault, needs_new_connection) =
            fault::of_reply(self.server.setting(), &self.server.site, message);
        if needs_new_connection {
            self.discard(connection);
        }
        fault
    }

    fn discard(&self, connection: &Connection) {
        self.server.site.note_trouble();
        self.if_current(connection, |state| {
            state.connection = None;
            self.server.note_break();
        });
    }

    fn if_current(&self, connection: &Connection, change: impl FnOnce(&mut State)) {
        self.state.send_if_modified(|state| {
            if state.uses(connection) {
                change(state);
            }
            false
        });
    }

    /// Starts a dial, if one is needed. A dial can fall into the same hole as the connection did,
    /// so one that is older than `patience`, or than the primary, gets a rival.
    fn dial(&self, patience: Duration) {
        let (now, current_since) = (Clock::Real.now(), self.server.current_since());
        let mut start_at = None;
        self.state.send_if_modified(|state| {
            let stale = now >= state.last_dial + patience || state.last_dial < current_since;
            if state.needs_dial() && (state.dials == 0 || stale) {
                state.last_dial = now.max(state.last_dial + DIAL_GAP);
                state.dials += 1;
                start_at = Some(state.last_dial);
            }
            false
        });
        let Some(start_at) = start_at else { return };

        let (server, state) = (self.server.clone(), self.state.clone());
        tokio::spawn(async move {
            if start_at > now {
                Clock::Real.sleep_until(start_at).await;
            }
            let outcome = Clock::Real.within(TIMEOUT, server.connect()).await;
            let outcome =
                outcome.unwrap_or_else(|| Err(fault::silent(FaultKind::Down, &server.site)));
            if outcome.is_err() {
                server.site.note_trouble();
            }
            state.send_modify(|state| {
                state.dials -= 1;
                match outcome {
                    _ if !state.needs_dial() => {}
                    Ok(connection) => {
                        (state.connection, state.doubted, state.failure) =
                            (Some(connection), false, None)
                    }
                    Err(fault) => state.failure = Some((Clock::Real.now(), fault)),
                }
            });
        });
    }
}

async fn round_trip(connection: &Connection, commands: Few<Cmd>) -> RedisResult<Few<Value>> {
    let mut socket = connection.socket.clone();
    if let [command] = &commands[..] {
        return Ok(smallvec![socket.send_packed_command(command).await?]);
    }
    let (count, mut pipeline) = (commands.len(), redis::pipe());
    for command in commands {
        pipeline.add_command(command);
    }
    Ok(socket.send_packed_commands(&pipeline, 0, count).boxed().await?.into())
}
