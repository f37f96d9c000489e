//! Delivering a batch of jobs: as few script calls as may be, in one round trip.
//!
//! `WAIT` blocks its connection, and counts only writes that were made on it. So jobs that
//! replicas must confirm travel with their `WAIT` on a pooled link, where they hold up nobody else.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use deadpool::managed::{Manager, Metrics, Pool, QueueMode, RecycleResult};
use futures_util::FutureExt;
use redis::{Cmd, Value};
use smallvec::SmallVec;

use super::fault;
use super::inbox::Inbox;
use super::job::{Batch, Job, Stake};
use super::link::Link;
use super::script;
use super::server::{Connection, Manner, Outlook, Server};
use crate::backend::{Fault, FaultKind};
use crate::runtime::{Clock, fan_out};

/// How long replicas have to confirm. An unanswered request is sent again after a second.
const CONFIRMATION: Duration = Duration::from_millis(800);
/// Replicas that take longer are lagging.
const PROMPT: Duration = Duration::from_millis(100);
/// A grant that is read sooner is still renewed on time, and so found to be lost like any other.
const FRESH: Duration = Duration::from_secs(1);
const POOLED_LINKS: usize = 4;

/// The jobs of one script call.
type Call = Vec<Job>;
type Calls = SmallVec<[Call; 1]>;

pub(super) struct Courier {
    server: Arc<Server>,
    link: Link,
    pool: Pool<Links>,
    pub inbox: Inbox,
}

/// A link replaces its own connection, so a checkout needs no ping.
struct Links(Arc<Server>);

impl Manager for Links {
    type Type = Link;
    type Error = Infallible;

    async fn create(&self) -> Result<Link, Infallible> {
        Ok(Link::new(self.0.clone()))
    }

    async fn recycle(&self, _: &mut Link, _: &Metrics) -> RecycleResult<Infallible> {
        Ok(())
    }
}

/// How calls travel.
struct Trip<'a> {
    link: &'a Link,
    connection: Connection,
    patience: Duration,
    outlook: Outlook,
    /// They are followed by `WAIT`.
    confirmed: bool,
}

impl Courier {
    pub fn new(server: Arc<Server>) -> Self {
        let pool =
            Pool::builder(Links(server.clone())).max_size(POOLED_LINKS).queue_mode(QueueMode::Lifo);
        Self {
            pool: pool.build().expect("a pool without timeouts needs no runtime"),
            inbox: Inbox::new(server.clone()),
            link: Link::new(server.clone()),
            server,
        }
    }

    pub async fn deliver(&self, mut jobs: Vec<Job>) {
        let Some(trip) = self.prepare(&self.link, &mut jobs).await else {
            return;
        };
        let unsure: Vec<_> =
            jobs.extract_if(.., |job| trip.outlook.must_confirm(job.stake)).collect();
        if unsure.is_empty() {
            self.travel(&trip, jobs).await;
        } else {
            async { tokio::join!(self.travel(&trip, jobs), self.deliver_confirmed(unsure)) }
                .boxed()
                .await;
        }
    }

    async fn deliver_confirmed(&self, mut jobs: Vec<Job>) {
        let Some(Ok(link)) = Clock::Real.within(CONFIRMATION, self.pool.get()).await else {
            return fail(jobs, &self.unconfirmed(FaultKind::NotYet));
        };
        let Some(mut trip) = self.prepare(&link, &mut jobs).await else {
            return;
        };
        (trip.confirmed, trip.patience) = (true, trip.patience + CONFIRMATION);

        let started = Clock::Real.now();
        let mut travel = std::pin::pin!(self.travel(&trip, jobs));
        if Clock::Real.within(PROMPT, &mut travel).await.is_none() {
            self.server.note_lag(started);
            travel.await;
        }
    }

