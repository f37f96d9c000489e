//! Runs the trials of a suite, in rounds.

mod calls;
mod cli;
mod once;
mod overload;
mod requests;
mod servers;
mod spread;
mod succession;

use std::env;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use testbed::Child;

use crate::plan::{Backend, Row, Suite, Trial};
use crate::protocol::{Figures, Probe};
use crate::worker::Job;
pub use cli::build_cli_for;
use servers::Servers;
pub use spread::Spreads;

const FOOTPRINT: &str = env!("CARGO_BIN_EXE_footprint");

/// A row's figures, in the order of its trials.
pub type Cells = Vec<Result<Spreads>>;

pub fn measure(suite: &Suite, cli: Option<&Path>) -> Vec<Cells> {
    let servers = Servers::start(cli);
    let measure = |row| measure_row(suite, row, &servers);
    suite.rows.iter().map(measure).collect()
}

/// Each round runs every trial, starting from another one, so that drift falls on all alike.
fn measure_row(suite: &Suite, row: &Row, servers: &Servers) -> Cells {
    eprintln!("{}: {}", suite.name, row.name);
    let mut runs: Vec<Vec<_>> = row.trials.iter().map(|_| Vec::new()).collect();
    for round in 0..suite.rounds {
        for turn in 0..runs.len() {
            let index = (round + turn) % runs.len();
            let (column, trial) = row.trials[index];
            let figures = run(trial, row.span.unwrap_or(suite.span), servers);
            runs[index]
                .push(figures.inspect_err(|error| eprintln!("  {column} failed: {error:#}")));
        }
    }
    runs.into_iter().map(spread::over).collect()
}

fn run(trial: Trial, span: Duration, servers: &Servers) -> Result<Figures> {
    servers.clear();
    let calls = |contender, load| calls::run(contender, load, span, None, servers);
    match trial {
        Trial::Calls(contender, load) => calls(contender, load),
        Trial::LoggedCalls(contender, load) => servers.log_scripts(|| calls(contender, load)),
        Trial::CountedCalls { contender, load, keys } => {
            calls::run(contender, load, span, Some(keys), servers)
        }
        Trial::Requests(limiter, backend) => requests::run(limiter, backend, span, servers),
        Trial::Footprint(probe @ Probe::Sweep(_)) => {
            let mut command = Command::new(FOOTPRINT);
            command.arg(serde_json::to_string(&probe)?);
            hear(&mut servers.spawn(command, Backend::Postgres))
        }
        Trial::Footprint(probe) => servers.log_scripts(|| footprint(probe, servers)),
        Trial::LeaderStops(cooldown) => succession::run(cooldown, servers),
        Trial::Once(crowd) => once::run(crowd, servers),
        Trial::Overloaded(overload) => overload::run(overload),
    }
}

fn footprint(probe: Probe, servers: &Servers) -> Result<Figures> {
    // Otherwise it pushes Redis aside in the middle of a script, which then looks slow.
    let mut command = Command::new("nice");
    command.args(["-n", "19", FOOTPRINT, &serde_json::to_string(&probe)?]);
    hear(&mut servers.spawn(command, Backend::Redis))
}

/// Starts a worker, which says a line when it is ready.
fn hire(job: &Job, backend: Backend, servers: &Servers) -> Result<Child> {
    Ok(servers.spawn(worker(job)?, backend))
}

fn worker(job: &Job) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("--worker").arg(serde_json::to_string(job)?);
    Ok(command)
}

/// Each line from a child is a `Result`, in JSON.
fn hear<T: DeserializeOwned>(child: &mut Child) -> Result<T> {
    let answer: Result<T, String> = serde_json::from_str(&child.hear_blocking())?;
    answer.map_err(|error| anyhow!(error))
}
