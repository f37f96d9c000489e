//! What is measured. A suite is a table, whose rows set trials side by side.

// It reads as a table, with a line for each figure.
#[rustfmt::skip]
mod suites;
mod trial;

use std::time::Duration;

pub use suites::{ON_REQUEST, PEERS, suites};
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
    /// The columns that get a ratio to the rivals.
    pub subjects: Vec<Column>,
    pub lines: Vec<Line>,
    /// In place of the suite's.
    pub span: Option<Duration>,
}

/// One metric of a row, in every column.
pub struct Line {
    pub metric: Metric,
    /// Each subject's figure is also given as a ratio to the best of theirs.
    pub rivals: &'static [Column],
}

impl Row {
    /// The first trial is a subject.
    fn new(name: impl Into<String>, trials: impl IntoIterator<Item = (Column, Trial)>) -> Self {
        let trials = Vec::from_iter(trials);
        let subjects = vec![trials[0].0];
        Self { name: name.into(), trials, subjects, lines: Vec::new(), span: None }
    }

    /// Adds a subject, next to the others.
    fn also(mut self, column: Column, trial: Trial) -> Self {
        self.trials.insert(self.subjects.len(), (column, trial));
        self.subjects.push(column);
        self
    }

    fn beside(mut self, column: Column, trial: Trial) -> Self {
        self.trials.push((column, trial));
        self
    }

    fn lasting(self, span: Duration) -> Self {
        Self { span: Some(span), ..self }
    }

    fn show(self, metric: Metric) -> Self {
        self.compare(metric, &[])
    }

    fn compare(mut self, metric: Metric, rivals: &'static [Column]) -> Self {
        self.lines.push(Line { metric, rivals });
        self
    }
}
