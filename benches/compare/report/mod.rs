//! The figures, as Markdown and as a chart.

mod chart;
mod metric;
mod setting;

use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;

use crate::driver::{Cells, Spreads};
use crate::plan::{Column, Line, Row, Suite};
use crate::protocol::Metric;
pub use chart::draw;
pub use setting::setting;

pub fn list(suite: &Suite) {
    println!("{}", suite.name);
    for row in &suite.rows {
        println!("    {}", row.name);
    }
}

pub fn section(suite: &Suite, results: &[Cells]) -> String {
    let columns = distinct(suite.rows.iter().flat_map(|row| &row.trials).map(|trial| trial.0));
    let subjects = distinct(suite.rows.iter().flat_map(|row| row.subjects.clone()));
    let mut lines = Vec::new();
    for (row, cells) in suite.rows.iter().zip(results) {
        let measured = Measured { row, cells };
        for (index, line) in row.lines.iter().enumerate() {
            let name = if index == 0 { title(row) } else { String::new() };
            let mut texts = vec![name, line.metric.label().to_owned()];
            texts.extend(columns.iter().map(|column| measured.text(column, line.metric)));
            texts.extend(subjects.iter().map(|it| measured.ratio(it, line).unwrap_or_default()));
            lines.push(texts);
        }
    }
    let mut header = vec!["workload".to_owned(), "figure".to_owned()];
    header.extend(columns.iter().map(|&column| column.to_owned()));
    header.push("ratio".to_owned());
    header.extend(subjects[1..].iter().map(|subject| format!("ratio, {subject}")));

    let Suite { name, about, rounds, span, .. } = suite;
    let length = if span.is_zero() { String::new() } else { format!(" of {span:?}") };
    let runs = match rounds {
        1 => "Each figure is from one run.".to_owned(),
        _ => format!("Each figure is the median and range of {rounds} interleaved runs{length}."),
    };
    format!("## {name}\n\n{about} {runs}\n\n{}\n", table(&header, &lines))
}

fn title(row: &Row) -> String {
    match row.span {
        Some(span) => format!("{} (runs of {span:?})", row.name),
        None => row.name.clone(),
    }
}

/// Leaves out the columns that are blank throughout.
fn table(header: &[String], lines: &[Vec<String>]) -> Table {
    let filled = |&index: &usize| lines.iter().any(|line| !line[index].is_empty());
    let shown: Vec<usize> = (0..header.len()).filter(filled).collect();
    let mut table = Table::new();
    table
        .load_style(ASCII_MARKDOWN)
        .set_header(shown.iter().map(|&index| &header[index]))
        .add_rows(lines.iter().map(|line| shown.iter().map(|&index| &line[index])));
    table
}

/// In the order in which they first appear.
fn distinct(all: impl Iterator<Item = Column>) -> Vec<Column> {
    let mut columns = Vec::new();
    for column in all {
        if !columns.contains(&column) {
            columns.push(column);
        }
    }
    columns
}

/// A row with its results.
struct Measured<'a> {
    row: &'a Row,
    cells: &'a Cells,
}

impl Measured<'_> {
    fn cell(&self, column: Column) -> Option<&anyhow::Result<Spreads>> {
        let index = self.row.trials.iter().position(|&(name, _)| name == column)?;
        Some(&self.cells[index])
    }

    fn value(&self, column: Column, metric: Metric) -> Option<f64> {
        Some(self.cell(column)?.as_ref().ok()?[&metric].median)
    }

    fn text(&self, column: Column, metric: Metric) -> String {
        let spread = match self.cell(column) {
            Some(Ok(spreads)) => &spreads[&metric],
            Some(Err(_)) => return "**failed**".to_owned(),
            None => return String::new(),
        };
        let [median, least, most] =
            [spread.median, spread.least, spread.most].map(|value| metric.format(value));
        if least == most { median } else { format!("{median} ({least}–{most})") }
    }

    /// The subject's median over the best rival's, and who that is.
    fn ratio(&self, subject: Column, line: &Line) -> Option<String> {
        let metric = line.metric;
        let (best, rival) = (line.rivals.iter())
            .filter_map(|&rival| Some((self.value(rival, metric)?, rival)))
            .reduce(|best, next| if metric.is_better(next.0, best.0) { next } else { best })?;
        let ratio = self.value(subject, metric)? / best;
        Some(format!("{} ({rival})", metric.format_ratio(ratio)))
    }
}
