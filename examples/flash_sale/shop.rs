//! A shop whose stock is read, checked and written back, as a row in a database would be.

use std::path::PathBuf;

use anyhow::Result;
use cluster_lock::cluster_lock;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub struct Shop {
    id: u64,
    /// The file that holds the stock. Every process uses the same one.
    pub ledger: PathBuf,
}

impl Shop {
    pub fn at(ledger: impl Into<PathBuf>) -> Self {
        Self { id: 7, ledger: ledger.into() }
    }

    /// Sells one item, if there is one. One caller a shop is inside, across every process.
    #[cluster_lock("'flash-sale:shop:' + self.id")]
    pub async fn sell(&self) -> Result<bool> {
        self.sell_unguarded().await
    }

    /// Two callers can read the same stock here, and both sell the same item.
    pub async fn sell_unguarded(&self) -> Result<bool> {
        let stock = self.stock().await?;
        if stock > 0 {
            self.restock(stock - 1).await?;
        }
        Ok(stock > 0)
    }

    pub async fn stock(&self) -> Result<u32> {
        Ok(File::open(&self.ledger).await?.read_u32().await?)
    }

    pub async fn restock(&self, stock: u32) -> Result<()> {
        // Written in place, so that a reader never finds the file empty.
        let mut file =
            File::options().write(true).create(true).truncate(false).open(&self.ledger).await?;
        file.write_u32(stock).await?;
        Ok(file.flush().await?)
    }
}
