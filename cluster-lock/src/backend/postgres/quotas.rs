//! Requests on quotas, as jobs for `sql/quotas.sql`.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::types::Type;

use super::connection::{Connection, NEAR, Parameter, TIMEOUT, micros};
use super::dial::Socket;
use super::keys::Keys;
use super::quota_log::{Outcome, Replay, write_refund, write_spend};
use crate::backend::batcher::Execute;
use crate::backend::{Fault, Rate, Reply, Resource, Spending, Usage};

/// A log with this many requests is replaced by a snapshot.
const COMPACT_FROM: usize = 16;

pub struct Job {
    resource: Vec<u8>,
    rate: Rate,
    request: Request,
}

enum Request {
    Spend { calls: u32, reply: Reply<Spending> },
    Refund { units: u32, reply: Reply<Usage> },
}

pub fn spend(keys: &Keys, of: &Resource, rate: &Rate, calls: u32, reply: Reply<Spending>) -> Job {
    Job { resource: keys.of_quota(of, rate), rate: *rate, request: Request::Spend { calls, reply } }
}

pub fn refund(keys: &Keys, of: &Resource, rate: &Rate, units: u32, reply: Reply<Usage>) -> Job {
    Job {
        resource: keys.of_quota(of, rate),
        rate: *rate,
        request: Request::Refund { units, reply },
    }
}

impl Job {
    /// Appends its record, and gives the longest that the effect of that can last.
    fn write(&self, log: &mut Vec<u8>) -> Duration {
        let Rate { per, burst, limit, .. } = self.rate;
        match self.request {
            Request::Spend { calls, .. } => {
                write_spend(&self.rate, calls, log);
                per.saturating_mul(burst.div_ceil(limit))
            }
            Request::Refund { units, .. } => {
                write_refund(&self.rate, units, log);
                Duration::ZERO
            }
        }
    }

    fn is_awaited(&self) -> bool {
        match &self.request {
            Request::Spend { reply, .. } => reply.is_awaited(),
            Request::Refund { reply, .. } => reply.is_awaited(),
        }
    }

    fn answer(self, outcome: Outcome) {
        match (self.request, outcome) {
            (Request::Spend { reply, .. }, Outcome::Spent(it)) => reply.send(Ok(it)),
            (Request::Refund { reply, .. }, Outcome::Refunded(it)) => reply.send(Ok(it)),
            // A reply that is dropped reports an unknown outcome.
            _ => {}
        }
    }

    fn fail(self, fault: &Fault) {
        match self.request {
            Request::Spend { reply, .. } => reply.send(Err(fault.clone())),
            Request::Refund { reply, .. } => reply.send(Err(fault.clone())),
        }
    }
}

pub struct Quotas(pub Arc<Connection>);

/// The arguments of `compact`.
#[derive(Default)]
struct Compaction {
    resources: Vec<Vec<u8>>,
    starts: Vec<Vec<u8>>,
    snapshots: Vec<Vec<u8>>,
}

impl Execute for Quotas {
    type Job = Job;
    const BATCH: usize = 128;
    const NEAR: Duration = NEAR;

    fn can_pipeline(&self) -> bool {
        self.0.can_pipeline()
    }

    async fn execute(&self, mut jobs: Vec<Job>) {
        let fail = |jobs: Vec<Job>, fault| jobs.into_iter().for_each(|job| job.fail(&fault));
        let socket = match self.0.socket().await {
            Ok(socket) => socket,
            Err(fault) => return fail(jobs, fault),
        };
        jobs.retain(Job::is_awaited);
        jobs.sort_by(|a, b| a.resource.cmp(&b.resource));
        let (outcomes, compaction) = match self.append(&socket, &mut jobs).await {
            Ok(appended) => appended,
            Err(fault) => return fail(jobs, fault),
        };
        let answer = async {
            for (job, outcome) in jobs.into_iter().zip(outcomes) {
                match outcome {
                    Some(outcome) => job.answer(outcome),
                    None => job.fail(&self.0.address.garbled()),
                }
            }
        };
        // The compaction leaves first, since the process may exit as soon as it has its answer.
        tokio::join!(biased; self.compact(&socket, compaction), answer);
    }
}

impl Quotas {
    /// An outcome for each of the sorted `jobs`, or `None` where the log cannot be read.
    async fn append(
        &self,
        socket: &Socket,
        jobs: &mut [Job],
    ) -> Result<(Vec<Option<Outcome>>, Compaction), Fault> {
        let same_quota = |a: &Job, b: &Job| a.resource == b.resource;
        let (mut resources, mut requests, mut lifetimes) = (Vec::new(), Vec::new(), Vec::new());
        for jobs in jobs.chunk_by(same_quota) {
            let mut log = Vec::new();
            lifetimes.extend(jobs.iter().map(|job| micros(job.write(&mut log))).max());
            resources.push(&jobs[0].resource);
            requests.push(log);
        }
        let parameters: [Parameter; 3] = [
            (&resources, Type::BYTEA_ARRAY),
            (&requests, Type::BYTEA_ARRAY),
            (&lifetimes, Type::INT8_ARRAY),
        ];
        let call = "call cluster_lock.append($1, $2, $3, null)";
        let rows = self.0.query(socket, TIMEOUT, call, &parameters).await?;
        let logs: Option<Vec<&[u8]>> = rows.first().and_then(|row| row.try_get(0).ok());

        let (mut outcomes, mut compaction) = (Vec::new(), Compaction::default());
        for (jobs, log) in jobs.chunk_by(same_quota).zip(logs.unwrap_or_default()) {
            let replay = Replay::of(log, &jobs[0].rate).ok();
            let Some(replay) = replay.filter(|it| it.outcomes.len() >= jobs.len()) else {
                outcomes.extend(jobs.iter().map(|_| None));
                continue;
            };
            let ours = &replay.outcomes[replay.outcomes.len() - jobs.len()..];
            outcomes.extend(ours.iter().copied().map(Some));
            if replay.outcomes.len() >= COMPACT_FROM {
                compaction.resources.push(jobs[0].resource.clone());
                compaction.starts.push(log.to_vec());
                compaction.snapshots.push(replay.snapshot());
            }
        }
        Ok((outcomes, compaction))
    }

    /// If this fails, the next request on each quota tries again.
    async fn compact(
        &self,
        socket: &Socket,
        Compaction { resources, starts, snapshots }: Compaction,
    ) {
        if !resources.is_empty() {
            let parameters =
                [&resources, &starts, &snapshots].map(|it| (it as _, Type::BYTEA_ARRAY));
            let call = "call cluster_lock.compact($1, $2, $3)";
            _ = self.0.query(socket, TIMEOUT, call, &parameters).await;
        }
    }
}
