//! A connection that replaces itself when it breaks or falls silent.
//!
//! Silence may be a dead socket or just a slow server. So a doubted connection stays in use, and
//! its replies still count, until a new one is ready.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use redis::{Cmd, Value};
use tokio::sync::watch;

use super::fault;
use super::server::{Connection, Server};
use crate::backend::{Fault, FaultKind};
use crate::runtime::{Clock, Moment};

/// A command or a dial that takes longer has failed.
const TIMEOUT: Duration = Duration::from_millis(2500);
/// For this long after a dial has failed, the server is known to be down...
const KNOWN_DOWN: Duration = Duration::from_secs(5);
/// ...and jobs wait only this long for the next dial.
const QUICK_DIAL: Duration = Duration::from_millis(100);
/// The shortest time between dials.
const DIAL_GAP: Duration = Duration::from_millis(10);

pub(super) struct Link {
    server: Arc<Server>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Connection>,
    doubted: bool,
    dials: u32,
    last_dial: Moment,
    failure: Option<(Moment, Fault)>,
}

impl Link {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            state: watch::Sender::default(),
        }
    }

    pub async fn connection(&self, patience: Duration) -> Result<Connection, Fault> {
        let (current, doubted) = {
            let state = self.state.borrow();
            (state.connection.clone(), state.doubted)
        };
        if doubted || current.is_none() {
            self.dial(patience);
        }
        if let Some(connection) = current {
            return Ok(connection);
        }

        let now = Clock::Real.now();
        let known_down = self
            .state
            .borrow()
            .failure
            .as_ref()
            .is_some_and(|(at, _)| now < *at + KNOWN_DOWN);
        let failed = |state: &State| {
            state.dials == 0 || state.failure.as_ref().is_some_and(|(at, _)| *at > now)
        };
        let mut changes = self.state.subscribe();
        let dialled = changes
            .wait_for(|state| state.connection.is_some() || failed(state))
            .map(drop);
        Clock::Real
            .within(
                if known_down {
                    QUICK_DIAL
                } else {
                    Duration::MAX
                },
                dialled,
            )
            .await;

        let state = self.state.borrow();
        state
            .connection
            .clone()
            .ok_or_else(|| match &state.failure {
                Some((_, fault)) => fault.clone(),
                None => Fault::new(FaultKind::NotYet, "the connection was closed"),
            })
    }

    /// The reply to `command`, which may be an error of the server's.
    pub async fn send(
        &self,
        connection: &Connection,
        command: Cmd,
        patience: Duration,
    ) -> Result<Value, Fault> {
        let mut socket = connection.socket.clone();
        let mut reply = std::pin::pin!(socket.send_packed_command(&command));
        let mut outcome = Clock::Real.within(patience, &mut reply).await;
        if outcome.is_none() {
            self.if_current(connection, |state| state.doubted = true);
            self.dial(patience);
            outcome = Clock::Real
                .within(TIMEOUT.saturating_sub(patience), &mut reply)
                .await;
        }
        let fault = match outcome {
            Some(Ok(reply)) => return Ok(reply),
            Some(Err(error)) => Fault::unknown(format_args!("{}: {error}", self.server.address)),
            None => Fault::unknown(format_args!(
                "{} did not answer in time",
                self.server.address
            )),
        };
        self.discard(connection);
        Err(fault)
    }

    /// Makes sense of an error that the server sent.
    pub fn refused(&self, connection: &Connection, message: &str) -> Fault {
        let (fault, needs_new_connection) = fault::of_reply(&self.server.address, message);
        if needs_new_connection {
            self.discard(connection);
        }
        fault
    }

    fn discard(&self, connection: &Connection) {
        self.if_current(connection, |state| {
            state.connection = None;
            self.server.note_break();
        });
    }

    fn if_current(&self, connection: &Connection, change: impl FnOnce(&mut State)) {
        self.state.send_if_modified(|state| {
            if state
                .connection
                .as_ref()
                .is_some_and(|current| current.id == connection.id)
            {
                change(state);
            }
            false
        });
    }

    /// Starts a dial, if one is needed. A dial can fall into the same hole as the connection did,
    /// so one that is older than `patience` gets a rival.
    fn dial(&self, patience: Duration) {
        let now = Clock::Real.now();
        let (mut start_at, mut replaces) = (None, false);
        self.state.send_if_modified(|state| {
            let needed = state.connection.is_none() || state.doubted;
            if needed && (state.dials == 0 || now >= state.last_dial + patience) {
                state.last_dial = now.max(state.last_dial + DIAL_GAP);
                state.dials += 1;
                (start_at, replaces) = (Some(state.last_dial), state.connection.is_some());
            }
            false
        });
        let Some(start_at) = start_at else { return };

        let (server, state) = (self.server.clone(), self.state.clone());
        tokio::spawn(async move {
            if start_at > now {
                Clock::Real.sleep_until(start_at).await;
            }
            if replaces {
                server.note_break();
            }
            let silent = || {
                Fault::new(
                    FaultKind::Down,
                    format_args!("{} did not answer in time", server.address),
                )
            };
            let outcome = Clock::Real
                .within(TIMEOUT, server.connect())
                .await
                .unwrap_or_else(|| Err(silent()));
            state.send_modify(|state| {
                state.dials -= 1;
                if state.connection.is_none() || state.doubted {
                    match outcome {
                        Ok(connection) => {
                            (state.connection, state.doubted, state.failure) =
                                (Some(connection), false, None)
                        }
                        Err(fault) => state.failure = Some((Clock::Real.now(), fault)),
                    }
                }
            });
        });
    }
}
