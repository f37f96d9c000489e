//! 100 buyers race for a stock of 10,000: first without the attribute, then with it.
//!
//! ```text
//! cargo run --example flash_sale
//! ```
//!
//! The locks live at `CLUSTER_LOCK_URL`, or else in a `redis-server` that the example starts for
//! itself, or else in memory. The attribute is in `shop.rs`.

mod backend;
mod shop;

use std::env;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::process::Command;

use backend::Backend;
use shop::Shop;

const STOCK: u32 = 10_000;
const BUYERS: u32 = 100;
const PROCESSES: u32 = 4;
/// Together the buyers want more than there is.
const ORDERS_EACH: u32 = 120;

#[tokio::main]
async fn main() -> Result<()> {
    if let [_, role, guarded, path] = &env::args().collect::<Vec<_>>()[..]
        && role == "buyers"
    {
        let sold = buyers(&Shop::at(path), BUYERS / PROCESSES, guarded.parse()?).await?;
        print!("{sold}");
        return Ok(());
    }

    let folder = tempfile::tempdir()?;
    let backend = Backend::choose(folder.path()).await?;
    let crowd = if backend.is_shared() {
        format!("{PROCESSES} processes")
    } else {
        "one process".to_owned()
    };
    println!("Locks: {}", backend.description);
    println!("{BUYERS} buyers in {crowd} race for a stock of {STOCK}.\n");

    let shop = Shop::at(folder.path().join("stock"));
    sale("without the attribute", &shop, &backend, false).await?;
    let total = sale("with #[cluster_lock]", &shop, &backend, true).await?;
    ensure!(total == STOCK, "the lock did not protect the stock");
    Ok(())
}

/// Runs one sale, reports on it, and returns sold + left.
async fn sale(title: &str, shop: &Shop, backend: &Backend, guarded: bool) -> Result<u32> {
    shop.restock(STOCK).await?;
    let start = Instant::now();
    let sold = if backend.is_shared() {
        let processes = (0..PROCESSES).map(|_| buyers_in_a_process(shop, backend, guarded));
        try_join_all(processes).await?.iter().sum()
    } else {
        buyers(shop, BUYERS, guarded).await?
    };
    let left = shop.stock().await?;
    let total = sold + left;
    let verdict = match sold.saturating_sub(STOCK) {
        _ if total == STOCK => "correct".to_owned(),
        0 => "the books are wrong".to_owned(),
        extra => format!("oversold by {extra}"),
    };
    println!(
        "{title:<22} sold {sold:>5} + left {left:>5} = {total:>5}  {verdict} ({:.1?})",
        start.elapsed()
    );
    Ok(total)
}

/// Lets `count` buyers order at the same time, and returns how many items they got.
async fn buyers(shop: &Shop, count: u32, guarded: bool) -> Result<u32> {
    let buyer = async || {
        let mut bought = 0;
        for _ in 0..ORDERS_EACH {
            let sold = if guarded { shop.sell().await? } else { shop.sell_unguarded().await? };
            bought += u32::from(sold);
        }
        anyhow::Ok(bought)
    };
    Ok(try_join_all((0..count).map(|_| buyer())).await?.iter().sum())
}

async fn buyers_in_a_process(shop: &Shop, backend: &Backend, guarded: bool) -> Result<u32> {
    let output = Command::new(env::current_exe()?)
        .args(["buyers", &guarded.to_string()])
        .arg(&shop.ledger)
        .env("CLUSTER_LOCK_URL", &backend.url)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?
        .wait_with_output()
        .await?;
    ensure!(output.status.success(), "a process of buyers failed");
    Ok(String::from_utf8(output.stdout)?.parse()?)
}
