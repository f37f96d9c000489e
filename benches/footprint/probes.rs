//! The probes. All go through the attributes, on the global client.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use cluster_lock::{cluster_lock, rate_limit};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::gauges::{Redis, cpu_during, heap};
use crate::protocol::Metric::*;
use crate::protocol::{Figures, Probe};
use crate::sweep;

/// Long enough for background work that follows a call to end.
const SETTLE: Duration = Duration::from_secs(2);
const READ_EVERY: Duration = Duration::from_millis(50);

/// Bodies wait here until it is closed.
static GATE: Semaphore = Semaphore::const_new(0);
static ASKED: AtomicU64 = AtomicU64::new(0);
static ENTERED: AtomicU64 = AtomicU64::new(0);

#[cluster_lock("'job:' + id")]
pub async fn pass(id: u64) -> Result<()> {
    Ok(())
}

#[cluster_lock("'job:' + id")]
async fn stay(id: u64) -> Result<()> {
    ENTERED.fetch_add(1, Relaxed);
    GATE.acquire().await.ok();
    Ok(())
}

#[cluster_lock(keys = 0..length)]
async fn pass_all(length: u64) -> Result<()> {
    Ok(())
}

#[rate_limit(limit = limit, per = 2, cost = limit / 1000)]
async fn spend(limit: u32) -> Result<()> {
    Ok(())
}

pub async fn run(probe: Probe) -> Result<Figures> {
    // Neither connecting nor the restart pause is part of any figure.
    pass(0).await?;
    match probe {
        Probe::Held { locks, seconds } => held(locks, Duration::from_secs(seconds)).await,
        Probe::Waiters(count) => waiters(count).await,
        Probe::List(length) => list(length).await,
        Probe::Churn(keys) => churn(keys).await,
        Probe::Sliding(limit) => sliding(limit).await,
        Probe::Idle => idle().await,
        Probe::Sweep(keys) => sweep::run(keys).await,
    }
}

async fn held(locks: u64, span: Duration) -> Result<Figures> {
    let mut crowd = Crowd::gather(locks, |id| id).await;
    let taking = crowd.until(&ENTERED, locks).await?;
    // Renewals come in waves, and take memory while they are under way.
    let reading = |_| {
        thread::sleep(READ_EVERY);
        crowd.bytes_each()
    };
    let readings = 0..span.as_millis() / READ_EVERY.as_millis();
    let hold = || cpu_during(|| readings.map(reading).collect::<Vec<_>>());
    let (redis_cpu, ours) = Redis::connect()?.cpu_during(hold)?;
    let (cpu, mut bytes) = ours?;
    bytes.sort_by(f64::total_cmp);
    let (median, most) = (bytes[bytes.len() / 2], bytes[bytes.len() - 1]);
    let freeing = crowd.let_go().await?;
    let time = (taking + freeing).as_secs_f64() / locks as f64;
    Ok([
        (TimeEach, time),
        (BytesEach, median),
        (MostBytesEach, most),
        (Cpu, cpu),
        (RedisCpu, redis_cpu),
    ]
    .into())
}

async fn waiters(count: u64) -> Result<Figures> {
    let mut crowd = Crowd::gather(count, |_| 0).await;
    let queueing = crowd.until(&ASKED, count).await?;
    crowd.until(&ENTERED, 1).await?;
    let bytes = crowd.bytes_each();
    let time = (queueing + crowd.let_go().await?).as_secs_f64() / count as f64;
    Ok([(TimeEach, time), (BytesEach, bytes)].into())
}

async fn list(length: u64) -> Result<Figures> {
    const KEYS: u64 = 5000;
    let start = Instant::now();
    for _ in 0..KEYS / length {
        tokio::spawn(pass_all(length)).await??;
    }
    Ok([(TimeEach, start.elapsed().as_secs_f64() / KEYS as f64)].into())
}

/// Makes one call for each of `ids`, from 256 tasks.
pub async fn call_each<F>(ids: Range<u64>, call: fn(u64) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    const TASKS: usize = 256;
    let share = |first| async move {
        for id in (first..ids.end).step_by(TASKS) {
            call(id).await?;
        }
        Ok(())
    };
    finish((ids.start..).take(TASKS).map(share).collect()).await
}

async fn churn(keys: u64) -> Result<Figures> {
    call_each(0..keys, pass).await?;
    sleep(SETTLE).await;
    Ok([(Heap, heap()), (RedisKeys, Redis::connect()?.keys()?)].into())
}

async fn sliding(limit: u32) -> Result<Figures> {
    // About 670 calls in each window, of the 1,000 that fit.
    let mut pace = interval(Duration::from_millis(3));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for _ in 0..1000 {
        pace.tick().await;
        spend(limit).await?;
    }
    Ok([(RedisBytes, Redis::connect()?.bytes()?)].into())
}

async fn idle() -> Result<Figures> {
    let mut redis = Redis::connect()?;
    sleep(SETTLE).await;
    let quiet = || cpu_during(|| thread::sleep(Duration::from_secs(5)));
    let (sent, cpu) = redis.received_during(quiet)?;
    Ok([(Cpu, cpu?.0), (Sent, sent)].into())
}

/// Tasks that each call [`stay`] once.
struct Crowd {
    tasks: JoinSet<Result<()>>,
    start: Instant,
    heap_before: f64,
    /// What a task costs without the attribute.
    plain_task: f64,
}

impl Crowd {
    async fn gather(size: u64, key: fn(u64) -> u64) -> Self {
        let empty = heap();
        let mut plain: JoinSet<_> = (0..size).map(|_| GATE.acquire()).collect();
        let plain_task = (heap() - empty) / size as f64;
        plain.shutdown().await;

        let call = |id| async move {
            ASKED.fetch_add(1, Relaxed);
            stay(key(id)).await
        };
        Self {
            plain_task,
            heap_before: heap(),
            start: Instant::now(),
            tasks: (0..size).map(call).collect(),
        }
    }

    /// Waits for `counter` to reach `count`, and returns the time since the first call.
    async fn until(&mut self, counter: &AtomicU64, count: u64) -> Result<Duration> {
        while counter.load(Relaxed) < count {
            self.tasks.try_join_next().transpose()?.transpose()?;
            sleep(Duration::from_millis(1)).await;
        }
        Ok(self.start.elapsed())
    }

    fn bytes_each(&self) -> f64 {
        (heap() - self.heap_before) / self.tasks.len() as f64 - self.plain_task
    }

    /// Opens the gate, and returns how long the calls took to end.
    async fn let_go(self) -> Result<Duration> {
        let start = Instant::now();
        GATE.close();
        finish(self.tasks).await?;
        Ok(start.elapsed())
    }
}

async fn finish(tasks: JoinSet<Result<()>>) -> Result<()> {
    tasks.join_all().await.into_iter().collect()
}
