//! One primary, and what all of this client's connections know about it.
//!
//! It feeds what handshakes and surveys see to [`Recovery`] and [`Replication`], and hands their
//! decisions to each round trip as a [`Policy`].

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;

use super::address::Address;
use super::dial::{self, Info, InfoSupport, Witness};
use super::fault;
use super::lacks::{Lack, Lacks};
use super::locator::Locator;
use super::recovery::{Identity, Recovery};
use super::replication::{Quorum, Replicas, Replication};
use super::script::Keys;
use super::script::marker::Marker;
use crate::backend::{Fault, FaultKind, Listener, Setup, Token};
use crate::runtime::{Clock, Moment, keeper};
use crate::telemetry;

/// Roles and replicas change while sockets stay open, so `INFO` is read again this often.
const SURVEY_EVERY: Duration = Duration::from_millis(500);
/// A name can move while sockets stay open, so it is dialled again this often.
const REDIAL_EVERY: Duration = Duration::from_secs(4);

/// What is the same for every server of one client.
pub struct Context {
    pub address: Address,
    pub keys: Keys,
    pub listener: Weak<dyn Listener>,
    pub lacks: Lacks,
    eviction_warning: Once,
}

impl Context {
    pub fn new(address: Address, Setup { prefix, listener, .. }: Setup) -> Self {
        Self {
            address,
            keys: Keys::new(&prefix),
            listener,
            lacks: Lacks::default(),
            eviction_warning: Once::new(),
        }
    }
}

pub struct Primary {
    pub context: Arc<Context>,
    pub locator: Arc<dyn Locator>,
    /// Counts the times that a ticket has joined a queue or checked in.
    pub queuings: AtomicU32,
    state: Mutex<State>,
    witness: Witness,
}

/// One run of one server, in one term as the primary.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ServerId {
    term: u64,
    run: Option<Token>,
}

/// A socket that has had its handshake.
#[derive(Clone)]
pub struct Socket {
    pub inner: MultiplexedConnection,
    pub id: Token,
    pub server: ServerId,
    pub info: InfoSupport,
}

/// What is known about the server that the latest handshake found.
struct State {
    server: ServerId,
    recovery: Recovery,
    replicas: Replicas,
    marker: Arc<[u8]>,
    survey_at: Moment,
    redial_at: Moment,
    pause_reported_until: Moment,
}

/// How to treat the jobs of one round trip.
pub struct Policy {
    pub marker: Marker,
    pub replication: Replication,
    pub survey_is_due: bool,
}

impl State {
    fn new(server: ServerId, keys: &Keys) -> Self {
        Self {
            server,
            recovery: Recovery::new(Identity { digest: None, may_evict: true }),
            replicas: Replicas::default(),
            marker: keys.marker().concat().into(),
            survey_at: Moment::LONG_AGO,
            redial_at: Moment::LONG_AGO,
            pause_reported_until: Moment::LONG_AGO,
        }
    }

    fn survey(&mut self, info: &Info, now: Moment) {
        // Some services bill each command, and have nothing to tell.
        self.survey_at = if info.has_role() { now + SURVEY_EVERY } else { Moment::NEVER };
        if info.is_replica() {
            self.server.run = None;
        }
        self.recovery.observe(info.identity());
        if self.replicas.count(info.replicas(), now) {
            // They may have left for a new primary, which the name now leads to.
            self.redial_at = now;
        }
    }
}

impl Primary {
    pub fn new(context: Arc<Context>, locator: Arc<dyn Locator>) -> Self {
        let state = Mutex::new(State::new(ServerId::default(), &context.keys));
        Self { context, locator, queuings: AtomicU32::new(0), state, witness: Witness::default() }
    }

