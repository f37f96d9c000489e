//! Sending jobs as few script calls as may be, and judging their results.

use std::time::Duration;

use futures_util::FutureExt;
use redis::{Cmd, Value};
use smallvec::SmallVec;

use super::reconnect::Connection;
use super::subscriber::Subscriber;
use crate::backend::redis::dial::{Info, InfoSupport};
use crate::backend::redis::fault;
use crate::backend::redis::lacks::Lack;
use crate::backend::redis::primary::{Policy, Socket};
use crate::backend::redis::replication::Stake;
use crate::backend::redis::script::{Job, Receipt, call, marker};
use crate::backend::{Fault, FaultKind};
use crate::runtime::{Clock, Moment, fan_out};

/// How long replicas or a majority have to confirm. A request is sent again after a second.
pub(super) const CONFIRM_WITHIN: Duration = Duration::from_millis(800);

/// The jobs of each script call.
type Calls = SmallVec<[Vec<Job>; 1]>;

pub(super) struct RoundTrip<'a> {
    connection: &'a Connection,
    subscriber: &'a Subscriber,
    socket: Socket,
    policy: Policy,
    timeout: Duration,
    /// The calls are followed by `WAIT` for this many replicas, unless it is 0.
    wait_for: u32,
    was_listening: bool,
}

/// The policy once the replies have come and how many replicas have the writes, or why no success
/// of the round trip counts.
type Outcome = Result<(Policy, u32), Fault>;

/// Jobs that met the restart pause, with what the script said about the marker.
type Paused = Vec<(Job, Option<Duration>, Fault)>;

impl<'a> RoundTrip<'a> {
    pub async fn new(
        connection: &'a Connection,
        subscriber: &'a Subscriber,
        timeout: Duration,
    ) -> Result<Self, Fault> {
        let socket = connection.socket(timeout).await?;
        let policy = connection.primary.policy(&socket, Clock::Real.now())?;
        let was_listening = subscriber.is_listening();
        Ok(Self { connection, subscriber, socket, policy, timeout, wait_for: 0, was_listening })
    }

    /// How many replicas must confirm the job, or `None` if it has to wait for a majority.
    pub fn replicas_for(&self, job: &Job) -> Option<u32> {
        Some(self.policy.replication.requirement(job.stake)?.replicas)
    }

    pub fn with_wait(self, jobs: &[Job]) -> Self {
        let wait_for = jobs.iter().filter_map(|job| self.replicas_for(job)).max().unwrap_or(0);
        Self { wait_for, timeout: self.timeout + CONFIRM_WITHIN, ..self }
    }

    pub async fn run(&self, jobs: Vec<Job>) {
        let (mut calls, mut paused, mut with_source) = (self.group(jobs), Vec::new(), false);
        while !calls.is_empty() {
            calls = self.exchange(calls, with_source, &mut paused).await;
            with_source = true;
        }
        if !paused.is_empty() {
            self.recover(paused).boxed().await;
        }
    }

    fn group(&self, jobs: Vec<Job>) -> Calls {
        // A sharding proxy may send all of a call to the shard of its first key.
        let may_shard =
            self.socket.info != InfoSupport::Answers && self.policy.replication.quorum.is_none();
        group(jobs, !may_shard && !self.connection.primary.context.lacks.has(Lack::Batches))
    }

