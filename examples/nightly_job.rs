//! Every host's scheduler fires the same job, and it runs once.
//!
//! ```text
//! cargo run --example nightly_job
//! ```
//!
//! A plain lock is not enough: the hosts' clocks differ, so a quick job is over before the next
//! host asks. `at_least` keeps the key taken after the call returns, or its process dies.
//!
//! The locks live at `CLUSTER_LOCK_URL`, or in memory if that is unset.

use std::env;
use std::time::Duration;

use anyhow::{Result, ensure};
use cluster_lock::{Client, ClientBuilder, Error, cluster_lock};
use futures_util::future::try_join_all;
use tokio::time::sleep;

/// A machine of the fleet. Here they share a process, so each gets a client of its own.
struct Host {
    name: &'static str,
    clock_lag: Duration,
    locks: Client,
}

impl Host {
    /// `at_least` is longer than the clocks differ, and shorter than the time to the next firing.
    #[cluster_lock("'nightly-invoices'", at_least = "30s", duration = "2h", client = self.locks)]
    async fn send_invoices(&self) -> Result<(), Error> {
        println!("{}: sending the invoices", self.name);
        sleep(Duration::from_millis(10)).await;
        Ok(())
    }

    /// Whether this host was the one to run the job.
    async fn at_midnight(&self) -> Result<bool, Error> {
        sleep(self.clock_lag).await;
        match self.send_invoices().await {
            Ok(()) => Ok(true),
            Err(busy @ Error::Busy { .. }) => {
                println!("{}: skipped, {busy}", self.name);
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut settings = ClientBuilder::from_env();
    if env::var("CLUSTER_LOCK_URL").unwrap_or_default().trim().is_empty() {
        settings = settings.url("memory://");
    }
    let mut hosts = Vec::new();
    for (name, lag) in [("web-1", 0), ("web-2", 200), ("web-3", 400), ("web-4", 600)] {
        hosts.push(Host {
            name,
            clock_lag: Duration::from_millis(lag),
            locks: settings.clone().build()?,
        });
    }

    let outcomes = try_join_all(hosts.iter().map(Host::at_midnight)).await?;
    let runs = outcomes.iter().filter(|&&ran| ran).count();
    println!("{} firings, {runs} run", hosts.len());
    if runs == 0 {
        println!("Another run of this example has done the job in the last 30 s.");
    }
    ensure!(runs <= 1, "the job ran more than once");
    Ok(())
}
