//! The benchmark. `cargo bench -- --help` lists its options.
//!
//! `plan` says what to measure, as data. `driver` starts the servers and runs each trial in child
//! processes, which are this program again, in `worker`. `report` prints the figures.

mod driver;
mod options;
mod plan;
#[path = "../protocol.rs"]
mod protocol;
mod report;
mod worker;

use anyhow::{Result, ensure};
use clap::Parser;

use options::Options;

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(job) = &options.worker {
        return worker::main(serde_json::from_str(job)?);
    }
    // `cargo test --all-targets` runs every benchmark, without this flag.
    if !options.bench {
        return Ok(());
    }

    let suites = options.select(plan::suites())?;
    if options.list {
        suites.iter().for_each(report::list);
        return Ok(());
    }

    let cli = driver::build_cli_for(&suites)?;
    println!("{}", report::setting()?);
    let mut failures = 0;
    for suite in &suites {
        let results = driver::measure(suite, cli.as_deref());
        println!("{}", report::section(suite, &results));
        failures += results.iter().flatten().filter(|cell| cell.is_err()).count();
        if let (Some(path), plan::PEERS) = (&options.chart, suite.name) {
            report::draw(path, suite, &results)?;
        }
    }
    ensure!(failures == 0, "{failures} of the trials failed");
    Ok(())
}
