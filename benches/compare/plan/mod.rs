//! What is measured. A suite is a table, whose rows set trials side by side.

// It reads as a table, with a line for each figure.
#[rustfmt::skip]
mod suites;
mod trial;

use std::time::Duration;

pub use suites::{OVERLOAD, PEERS, suites};
pub use trial::*;

use crate::protocol::Metric;

pub struct Suite {
    pub name: &'static str,
    pub about: &'static str,
    pub rounds: usize,
    /// The length of each timed run.
    pub span: Duration,
    pub rows: Vec<Row>,
}

pub type Column = &'static str;

pub struct Row {
    pub name: String,
    pub trials: Vec<(Column, Trial)>,
    /// The column that the targets are about.
    pub subject: Column,
    pub lines: Vec<Line>,
}

/// One metric of a row, in every column.
pub struct Line {
    pub metric: Metric,
    /// With rivals, the subject's figure is judged as a ratio to the best of theirs.
    pub rivals: &'static [Column],
    /// The worst figure or ratio that passes.
    pub target: Option<f64>,
}

impl Row {
    /// The first trial is the subject.
    fn new(name: impl Into<String>, trials: impl IntoIterator<Item = (Column, Trial)>) -> Self {
        let trials = Vec::from_iter(trials);
        Self { name: name.into(), subject: trials[0].0, trials, lines: Vec::new() }
    }

    fn show(self, metric: Metric) -> Self {
        self.compare(metric, &[])
    }

    fn compare(mut self, metric: Metric, rivals: &'static [Column]) -> Self {
        self.lines.push(Line { metric, rivals, target: None });
        self
    }

    /// Sets the target of the line just added.
    fn target(mut self, target: f64) -> Self {
        self.lines.last_mut().expect("a line").target = Some(target);
        self
    }
}