    /// Gives back the calls whose script the server does not know, and those that have to be split.
    async fn exchange(&self, calls: Calls, with_source: bool, paused: &mut Paused) -> Calls {
        let Self { connection, socket, policy, .. } = self;
        // A claim that is handed over has nothing to back it but the primary's word.
        let starts_at_once =
            policy.replication.quorum.is_none() && policy.replication.wanted() == 0;
        let (keys, inbox) =
            (&connection.primary.context.keys, self.subscriber.inbox(starts_at_once));

        let mut commands = SmallVec::<[Cmd; 1]>::new();
        for jobs in &calls {
            commands.extend(jobs[0].route.asking.then(|| redis::cmd("ASKING")));
            commands.push(call::encode(jobs, with_source, keys, inbox, &policy.marker));
        }
        if self.wait_for > 0 {
            let millis = CONFIRM_WITHIN.as_millis() as u64;
            commands.push(redis::cmd("WAIT").arg(self.wait_for).arg(millis).take());
        }
        commands.extend(policy.survey_is_due.then(|| redis::cmd("INFO")));

        let mut replies = match connection.send(socket, commands, self.timeout).await {
            Ok(replies) => replies,
            Err(fault) => {
                fail(calls.into_iter().flatten(), &fault);
                return Calls::new();
            }
        };
        match policy.survey_is_due.then(|| replies.pop().map(redis::from_redis_value)).flatten() {
            Some(Ok(info)) => connection.primary.survey(socket, &Info(info)),
            // The right to `INFO` may be gone, which a new handshake would find out.
            Some(Err(_)) => connection.discard(socket),
            None => {}
        }
        let outcome = self.outcome(replies.last());

        let (mut replies, mut again) = (replies.into_iter(), Calls::new());
        for jobs in calls {
            match replies.nth(jobs[0].route.asking.into()).unwrap_or(Value::Nil) {
                Value::ServerError(error) if error.code() == "NOSCRIPT" && !with_source => {
                    again.push(jobs)
                }
                Value::ServerError(error)
                    if jobs.len() > 1 && fault::words(&error).contains("CROSSSLOT") =>
                {
                    connection
                        .primary
                        .context
                        .lacks
                        .note(Lack::Batches, &connection.primary.locator);
                    again.extend(self.group(jobs));
                }
                reply => self.finish(jobs, reply, &outcome, paused),
            }
        }
        again
    }

    /// It goes by what is known now, since this very round trip may have shown a promotion.
    fn outcome(&self, last_reply: Option<&Value>) -> Outcome {
        let primary = &self.connection.primary;
        let acknowledged = match last_reply.filter(|_| self.wait_for > 0) {
            Some(Value::Int(replicas)) => *replicas as u32,
            Some(Value::ServerError(error))
                if fault::is_unsupported(&fault::words(error))
                    && primary.context.address.replicas.is_none() =>
            {
                primary.context.lacks.note(Lack::Wait, &primary.locator);
                0
            }
            Some(Value::ServerError(error)) if fault::is_denial(&fault::words(error)) => {
                let cure = "allow it, or set the number of replicas to 0";
                let cause = format!("{} refuses WAIT; {cure}", primary.locator);
                return Err(fault::rejected("replicas", cause));
            }
            _ => 0,
        };
        let policy = primary.policy(&self.socket, self.policy.replication.now).ok();
        let policy = policy.filter(|it| it.marker.identity == self.policy.marker.identity);
        Ok((policy.ok_or_else(|| fault::replaced(FaultKind::Unknown))?, acknowledged))
    }

    /// When a success dates from, or why it does not count.
    fn judge(&self, stake: Stake, outcome: &Outcome) -> Result<Moment, Fault> {
        let (policy, acknowledged) = outcome.as_ref().map_err(Fault::clone)?;
        match policy.replication.requirement(stake) {
            Some(required) if *acknowledged >= required.replicas => Ok(required.as_of),
            _ => Err(fault::unconfirmed(FaultKind::Unknown, &self.connection.primary.locator)),
        }
    }

