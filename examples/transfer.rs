//! Transfers lock both accounts as one list, so opposite transfers cannot deadlock.
//!
//! ```text
//! cargo run --example transfer
//! ```
//!
//! The locks live at `CLUSTER_LOCK_URL`, or in memory if that is unset.

use std::env;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use cluster_lock::{Client, Error, cluster_lock};
use futures_util::future::try_join_all;

const ACCOUNTS: usize = 4;
const OPENING_BALANCE: i64 = 1_000;

/// Stands for a database: each read and each write is atomic, but takes a while.
struct Bank {
    balances: [AtomicI64; ACCOUNTS],
}

impl Bank {
    /// Moves the money if there is enough. Transfers between other accounts run beside it.
    #[cluster_lock(["'account:' + from", "'account:' + to"], timeout = "10s")]
    async fn transfer(&self, from: usize, to: usize, amount: i64) -> Result<bool, Error> {
        let available = self.read(from).await;
        if available >= amount {
            self.write(from, available - amount);
            self.write(to, self.read(to).await + amount);
        }
        Ok(available >= amount)
    }

    /// Audits run beside each other, but never see a transfer half done.
    #[cluster_lock(keys = (0..ACCOUNTS).map(|id| format!("account:{id}")), shared)]
    async fn audit(&self) -> Result<i64, Error> {
        let mut total = 0;
        for account in 0..ACCOUNTS {
            total += self.read(account).await;
        }
        Ok(total)
    }

    async fn read(&self, account: usize) -> i64 {
        let balance = self.balances[account].load(Relaxed);
        tokio::time::sleep(Duration::from_millis(1)).await;
        balance
    }

    fn write(&self, account: usize, balance: i64) {
        self.balances[account].store(balance, Relaxed);
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    if env::var("CLUSTER_LOCK_URL").unwrap_or_default().trim().is_empty() {
        cluster_lock::init(Client::builder().url("memory://").build()?)?;
    }
    let bank = Bank { balances: [OPENING_BALANCE; ACCOUNTS].map(AtomicI64::new) };

    // Every pair of accounts in both directions, several times over, and all at once.
    let orders = (0..160).map(|n| (n % ACCOUNTS, n / ACCOUNTS % ACCOUNTS, n as i64 * 3 % 250));
    let transfers = orders.map(|(from, to, amount)| bank.transfer(from, to, amount));
    let audits = async {
        let mut totals = Vec::new();
        for _ in 0..5 {
            totals.push(bank.audit().await?);
        }
        Ok(totals)
    };
    let (made, mut totals) = tokio::try_join!(try_join_all(transfers), audits)?;
    totals.push(bank.audit().await?);

    println!(
        "{} of {} transfers were covered",
        made.iter().filter(|&&made| made).count(),
        made.len()
    );
    println!("balances: {:?}", bank.balances);
    println!("totals that the audits saw: {totals:?}");
    ensure!(
        totals.iter().all(|&total| total == OPENING_BALANCE * ACCOUNTS as i64),
        "money was lost or made"
    );
    Ok(())
}
