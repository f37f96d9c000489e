//! One review per order, despite a double click.
//!
//! ```text
//! cargo run --example reviews
//! ```
//!
//! The locks live at `CLUSTER_LOCK_URL`, or in memory if that is unset.

use std::collections::HashMap;
use std::env;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use cluster_lock::{Client, ClientBuilder, cluster_lock};

struct Review {
    order_id: u64,
    stars: u8,
}

#[derive(Debug)]
enum Outcome {
    Saved,
    AlreadyReviewed,
}

struct ReviewService {
    locks: Client,
    table: Table,
}

impl ReviewService {
    /// Reviews of one order take turns. Those of other orders do not wait for them.
    #[cluster_lock("'review:' + review.order_id", timeout = 5, client = self.locks)]
    async fn submit(&self, review: Review) -> Result<Outcome> {
        Ok(self.check_then_insert(review).await)
    }

    /// Alone, this is a race: two requests can both check before either inserts.
    async fn check_then_insert(&self, review: Review) -> Outcome {
        if self.table.count(review.order_id).await > 0 {
            return Outcome::AlreadyReviewed;
        }
        self.table.insert(review).await;
        Outcome::Saved
    }
}

/// Stands in for a database, round trips included.
#[derive(Default)]
struct Table(Mutex<HashMap<u64, Vec<u8>>>);

impl Table {
    const ROUND_TRIP: Duration = Duration::from_millis(20);

    async fn count(&self, order_id: u64) -> usize {
        let count = self.0.lock().unwrap().get(&order_id).map_or(0, Vec::len);
        tokio::time::sleep(Self::ROUND_TRIP).await;
        count
    }

    async fn insert(&self, review: Review) {
        tokio::time::sleep(Self::ROUND_TRIP).await;
        self.0.lock().unwrap().entry(review.order_id).or_default().push(review.stars);
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut locks = ClientBuilder::from_env();
    if env::var("CLUSTER_LOCK_URL").unwrap_or_default().trim().is_empty() {
        locks = locks.url("memory://");
    }
    let service = ReviewService { locks: locks.build()?, table: Table::default() };
    let click = |order_id| Review { order_id, stars: 5 };

    let outcomes =
        tokio::join!(service.check_then_insert(click(1)), service.check_then_insert(click(1)));
    println!(
        "A double click without the lock: {outcomes:?}. Reviews: {}",
        service.table.count(1).await
    );

    let outcomes = tokio::try_join!(service.submit(click(2)), service.submit(click(2)))?;
    let reviews = service.table.count(2).await;
    println!("A double click with the lock:    {outcomes:?}. Reviews: {reviews}");

    ensure!(reviews == 1, "the order has {reviews} reviews");
    Ok(())
}
