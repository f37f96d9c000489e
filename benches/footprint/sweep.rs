//! What many keys leave behind in PostgreSQL, and whether calls are slower for it.

use std::env;
use std::time::{Duration, Instant};

use anyhow::Result;
use cluster_lock::{cluster_lock, fencing_token, rate_limit};
use tokio::time::sleep;
use tokio_postgres::{Client, NoTls};

use crate::probes::{call_each, pass};
use crate::protocol::Figures;
use crate::protocol::Metric::*;

/// After this long, the rows that are left are reported.
const LONGEST_SWEEP: Duration = Duration::from_secs(120);
const LOOK_EVERY: Duration = Duration::from_millis(500);

const SAMPLES: u64 = 5;

pub async fn run(keys: u64) -> Result<Figures> {
    let (database, connection) =
        tokio_postgres::connect(&env::var("CLUSTER_LOCK_URL")?, NoTls).await?;
    tokio::spawn(connection);

    let sample = keys / 20;
    let before = rate(keys, sample).await?;
    call_each(0..keys, visit).await?;

    let start = Instant::now();
    while start.elapsed() < LONGEST_SWEEP
        && rows(&database, "tickets").await? + rows(&database, "quotas").await? > 0.0
    {
        // An idle client sends nothing, so it would not sweep either.
        pass(0).await?;
        sleep(LOOK_EVERY).await;
    }
    let mut figures = Figures::from([(RateBefore, before), (Sweep, start.elapsed().as_secs_f64())]);

    database.batch_execute("VACUUM").await?;
    let tables = [
        (TicketRows, "tickets"),
        (QuotaRows, "quotas"),
        (FenceRows, "fence"),
        (MarkerRows, "marker"),
    ];
    for (metric, table) in tables {
        figures.insert(metric, rows(&database, table).await?);
    }
    figures.insert(RateAfter, rate(keys + SAMPLES * sample, sample).await?);
    Ok(figures)
}

/// Writes to each table that grows with the keys.
#[cluster_lock("'job:' + id")]
async fn visit(id: u64) -> Result<()> {
    if id.is_multiple_of(10) {
        spend(id).await?;
    }
    if id.is_multiple_of(1000) {
        fencing_token().await?;
    }
    Ok(())
}

#[rate_limit("id", limit = 1, per = 1)]
async fn spend(id: u64) -> Result<()> {
    Ok(())
}

/// The median of a few samples, in calls a second on new keys from `first` on.
async fn rate(first: u64, sample: u64) -> Result<f64> {
    let mut rates = Vec::new();
    for from in (0..SAMPLES).map(|index| first + index * sample) {
        let start = Instant::now();
        call_each(from..from + sample, pass).await?;
        rates.push(sample as f64 / start.elapsed().as_secs_f64());
    }
    rates.sort_by(f64::total_cmp);
    Ok(rates[rates.len() / 2])
}

async fn rows(database: &Client, table: &str) -> Result<f64> {
    let count = format!("SELECT count(*) FROM cluster_lock.{table}");
    Ok(database.query_one(&count, &[]).await?.get::<_, i64>(0) as f64)
}