    pub fn setting(&self) -> &'static str {
        self.context.address.setting
    }

    /// Sockets to any other server are out of date.
    pub fn server(&self) -> ServerId {
        ServerId { term: self.quorum().unwrap_or_default().term, run: self.state.lock().server.run }
    }

    pub fn quorum(&self) -> Option<Quorum> {
        self.locator.quorum().map(|quorum| *quorum.borrow())
    }

    pub async fn connect(&self) -> Result<Socket, Fault> {
        Token::reseed();
        // Read before the address, so that a change in between outdates the socket.
        let (term, dialer) = (self.server().term, self.locator.dialer().await?);
        let may_be_proxy =
            self.quorum().is_none() && self.state.lock().recovery.identity.digest.is_none();
        let mode = self.context.address.mode();
        let (mut inner, info) =
            dial::handshake(&dialer, self.setting(), mode, may_be_proxy).await?;
        let run = match info.as_ref().ok().and_then(Info::run_id) {
            Some(run_id) => Token::named(&run_id),
            None => {
                let key = self.context.keys.unique("witness");
                let run = self.witness.identify(&dialer, &mut inner, &key).await;
                run.map_err(|error| dial::of_dial(self.setting(), &dialer, &error))?
            }
        };
        let server = ServerId { term, run: Some(run) };
        let support = info.as_ref().map_or_else(|support| *support, |_| InfoSupport::Answers);
        let replicas = match support {
            InfoSupport::Refuses => dial::count_replicas(&dialer).await,
            _ => None,
        };

        let (quorum, now, mut state) = (self.quorum(), Clock::Real.now(), self.state.lock());
        if quorum.unwrap_or_default().term != term {
            return Err(fault::replaced(FaultKind::NotYet));
        }
        if state.server != server {
            *state = State::new(server, &self.context.keys);
        }
        if let Some(online) = replicas {
            state.replicas.count(online, now);
        }
        // Sentinels and clusters announce a move, and a service without roles makes none.
        let is_told = info.as_ref().is_ok_and(|info| quorum.is_some() || !info.has_role());
        state.redial_at = if is_told { Moment::NEVER } else { now + REDIAL_EVERY };
        if let Ok(info) = &info {
            state.survey(info, now);
        }
        drop(state);

        if let Some((summary, fix)) = info.ok().as_ref().and_then(Info::eviction_problem) {
            let warn = || telemetry::risky_server(&dialer, &summary, fix);
            self.context.eviction_warning.call_once(warn);
        }
        Ok(Socket { inner, id: Token::new(), server, info: support })
    }

    /// The policy for a request that is sent at `now`. It fails if the socket is out of date.
    pub fn policy(self: &Arc<Self>, socket: &Socket, now: Moment) -> Result<Policy, Fault> {
        let (address, quorum) = (&self.context.address, self.quorum());
        let in_term = quorum.unwrap_or_default().term == socket.server.term;
        let setting = address.replicas.or(self.context.lacks.has(Lack::Wait).then_some(0));
        let policy = self.with_state(socket, |state| {
            if now >= state.redial_at {
                state.redial_at = now + REDIAL_EVERY;
                let this = self.clone();
                // The handshake outdates every other socket if it finds another server.
                keeper()
                    .spawn(async move { Clock::Real.within(dial::TIMEOUT, this.connect()).await });
            }
            let State { recovery, replicas, .. } = *state;
            let gate = recovery.gate(address.restart_pause, now);
            Policy {
                marker: Marker { key: state.marker.clone(), identity: recovery.identity, gate },
                replication: Replication { setting, replicas, quorum, now },
                survey_is_due: now >= state.survey_at && socket.info == InfoSupport::Answers,
            }
        });
        policy.filter(|_| in_term).ok_or_else(|| fault::replaced(FaultKind::NotYet))
    }

    pub fn survey(&self, socket: &Socket, info: &Info) {
        self.with_state(socket, |state| state.survey(info, Clock::Real.now()));
    }

    /// Waits, for at most `limit`, until a majority has lately named this primary.
    pub async fn await_quorum(&self, limit: Duration) -> Result<(), Fault> {
        let is_fresh = |quorum: &Quorum| quorum.is_fresh(Clock::Real.now());
        let Some(quorum) = self.locator.quorum().filter(|it| !is_fresh(&it.borrow())) else {
            return Ok(());
        };
        self.locator.recheck();
        let named = async { drop(quorum.subscribe().wait_for(is_fresh).await) };
        Clock::Real.within(limit, named).await.ok_or_else(|| fault::no_quorum(&self.locator))
    }

    /// Takes in that an admission met the gate. False if the marker must be ensured.
    pub fn note_pause(&self, socket: &Socket, marker: Option<Duration>) -> bool {
        let now = Clock::Real.now();
        let wait = self.with_state(socket, |state| {
            let left = state.recovery.wait(marker, now)?;
            let is_new = now >= state.pause_reported_until && !left.is_zero();
            state.pause_reported_until = state.pause_reported_until.max(now + left);
            Some((left, is_new))
        });
        if let Some(Some((left, true))) = wait {
            telemetry::restart_pause(&self.locator, left);
            self.locator.note_pause();
        }
        !matches!(wait, Some(None))
    }

    pub fn note_marker(&self, socket: &Socket, key: Vec<u8>) {
        self.with_state(socket, |state| {
            state.marker = key.into();
            state.recovery.note_marker_ensured(Clock::Real.now());
        });
    }

    fn with_state<T>(&self, socket: &Socket, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.state.lock();
        (state.server == socket.server).then(|| change(&mut state))
    }
}
