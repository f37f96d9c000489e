//! One primary, and what all of this client's connections know about it.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{InfoDict, RedisError};

use super::dialer::Dialer;
use super::job::Stake;
use super::replicas::Replicas;
use super::topology::Site;
use super::witness::Witness;
use super::{Context, diagnosis, fault};
use crate::backend::{Fault, FaultKind};
use crate::runtime::{Clock, Moment, keeper};
use crate::telemetry;

/// A holder finds out within this time that a restart or failover has lost its key. Nobody who
/// saw the server change takes a lock before then.
pub(super) const SETTLING: Duration = Duration::from_millis(1500);
/// Roles and replicas change while connections stay open, so they are asked for again this often.
const SURVEY_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Server {
    pub context: Arc<Context>,
    pub site: Arc<dyn Site>,
    /// Counts the times that a ticket has joined a queue or checked in.
    pub queuings: AtomicU32,
    history: Mutex<History>,
    witness: Witness,
}

#[derive(Default)]
struct History {
    connections: u64,
    /// Changes when the server restarts.
    run_id: Option<String>,
    /// Changes when the server is promoted.
    lineage: Option<String>,
    /// A connection has broken since the last was made.
    broken: bool,
    /// Connections that the witness has yet to speak for.
    unverified: u32,
    settled_at: Moment,
    /// Connections opened before this may lead to a server that is no longer the primary.
    current_since: Moment,
    surveyed_at: Moment,
    replicas: Replicas,
}

#[derive(Clone)]
pub(super) struct Connection {
    pub socket: MultiplexedConnection,
    pub id: u64,
    pub opened_at: Moment,
    pub manner: Manner,
}

/// How a server takes `INFO`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    /// It says that it is Redis itself. Anything else may be a sharding proxy.
    Open,
    Reticent,
    /// It closes the connection, as proxies do on a command that they do not know.
    HangsUp,
}

/// How to treat the next jobs.
#[derive(Clone, Copy)]
pub(super) struct Outlook {
    /// Nothing may be admitted.
    pub settling: bool,
    /// How many replicas must confirm an admission or a fencing token.
    pub replicas: u32,
    confirm_renewals: bool,
    pub survey_is_due: bool,
}

impl Outlook {
    pub fn must_confirm(&self, stake: Stake) -> bool {
        match stake {
            Stake::Nothing => false,
            Stake::Lease => self.confirm_renewals,
            Stake::Admission | Stake::Fence => self.replicas > 0,
        }
    }
}

impl Server {
    pub fn new(context: Arc<Context>, site: Arc<dyn Site>) -> Self {
        Self {
            context,
            site,
            queuings: AtomicU32::new(0),
            history: Mutex::default(),
            witness: Witness::default(),
        }
    }