    /// Connects, and fails the jobs that cannot go.
    async fn prepare<'a>(&self, link: &'a Link, jobs: &mut Vec<Job>) -> Option<Trip<'a>> {
        let patience = jobs.iter().map(|job| job.patience).min()?;
        let connection = link.connection(patience).await;
        let connection = connection.map_err(|fault| fail(jobs.drain(..), &fault)).ok()?;
        let outlook = self.server.outlook();
        if outlook.settling {
            fail(
                jobs.extract_if(.., |job| job.stake == Stake::Admission),
                &settling(FaultKind::Recovering),
            );
        }
        Some(Trip { link, connection, patience, outlook, confirmed: false })
    }

    async fn travel(&self, trip: &Trip<'_>, jobs: Vec<Job>) {
        let mut calls = group(jobs, trip.connection.manner);
        let mut with_source = false;
        while !calls.is_empty() {
            calls = self.exchange(trip, calls, with_source).await;
            with_source = true;
        }
    }

    /// One round trip. Gives back the calls whose script the server does not know.
    async fn exchange(&self, trip: &Trip<'_>, calls: Calls, with_source: bool) -> Calls {
        let Trip { link, connection, outlook, .. } = trip;
        let batch = Batch {
            inbox: self.inbox.clone(),
            left_at: SystemTime::now(),
            was_listening: self.inbox.is_listening(),
            // In a cluster, a waiter cannot give up its place while the slot is being moved.
            takes_leases: outlook.replicas == 0 && calls[0][0].route.tag.is_none(),
        };
        let surveys = outlook.survey_is_due && connection.manner == Manner::Open;

        let mut commands = SmallVec::<[Cmd; 1]>::new();
        for jobs in &calls {
            commands.extend(jobs[0].route.asking.then(|| redis::cmd("ASKING")));
            commands.push(jobs[0].script.call(
                with_source,
                &self.server.context.layout,
                &batch,
                jobs,
            ));
        }
        commands.extend(trip.confirmed.then(|| {
            redis::cmd("WAIT").arg(outlook.replicas).arg(CONFIRMATION.as_millis() as u64).take()
        }));
        commands.extend(surveys.then(|| redis::cmd("INFO").arg("replication").take()));

        let mut replies = match link.send(connection, commands, trip.patience).await {
            Ok(replies) => replies,
            Err(fault) => {
                fail(calls.into_iter().flatten(), &fault);
                return Calls::new();
            }
        };
        if surveys {
            let info = replies.pop().and_then(|reply| redis::from_redis_value(reply).ok());
            self.server.survey(connection, &info.unwrap_or_else(|| redis::InfoDict::new("")));
        }
        let overtaken = self.overtaken(trip);
        let unconfirmed = trip.confirmed.then(|| self.take_wait(trip, replies.pop())).flatten();
        let doubt = |stake| match stake {
            Stake::Admission => unconfirmed.as_ref().or(overtaken.as_ref()),
            _ => unconfirmed.as_ref(),
        };

        let (mut replies, mut unknown) = (replies.into_iter(), Calls::new());
        for jobs in calls {
            match replies.nth(jobs[0].route.asking.into()).unwrap_or(Value::Nil) {
                Value::ServerError(error) if error.code() == "NOSCRIPT" && !with_source => {
                    unknown.push(jobs)
                }
                reply => self.finish(trip, jobs, reply, batch.clone(), doubt),
            }
        }
        unknown
    }

    /// Why the admissions of this trip cannot stand after all, if the server has changed. A runtime
    /// that was blocked may read a grant long after the pause for that is over.
    fn overtaken(&self, trip: &Trip<'_>) -> Option<Fault> {
        let outlook = self.server.outlook();
        // A slow link keeps the witness busy with new connections, so a fresh grant is spared.
        let is_stale = outlook.taken_at >= trip.outlook.taken_at + FRESH;
        let superseded = outlook.settling && is_stale
            || trip.outlook.taken_at < outlook.settled_at
            || trip.connection.opened_at < self.server.current_since();
        if superseded {
            Some(settling(FaultKind::Unknown))
        } else {
            (outlook.replicas > trip.outlook.replicas).then(|| self.unconfirmed(FaultKind::Unknown))
        }
    }

    /// Why the writes of this trip do not count, if too few replicas have them.
    fn take_wait(&self, trip: &Trip<'_>, reply: Option<Value>) -> Option<Fault> {
        match reply {
            Some(Value::Int(replicas)) if replicas >= trip.outlook.replicas.into() => {
                self.server.note_confirmation();
                None
            }
            Some(Value::ServerError(error))
                if error.code() == "NOPERM" || fault::words(&error).contains("unknown command") =>
            {
                let cause = format_args!(
                    "{} refuses WAIT; allow it, or set the number of replicas to 0",
                    self.server.site
                );
                Some(fault::rejected("replicas", cause))
            }
            _ => Some(self.unconfirmed(FaultKind::Unknown)),
        }
    }

    /// Gives each job of a call its result, unless that is a success which is in `doubt`.
    fn finish<'a>(
        &self,
        trip: &Trip<'_>,
        jobs: Call,
        reply: Value,
        batch: Batch,
        doubt: impl Fn(Stake) -> Option<&'a Fault>,
    ) {
        let site = &self.server.site;
        let refused = |message: &str| trip.link.refused(&trip.connection, message);
        if let Value::ServerError(error) = &reply {
            let jobs = site.reroute(jobs, &reply);
            if !jobs.is_empty() {
                site.note_trouble();
                fail(jobs, &refused(&fault::words(error)));
            }
            return;
        }
        let Some(results) = script::results(reply, jobs.len()) else {
            return fail(jobs, &fault::garbled());
        };
        let mut answered = Vec::with_capacity(jobs.len());
        for (job, result) in jobs.into_iter().zip(results) {
            match (&result, doubt(job.stake)) {
                (Value::BulkString(text), _) if text.starts_with(b"-") => {
                    job.fail(refused(&String::from_utf8_lossy(&text[1..])))
                }
                (Value::Int(1..) | Value::Array(_), Some(fault)) => job.fail(fault.clone()),
                (Value::Array(_), None) => {
                    answered.extend(site.reroute(vec![job], &result).pop().map(|job| (job, result)))
                }
                _ => answered.push((job, result)),
            }
        }
        fan_out(answered, move |(job, result)| job.finish(&result, &batch));
    }

    fn unconfirmed(&self, kind: FaultKind) -> Fault {
        Fault::new(
            kind,
            format_args!("too few replicas of {} have confirmed the lock", self.server.site),
        )
    }
}

fn group(mut jobs: Vec<Job>, manner: Manner) -> Calls {
    let mut calls = Calls::new();
    while let Some(first) = jobs.first() {
        let (script, tag) = (first.script, first.route.tag);
        // A sharding proxy would send all of a call to the shard of its first key.
        let sociable = |job: &Job| {
            !job.route.alone && !job.route.asking && (manner == Manner::Open || tag.is_some())
        };
        let joins =
            |job: &Job| sociable(job) && std::ptr::eq(job.script, script) && job.route.tag == tag;
        calls.push(if !sociable(first) {
            vec![jobs.remove(0)]
        } else if jobs.iter().all(joins) {
            std::mem::take(&mut jobs)
        } else {
            jobs.extract_if(.., |job| joins(job)).collect()
        });
    }
    calls
}

fn settling(kind: FaultKind) -> Fault {
    Fault::new(kind, "the server has just been restarted or replaced")
}

fn fail(jobs: impl IntoIterator<Item = Job>, fault: &Fault) {
    jobs.into_iter().for_each(|job| job.fail(fault.clone()));
}
