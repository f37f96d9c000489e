//! One process with more work than it or its Redis can keep up with.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result};
use cluster_lock::{Client, Error, cluster_lock};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{interval, sleep, timeout};

use super::say;
use crate::plan::Overload;
use crate::protocol::{Figures, Metric};

/// The locks that are held through an outage.
const HOLDERS: u64 = 20;
const DEFAULT_LEASE: Duration = Duration::from_secs(30);

/// A pause shows only in a body that is woken, so this many are, at this interval.
const SAMPLE: u64 = 1000;
const WAKE_EVERY: Duration = Duration::from_millis(50);

/// A process that needs longer for any step has collapsed.
const LONGEST_STEP: Duration = Duration::from_secs(120);

/// Tasks wait here until it is closed.
static GATE: Semaphore = Semaphore::const_new(0);
/// The holders that have entered, or have been refused.
static ANSWERED: AtomicU64 = AtomicU64::new(0);
static PAUSED: AtomicU64 = AtomicU64::new(0);
static REFUSED: AtomicU64 = AtomicU64::new(0);
/// The calls made before the end of an outage that have not ended.
static BACKLOG: AtomicU64 = AtomicU64::new(0);

pub async fn work(overload: Overload) -> Result<()> {
    // Neither connecting nor the restart pause is part of any figure.
    pass(u64::MAX).await?;
    let mut figures = match overload {
        Overload::Outage { calls_a_second, seconds, .. } => outage(calls_a_second, seconds).await,
        Overload::Held { locks, seconds } => held(locks, seconds).await,
        Overload::Burst(calls) => burst(calls).await,
    }?;
    figures.insert(Metric::Refused, REFUSED.load(Relaxed) as f64);
    figures.insert(Metric::PeakMemory, peak_memory()?);
    say(Ok(figures));
    Ok(())
}

/// Says when the outage may begin, and hears when it has ended.
async fn outage(calls_a_second: u64, seconds: u64) -> Result<Figures> {
    // A lease is sure to outlast an outage of half its length.
    let holders = take(HOLDERS, DEFAULT_LEASE.max(Duration::from_secs(2 * seconds))).await?;
    say(Ok(()));
    let back = spawn_blocking(|| io::stdin().read_line(&mut String::new()).map(|_| Instant::now()));

    let (start, mut made) = (Instant::now(), 0);
    let mut pace = interval(Duration::from_millis(1));
    let load = async {
        while !back.is_finished() || BACKLOG.load(Relaxed) > 0 {
            pace.tick().await;
            let due = (start.elapsed().as_secs_f64() * calls_a_second as f64) as u64;
            let weight = u64::from(!back.is_finished());
            for id in std::mem::replace(&mut made, due)..due {
                BACKLOG.fetch_add(weight, Relaxed);
                tokio::spawn(async move {
                    call(id).await;
                    BACKLOG.fetch_sub(weight, Relaxed);
                });
            }
        }
    };
    let drained = timeout(Duration::from_secs(seconds) + LONGEST_STEP, load).await;
    drained.with_context(|| format!("{} calls never ended", BACKLOG.load(Relaxed)))?;
    let drain = back.await??.elapsed().as_secs_f64();
    Ok([(Metric::Drain, drain), (Metric::Lost, release(holders).await?)].into())
}

async fn held(locks: u64, seconds: u64) -> Result<Figures> {
    let holders = take(locks, DEFAULT_LEASE).await?;
    sleep(Duration::from_secs(seconds)).await;
    let paused = PAUSED.load(Relaxed) as f64;
    Ok([(Metric::Paused, paused), (Metric::Lost, release(holders).await?)].into())
}

async fn burst(calls: u64) -> Result<Figures> {
    let call_at_the_signal = |id| async move {
        GATE.acquire().await.ok();
        call(id).await;
    };
    let tasks: JoinSet<_> = (0..calls).map(call_at_the_signal).collect();
    let start = Instant::now();
    GATE.close();
    timeout(LONGEST_STEP, tasks.join_all()).await.context("some calls never ended")?;
    Ok([(Metric::TimeEach, start.elapsed().as_secs_f64() / calls as f64)].into())
}

#[cluster_lock("'job:' + id")]
async fn pass(id: u64) -> Result<(), Error> {
    Ok(())
}

async fn call(id: u64) {
    if pass(id).await.is_err() {
        REFUSED.fetch_add(1, Relaxed);
    }
}

/// Starts holders, each of which returns whether it lost its lock.
async fn take(locks: u64, lease: Duration) -> Result<JoinSet<bool>> {
    let (client, step) = (Client::global()?, locks.div_ceil(SAMPLE));
    let holders = (0..locks).map(|id| hold(client, id, lease, id % step == 0)).collect();
    let all_answered = async {
        while ANSWERED.load(Relaxed) < locks {
            sleep(WAKE_EVERY).await;
        }
    };
    timeout(LONGEST_STEP, all_answered).await.context("some locks were never taken")?;
    Ok(holders)
}

/// Returns how many had lost their locks.
async fn release(holders: JoinSet<bool>) -> Result<f64> {
    GATE.close();
    let lost = timeout(LONGEST_STEP, holders.join_all()).await.context("a holder never ended")?;
    Ok(lost.into_iter().filter(|&lost| lost).count() as f64)
}

async fn hold(client: &Client, id: u64, lease: Duration, sampled: bool) -> bool {
    let body_polled = AtomicBool::new(false);
    let body = async {
        ANSWERED.fetch_add(1, Relaxed);
        let mut stay = pin!(async {
            while sampled && !GATE.is_closed() {
                sleep(WAKE_EVERY).await;
            }
            GATE.acquire().await.ok();
        });
        poll_fn(|cx| {
            body_polled.store(true, Relaxed);
            stay.as_mut().poll(cx)
        })
        .await;
    };
    let lock = client.lock(format!("held:{id}")).lease(lease).duration("forever");
    let mut call = pin!(lock.run(body));

    // A body is paused if it has started, and a poll of its call does not reach it.
    let (mut started, mut paused) = (false, false);
    let outcome = poll_fn(|cx| {
        let outcome = call.as_mut().poll(cx);
        let reached = body_polled.swap(false, Relaxed);
        if started && !reached && !paused && outcome.is_pending() {
            paused = true;
            PAUSED.fetch_add(1, Relaxed);
        }
        started |= reached;
        outcome
    })
    .await;
    if !started {
        REFUSED.fetch_add(1, Relaxed);
        ANSWERED.fetch_add(1, Relaxed);
    }
    started && outcome.is_err()
}

/// The most memory that this process has had resident, in bytes.
fn peak_memory() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status").context("this suite needs Linux")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("no VmHWM in /proc/self/status")?.trim().parse::<f64>()? * 1024.0)
}
