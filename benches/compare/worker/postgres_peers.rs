//! The locks that a user of PostgreSQL would otherwise take.

use std::time::Duration;

use anyhow::Result;
use sqlx::postgres::{PgAdvisoryLock, PgPoolOptions};
use tokio_postgres::NoTls;

use super::forever;
use super::routine::Routine;

/// In each process. It is sqlx's default.
const CONNECTIONS: u32 = 10;

pub const LEASE_TABLE: &str =
    "CREATE TABLE leases (key text PRIMARY KEY, token int8 NOT NULL, expires timestamptz NOT NULL)";

/// `DO UPDATE` could take over an expired lease, but each refusal would lock the row and commit.
const TAKE: &str =
    "INSERT INTO leases VALUES ($1, $2, now() + interval '30 s') ON CONFLICT DO NOTHING";
const RELEASE: &str = "DELETE FROM leases WHERE key = $1 AND token = $2";

pub async fn advisory_lock(url: &str) -> Result<Routine> {
    // By default the pool opens connections late, and spends a round trip to test one before use.
    let options = PgPoolOptions::new()
        .min_connections(CONNECTIONS)
        .max_connections(CONNECTIONS)
        .test_before_acquire(false);
    let pool = forever(options.connect(url).await?);
    Ok(Routine::of(move |call| async move {
        let lock = PgAdvisoryLock::new(call.key.to_string());
        let guard = lock.acquire(pool.acquire().await?).await?;
        let entered = call.body().await;
        guard.release_now().await?;
        entered
    }))
}

/// A row needs no connection of its own, so calls share them, and their statements are pipelined.
pub async fn lease_row(url: &str) -> Result<Routine> {
    let mut connections = Vec::new();
    for _ in 0..CONNECTIONS {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        connections.push((client.prepare(TAKE).await?, client.prepare(RELEASE).await?, client));
    }
    let connections = forever(connections);
    Ok(Routine::of(move |call| async move {
        let (take, release, client) = &connections[call.key.id as usize % connections.len()];
        let (key, token) = (call.key.to_string(), fastrand::i64(..));
        while client.execute(take, &[&key, &token]).await? == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let entered = call.body().await;
        client.execute(release, &[&key, &token]).await?;
        entered
    }))
}
