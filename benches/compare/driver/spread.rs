//! The median and the range of a trial's rounds.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::protocol::{Figures, Metric};

pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

pub type Spreads = BTreeMap<Metric, Spread>;

/// One failed run fails the trial.
pub fn over(runs: Vec<Result<Figures>>) -> Result<Spreads> {
    let runs: Vec<Figures> = runs.into_iter().collect::<Result<_>>()?;
    let spread = |&metric| {
        let mut values: Vec<f64> = runs.iter().map(|run| run[&metric]).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[values.len() / 2]);
        (metric, Spread { least: values[0], median, most: values[last] })
    };
    Ok(runs[0].keys().map(spread).collect())
}
