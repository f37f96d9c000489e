//! Measures what the library costs at large sizes. The benchmark runs it, once for each probe.

mod gauges;
mod probes;
#[path = "../protocol.rs"]
mod protocol;
mod sweep;

use std::env;

use anyhow::{Context, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let probe = env::args().nth(1).context("run this with `cargo bench`")?;
    let figures = probes::run(serde_json::from_str(&probe)?).await;
    let answer = figures.map_err(|error| format!("{error:#}"));
    println!("{}", serde_json::to_string(&answer)?);
    Ok(())
}