    /// Gives each job of a call its result, but for those that met the restart pause.
    fn finish(&self, jobs: Vec<Job>, reply: Value, outcome: &Outcome, paused: &mut Paused) {
        let (primary, locator) = (&self.connection.primary, &self.connection.primary.locator);
        let refused = |message: &str| self.connection.refused(&self.socket, message);
        if let Value::ServerError(error) = &reply {
            let jobs = locator.reroute(jobs, &reply);
            if !jobs.is_empty() {
                locator.recheck();
                fail(jobs, &refused(&fault::words(error)));
            }
            return;
        }
        let Some(results) = call::results(reply, jobs.len()) else {
            return fail(jobs, &fault::garbled());
        };
        let mut answered = Vec::with_capacity(jobs.len());
        for (job, result) in jobs.into_iter().zip(results) {
            let judged = match &result {
                Value::BulkString(text) if text.starts_with(b"-") => {
                    let fault = refused(&String::from_utf8_lossy(&text[1..]));
                    Err(fault::of_job(primary.setting(), fault, &job.key(&primary.context.keys)))
                }
                Value::BulkString(text) if text.starts_with(b"!") => {
                    // An obstacle that will outlast the pause is the better cause to give.
                    let obstacle = self.judge(job.stake, outcome).err();
                    let fault =
                        obstacle.map_or_else(|| fault::recovering(locator), fault::not_carried_out);
                    paused.push((job, marker::pause_left(text), fault));
                    continue;
                }
                Value::Int(1..) | Value::Array(_) if job.stake != Stake::Nothing => {
                    self.judge(job.stake, outcome)
                }
                _ => Ok(Moment::NEVER),
            };
            let waits = job.queues && matches!(result, Value::BulkString(_));
            let listening = waits && self.subscriber.expect() && self.was_listening;
            match (judged, &result) {
                (Err(fault), _) => job.fail(fault),
                // An array may name the next step of a job whose slot is being moved.
                (Ok(as_of), Value::Array(_)) => {
                    let job = locator.reroute(vec![job], &result).pop();
                    answered.extend(job.map(|job| (job, result, Receipt { listening, as_of })));
                }
                (Ok(as_of), _) => answered.push((job, result, Receipt { listening, as_of })),
            }
        }
        fan_out(answered, |(job, result, receipt)| job.finish(&result, receipt));
    }

    /// Sees that the restart pause is running, and has the jobs ask again later.
    async fn recover(&self, paused: Paused) {
        let primary = &self.connection.primary;
        let mut failure = None;
        let unmarked = paused.iter().position(|it| !primary.note_pause(&self.socket, it.1));
        if let Some(at) = unmarked {
            failure = self
                .ensure_marker(&paused[at].0.key(&primary.context.keys))
                .await
                .err()
                .map(fault::not_carried_out);
        }
        paused.into_iter().for_each(|(job, _, fault)| job.fail(failure.clone().unwrap_or(fault)));
    }

    /// The old primary's holders stop only once a majority names this one, so the pause begins no
    /// sooner. The identity is read anew, or clients that are out of date would overwrite the
    /// marker for ever.
    async fn ensure_marker(&self, key: &[u8]) -> Result<(), Fault> {
        let Self { connection, socket, .. } = self;
        let primary = &connection.primary;
        primary.await_quorum(CONFIRM_WITHIN).await?;
        if socket.info == InfoSupport::Answers {
            primary.survey(socket, &Info(connection.query(socket, redis::cmd("INFO")).await?));
        }
        let identity = primary.policy(socket, Clock::Real.now())?.marker.identity;
        let tags = primary.locator.marker_tags()?;
        let ensure = |key| marker::ensure(&primary.context.keys, identity, key, &tags);
        // A cluster would redirect a call for a key whose slot is being moved, so it is given a key
        // only if it insists on one.
        let is_cluster = !tags[0].is_empty();
        let mut marker = connection.query(socket, ensure((!is_cluster).then_some(key))).await;
        if is_cluster && marker.as_ref().is_err_and(Fault::is_final) {
            marker = connection.query(socket, ensure(Some(key))).await;
        }
        primary.note_marker(socket, marker?);
        Ok(())
    }
}

fn group(mut jobs: Vec<Job>, batches: bool) -> Calls {
    let mut calls = Calls::new();
    while let Some(first) = jobs.first() {
        let (script, tag) = (first.script, first.route.tag);
        let can_share = |job: &Job| batches && !job.route.alone && !job.route.asking;
        let joins =
            |job: &Job| can_share(job) && std::ptr::eq(job.script, script) && job.route.tag == tag;
        calls.push(if !can_share(first) {
            vec![jobs.remove(0)]
        } else if jobs.iter().all(joins) {
            std::mem::take(&mut jobs)
        } else {
            jobs.extract_if(.., |job| joins(job)).collect()
        });
    }
    calls
}

pub(super) fn fail(jobs: impl IntoIterator<Item = Job>, fault: &Fault) {
    jobs.into_iter().for_each(|job| job.fail(fault.clone()));
}
