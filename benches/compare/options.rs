//! The command line, and the part of the plan that it selects.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::plan::{ON_REQUEST, Suite};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/peers.svg");

/// Measures cluster-lock beside its peers, and prints Markdown.
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
pub struct Options {
    /// Names of suites, and parts of the names of rows [default: all but `postgres-sweep` and
    /// `overload`]
    names: Vec<String>,

    /// Runs of each trial, of which the median is shown [default: the suite's own]
    #[arg(long)]
    rounds: Option<NonZero<usize>>,

    /// Length of each timed run [default: the suite's own]
    #[arg(long, value_parser = span)]
    seconds: Option<Duration>,

    /// Run only this column, such as `cluster-lock`; may be repeated
    #[arg(long, value_name = "COLUMN")]
    only: Vec<String>,

    /// Draw the `peers` suite, to docs/peers.svg or to PATH
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = CHART)]
    pub chart: Option<PathBuf>,

    /// Name the suites and rows, and run nothing
    #[arg(long)]
    pub list: bool,

    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    pub bench: bool,

    /// The job of a child process.
    #[arg(long, hide = true)]
    pub worker: Option<String>,
}

impl Options {
    pub fn select(&self, mut suites: Vec<Suite>) -> Result<Vec<Suite>> {
        let names = self.names.iter().map(|name| name.trim().to_lowercase());
        let (suite_names, row_names): (Vec<_>, Vec<_>) =
            names.partition(|name| suites.iter().any(|suite| suite.name == name));

        suites.retain(|suite| match suite_names[..] {
            [] => !ON_REQUEST.contains(&suite.name) || self.list,
            _ => suite_names.iter().any(|name| suite.name == name),
        });
        for suite in &mut suites {
            suite.rounds = self.rounds.map_or(suite.rounds, NonZero::get);
            suite.span = self.seconds.unwrap_or(suite.span);
            suite.rows.retain_mut(|row| {
                row.span = row.span.filter(|_| self.seconds.is_none());
                row.trials.retain(|(column, _)| {
                    wanted(&self.only, |only| only.eq_ignore_ascii_case(column))
                });
                let name = row.name.to_lowercase();
                !row.trials.is_empty() && wanted(&row_names, |part| name.contains(part))
            });
        }
        suites.retain(|suite| !suite.rows.is_empty());
        ensure!(!suites.is_empty(), "nothing matches; `--list` names the suites and rows");
        Ok(suites)
    }
}

/// To name nothing is to want everything.
fn wanted(names: &[String], matches: impl Fn(&str) -> bool) -> bool {
    names.is_empty() || names.iter().any(|name| matches(name))
}

fn span(seconds: &str) -> Result<Duration> {
    let span = Duration::try_from_secs_f64(seconds.trim().trim_end_matches('s').parse()?)?;
    ensure!(!span.is_zero(), "a run takes some time");
    Ok(span)
}
