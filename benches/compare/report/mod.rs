//! The figures, as Markdown and as a chart.

mod chart;
mod metric;
mod setting;

use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;

use crate::driver::Cells;
use crate::plan::{Column, Line, Row, Suite};
use crate::protocol::{Figures, Metric};
pub use chart::draw;
pub use setting::setting;

pub fn list(suite: &Suite) {
    println!("{}", suite.name);
    for row in &suite.rows {
        println!("    {}", row.name);
    }
}

pub fn section(suite: &Suite, results: &[Cells]) -> String {
    let columns = columns(suite);
    let mut lines = Vec::new();
    for (row, cells) in suite.rows.iter().zip(results) {
        let measured = Measured { row, cells };
        for (index, line) in row.lines.iter().enumerate() {
            let name = if index == 0 { &row.name } else { "" };
            let mut texts = vec![name.to_owned(), line.metric.label().to_owned()];
            texts.extend(columns.iter().map(|column| measured.text(column, line.metric)));
            texts.extend(measured.verdict(line));
            lines.push(texts);
        }
    }
    let header = [&["workload", "figure"], &columns[..], &["ratio", "target"]].concat();

    let Suite { name, about, rounds, span, .. } = suite;
    let runs = match rounds {
        1 => "Each figure is from one run.".to_owned(),
        _ => format!("Each figure is the median of {rounds} interleaved runs of {span:?}."),
    };
    format!("## {name}\n\n{about} {runs}\n\n{}\n", table(&header, &lines))
}

/// Leaves out the columns that are blank throughout.
fn table(header: &[&str], lines: &[Vec<String>]) -> Table {
    let filled = |&index: &usize| lines.iter().any(|line| !line[index].is_empty());
    let shown: Vec<usize> = (0..header.len()).filter(filled).collect();
    let mut table = Table::new();
    table
        .load_style(ASCII_MARKDOWN)
        .set_header(shown.iter().map(|&index| header[index]))
        .add_rows(lines.iter().map(|line| shown.iter().map(|&index| &line[index])));
    table
}

/// In the order in which they first appear.
fn columns(suite: &Suite) -> Vec<Column> {
    let mut columns = Vec::new();
    for &(column, _) in suite.rows.iter().flat_map(|row| &row.trials) {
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
    fn cell(&self, column: Column) -> Option<&anyhow::Result<Figures>> {
        let index = self.row.trials.iter().position(|&(name, _)| name == column)?;
        Some(&self.cells[index])
    }

    fn value(&self, column: Column, metric: Metric) -> Option<f64> {
        Some(self.cell(column)?.as_ref().ok()?[&metric])
    }

    fn text(&self, column: Column, metric: Metric) -> String {
        match self.cell(column) {
            Some(Ok(figures)) => metric.format(figures[&metric]),
            Some(Err(_)) => "**failed**".to_owned(),
            None => String::new(),
        }
    }

    /// The subject's figure over the best rival's, and who that is.
    fn ratio(&self, line: &Line) -> Option<(f64, Column)> {
        let metric = line.metric;
        let (best, rival) = (line.rivals.iter())
            .filter_map(|&rival| Some((self.value(rival, metric)?, rival)))
            .reduce(|best, next| if metric.reaches(best.0, next.0) { best } else { next })?;
        Some((self.value(self.row.subject, metric)? / best, rival))
    }

    /// The texts under "ratio" and "target".
    fn verdict(&self, line: &Line) -> [String; 2] {
        let metric = line.metric;
        let ratio = self.ratio(line);
        let (judged, format): (_, fn(Metric, f64) -> String) = match line.rivals {
            [] => (self.value(self.row.subject, metric), Metric::format),
            _ => (ratio.map(|(ratio, _)| ratio), Metric::format_ratio),
        };
        let target = judged.zip(line.target).map(|(judged, target)| {
            let bound = if metric.more_is_better() { '≥' } else { '≤' };
            let outcome = if metric.reaches(judged, target) { "met" } else { "**missed**" };
            format!("{bound} {}: {outcome}", format(metric, target))
        });
        let ratio = ratio.map(|(ratio, rival)| format!("{} ({rival})", metric.format_ratio(ratio)));
        [ratio, target].map(Option::unwrap_or_default)
    }
}