    pub fn setting(&self) -> &'static str {
        self.context.address.setting
    }

    pub async fn connect(self: &Arc<Self>) -> Result<Connection, Fault> {
        let opened_at = Clock::Real.now();
        let dialer = self.site.dialer().await?;
        let (mut socket, info) = self
            .greet(&dialer)
            .await
            .map_err(|error| fault::of_dial(self.setting(), &dialer, &error))?;
        let manner = match &info {
            Ok(info) => self.examine(&dialer, info)?,
            Err(manner) => *manner,
        };
        if manner != Manner::HangsUp && self.may_be_a_successor(info.as_ref().ok()) {
            self.check_service(&dialer, &mut socket).await?;
        }
        let promoted_at = self.site.promoted_at();
        let mut history = self.history.lock();
        if opened_at < promoted_at.max(history.current_since) {
            return Err(Fault::new(FaultKind::NotYet, "the primary has just changed"));
        }
        if history.connections == 0 && promoted_at > Moment::LONG_AGO {
            history.start_over();
        }
        let broken = std::mem::take(&mut history.broken);
        match info.ok().filter(|_| manner == Manner::Open) {
            Some(info) => {
                let run_id = info.get("run_id");
                if std::mem::replace(&mut history.run_id, run_id.clone()) != run_id
                    && history.connections > 0
                {
                    history.start_over();
                    history.current_since = opened_at;
                }
                history.survey(&info);
            }
            None => {
                history.unverified += 1;
                keeper().spawn(self.clone().verify(dialer, manner, broken));
            }
        }
        history.connections += 1;
        Ok(Connection { socket, id: history.connections, opened_at, manner })
    }

    /// Opens a socket and asks the server about itself, which it may refuse.
    async fn greet(
        &self,
        dialer: &Dialer,
    ) -> Result<(MultiplexedConnection, Result<InfoDict, Manner>), RedisError> {
        // Only a lone address can be a proxy, and one hang-up may be a cut link.
        let may_be_proxy =
            self.site.endorsed_at().is_none() && self.history.lock().run_id.is_none();
        for _ in 0..2 {
            let mut socket = dialer.connect().await?;
            match redis::cmd("INFO").query_async(&mut socket).await {
                Ok(info) => return Ok((socket, Ok(info))),
                // Taking a passing error for a denial would stop the watch on replicas for good.
                Err(error) if matches!(error.code(), Some("NOAUTH" | "BUSY" | "LOADING")) => {
                    return Err(error);
                }
                Err(error) if !error.is_io_error() => return Ok((socket, Err(Manner::Reticent))),
                Err(error) if !may_be_proxy => return Err(error),
                Err(_) => {}
            }
        }
        let mut socket = dialer.connect().await?;
        redis::cmd("PING").exec_async(&mut socket).await?;
        Ok((socket, Err(Manner::HangsUp)))
    }

    /// Refuses a server that is not what the URL says, or is not a primary.
    fn examine(&self, dialer: &Dialer, info: &InfoDict) -> Result<Manner, Fault> {
        let mode = info.get::<String>("redis_mode").or_else(|| info.get("server_mode"));
        match mode.as_deref() {
            Some(mode) if mode == self.site.mode() => {}
            Some(mode @ ("standalone" | "cluster" | "sentinel")) => {
                return Err(fault::wrong_mode(self.setting(), dialer, mode));
            }
            _ => return Ok(Manner::Reticent),
        }
        if is_replica(info) {
            return Err(Fault::new(FaultKind::NotYet, format_args!("{dialer} is a replica")));
        }
        if let Some(problem) = diagnosis::eviction(info) {
            self.context.eviction_warning.call_once(|| telemetry::risky_server(dialer, &problem));
        }
        Ok(Manner::Open)
    }

    /// Whether this may be the first connection since a restart or a failover.
    fn may_be_a_successor(&self, info: Option<&InfoDict>) -> bool {
        let was_promoted = self.site.promoted_at() > Moment::LONG_AGO;
        let (history, run_id) = (self.history.lock(), info.and_then(|info| info.get("run_id")));
        (history.connections > 0 || was_promoted) && (run_id.is_none() || run_id != history.run_id)
    }

    /// Refuses a server that answers `INFO` but no renewal yet. The pause must not begin before
    /// the old holders can find out that their keys are gone.
    async fn check_service(
        &self,
        dialer: &Dialer,
        socket: &mut MultiplexedConnection,
    ) -> Result<(), Fault> {
        // No key has this name. A write, because a cluster that is down may allow reads.
        let root = self.context.layout.root_with(None);
        match redis::cmd("DEL").arg(&*root).exec_async(socket).await {
            Err(error) if error.code().is_none() => {
                Err(fault::of_dial(self.setting(), dialer, &error))
            }
            Err(error)
                if error.code() == Some("LOADING")
                    || error.detail().is_some_and(|detail| detail.contains("cluster is down")) =>
            {
                Err(Fault::new(FaultKind::NotYet, format_args!("{dialer} is not serving yet")))
            }
            _ => Ok(()),
        }
    }

    /// Finds out in other ways what `INFO` would have told.
    async fn verify(self: Arc<Self>, dialer: Dialer, manner: Manner, broken: bool) {
        let started = Clock::Real.now();
        let count_replicas = manner == Manner::Reticent && self.context.address.replicas.is_none();
        let trusted_since = if broken { started } else { self.current_since() };
        let news = self.witness.consult(&dialer, trusted_since, count_replicas).await;
        let mut history = self.history.lock();
        history.unverified -= 1;
        if let Some(news) = news {
            history.replicas = Replicas::default();
            history.replicas.count(news.replicas, started);
            // A server that used to answer `INFO` had no witness.
            if news.changed || history.run_id.is_some() {
                history.settled_at = history.settled_at.max(started + SETTLING);
            }
        }
    }

    /// Takes in the reply to `INFO replication`.
    pub fn survey(&self, connection: &Connection, info: &InfoDict) {
        if connection.opened_at >= self.current_since() {
            self.history.lock().survey(info);
        }
    }

    pub fn outlook(&self) -> Outlook {
        let (now, promoted_at, endorsed_at) =
            (Clock::Real.now(), self.site.promoted_at(), self.site.endorsed_at());
        let mut history = self.history.lock();
        let replicas = self
            .context
            .address
            .replicas
            .unwrap_or_else(|| history.replicas.wanted(now, endorsed_at));
        Outlook {
            settling: now < history.settled_at.max(promoted_at + SETTLING)
                || history.unverified > 0,
            replicas,
            confirm_renewals: replicas > 0 && history.replicas.guard_renewals(now, endorsed_at),
            survey_is_due: now >= history.surveyed_at + SURVEY_EVERY,
        }
    }

    pub fn current_since(&self) -> Moment {
        self.site.promoted_at().max(self.history.lock().current_since)
    }

    pub fn note_break(&self) {
        self.history.lock().broken = true;
    }

    /// The replicas are slow to confirm what was sent at `since`.
    pub fn note_lag(&self, since: Moment) {
        self.history.lock().replicas.note_lag(since);
        self.site.note_trouble();
    }

    pub fn note_confirmation(&self) {
        if self.history.lock().replicas.end_lag() {
            self.site.note_recovery();
        }
    }
}

impl History {
    /// The server is a new one, and may lack keys that the last had.
    ///
    /// A pause that began when a failover was announced does not cover it: it may have restarted since.
    fn start_over(&mut self) {
        self.settled_at = Clock::Real.now() + SETTLING;
        self.replicas = Replicas::default();
    }

    fn survey(&mut self, info: &InfoDict) {
        let now = Clock::Real.now();
        self.surveyed_at = now;
        let Some(lineage) = info.get::<String>("master_replid2") else {
            return;
        };
        if is_replica(info) {
            self.current_since = now;
            return;
        }
        // It goes back to zeros when a server starts a new backlog, which loses nothing.
        let promoted = lineage.bytes().any(|digit| digit != b'0');
        if self.lineage.replace(lineage.clone()).is_some_and(|old| old != lineage) && promoted {
            self.start_over();
        }
        if self.replicas.count(Replicas::online(info), now) {
            // They may have left for a new primary, which the host name now leads to.
            self.current_since = now;
        }
    }
}

fn is_replica(info: &InfoDict) -> bool {
    info.get::<String>("role").is_some_and(|role| role != "master")
}
