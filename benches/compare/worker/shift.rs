//! One process's part in a timed run.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::call::Workplace;
use super::routine::{Caller, Progress, Record, Routine};
use super::{forever, ours, peers, postgres_peers, say};
use crate::plan::{Contender, Load};

#[derive(Serialize, Deserialize)]
pub struct Shift {
    pub contender: Contender,
    pub load: Load,
    pub span: Duration,
    /// This process's number, from 0.
    pub process: u64,
    /// What every key begins with.
    pub stem: String,
    /// The URL of the Redis that keeps the counters.
    pub store: String,
    /// The `cluster-lock` program.
    pub cli: Option<PathBuf>,
}

/// What one process did.
#[derive(Serialize, Deserialize)]
pub struct Tally {
    /// Each task's progress after the lead-in, and at the end.
    pub tasks: Vec<(Progress, Progress)>,
    pub all_calls: u64,
    /// Until the last call had ended.
    pub took: Duration,
    pub p99_wait: Duration,
}

impl Shift {
    /// Gets ready, hears when to start, and says its tally.
    pub async fn work(self) -> Result<()> {
        let place =
            forever(Workplace::open(self.contender, self.load, &self.stem, &self.store).await?);
        let routine = self.routine().await?;
        routine.warm_up(place, self.process).await?;
        say(Ok(()));

        let start = hear_start()?;
        let first_task = self.process * self.load.tasks;
        let tasks: Vec<_> = (first_task..first_task + self.load.tasks)
            .map(|task| routine.spawn(Caller::new(place, task, start, self.span)))
            .collect();
        let mut records = Vec::new();
        for task in tasks {
            records.push(task.await??);
        }
        say(Ok(Tally::of(&records, start.elapsed())?));
        Ok(())
    }

    async fn routine(&self) -> Result<Routine> {
        let url = std::env::var("CLUSTER_LOCK_URL")?;
        match self.contender {
            Contender::Ours(feature, interface) => {
                ours::routine(feature, interface, self.cli.as_deref())
            }
            Contender::Rslock => peers::rslock(&url),
            Contender::AsyncRedisLock => peers::async_redis_lock(&url).await,
            Contender::Distkit => peers::distkit(&url).await,
            Contender::BareCommands => peers::bare_commands(&url).await,
            Contender::ScriptPerCall { spent } => peers::script_per_call(&url, spent).await,
            Contender::TokioMutex => Ok(peers::tokio_mutex()),
            Contender::ZooKeeperRecipe => peers::zookeeper_recipe(&url).await,
            Contender::AdvisoryLock => postgres_peers::advisory_lock(&url).await,
            Contender::LeaseRow => postgres_peers::lease_row(&url).await,
        }
    }
}

/// Blocks until the moment that the driver names to all workers, and returns it.
fn hear_start() -> Result<Instant> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let start: SystemTime = serde_json::from_str(&line)?;
    std::thread::sleep(start.duration_since(SystemTime::now()).unwrap_or_default());
    Ok(Instant::now() - start.elapsed().unwrap_or_default())
}

impl Tally {
    fn of(records: &[Record], took: Duration) -> Result<Self> {
        let mut waits = records[0].waits.clone();
        for record in &records[1..] {
            waits.add(&record.waits)?;
        }
        let progress = |record: &Record| (record.after_lead_in, record.at_the_end);
        Ok(Self {
            tasks: records.iter().map(progress).collect(),
            all_calls: records.iter().map(|record| record.all_calls).sum(),
            took,
            p99_wait: Duration::from_micros(waits.value_at_quantile(0.99)),
        })
    }
}
