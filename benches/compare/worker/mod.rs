//! A child process. It does one job, and lives until the driver ends it.

mod call;
mod once;
mod ours;
mod overload;
mod peers;
mod postgres_peers;
mod routine;
mod server;
mod shift;

use std::future::pending;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::runtime::Builder;

use crate::plan::{Crowd, Limiter, Overload};
pub use call::COUNTERS;
pub use once::Answers;
pub use postgres_peers::LEASE_TABLE;
pub use shift::{Shift, Tally};

/// The `max` of every concurrency limit.
const PERMITS: u32 = 10;

/// The calls a second that a rate limit allows, unless it is to be spent: more than anyone can make.
const QUOTA: u32 = 100_000_000;

#[derive(Serialize, Deserialize)]
pub enum Job {
    Call(Shift),
    Serve(Limiter),
    Overload(Overload),
    Once { crowd: Crowd, id: u32, store: String },
}

pub fn main(job: Job) -> Result<()> {
    let mut builder = match &job {
        Job::Call(shift) if shift.load.current_thread => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.enable_all().build()?.block_on(async {
        let outcome = match job {
            Job::Call(shift) => shift.work().await,
            Job::Serve(limiter) => server::serve(limiter).await,
            Job::Once { crowd, id, store } => once::work(crowd, id, &store).await,
            Job::Overload(overload) => overload::work(overload).await,
        };
        if let Err(error) = outcome {
            say::<()>(Err(format!("{error:#}")));
        }
        // Other workers may be waiting for a release that this one makes in the background.
        pending().await
    })
}

fn say<T: Serialize>(answer: Result<T, String>) {
    println!("{}", serde_json::to_string(&answer).expect("plain data"));
}

/// Lets every task borrow `value`, with no reference count to contend for.
fn forever<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
