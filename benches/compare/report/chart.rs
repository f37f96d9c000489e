//! A suite as bars: one band for each row, with the rate on the left and the wait on the right.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Measured;
use crate::driver::Cells;
use crate::plan::Suite;
use crate::protocol::Metric;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: i32 = 840;
const MARGIN: i32 = 16;
const LINE: i32 = 18;
const NAMES: i32 = 150;
const PANEL: i32 = (WIDTH - 2 * MARGIN - NAMES) / 2;
const LONGEST_BAR: i32 = PANEL - 80;

const OURS: RGBColor = RGBColor(0x1f, 0x6f, 0xeb);
const THEIRS: RGBColor = RGBColor(0xaf, 0xb8, 0xc1);
const INK: RGBColor = RGBColor(0x24, 0x29, 0x2f);

const PANELS: [(Metric, &str); 2] = [
    (Metric::Rate, "calls a second (more is better)"),
    (Metric::Wait, "p99 wait of the worst-off process (less is better)"),
];

pub fn draw(path: &Path, suite: &Suite, results: &[Cells]) -> Result<()> {
    // A band has a title, its bars and a gap.
    let lines: usize = suite.rows.iter().map(|row| row.trials.len() + 2).sum();
    let height = (lines as i32 + 1) * LINE + 2 * MARGIN;
    let area = SVGBackend::new(path, (WIDTH as u32, height as u32)).into_drawing_area();
    area.fill(&WHITE)?;

    let left = |panel: usize| MARGIN + NAMES + panel as i32 * PANEL;
    for (panel, (_, title)) in PANELS.iter().enumerate() {
        write(&area, title, FontStyle::Normal, (left(panel), MARGIN + LINE / 2))?;
    }
    let mut y = MARGIN + 2 * LINE;
    for (row, cells) in suite.rows.iter().zip(results) {
        write(&area, &row.name, FontStyle::Bold, (MARGIN, y))?;
        for (panel, &(metric, _)) in PANELS.iter().enumerate() {
            if row.lines.iter().any(|line| line.metric == metric) {
                bars(&area, &Measured { row, cells }, metric, (left(panel), y))?;
            }
        }
        for (column, _) in &row.trials {
            y += LINE;
            write(&area, column, FontStyle::Normal, (MARGIN, y))?;
        }
        y += 2 * LINE;
    }
    Ok(area.present()?)
}

/// Draws one bar on each line below `y`, on a linear scale that starts at zero.
fn bars(area: &Area, measured: &Measured, metric: Metric, (x, mut y): (i32, i32)) -> Result<()> {
    let columns = measured.row.trials.iter().map(|&(column, _)| column);
    let value = |column| measured.value(column, metric).unwrap_or(0.0);
    let largest = columns.clone().map(value).fold(0.0, f64::max);
    for column in columns {
        y += LINE;
        let end = x + (value(column) / largest * f64::from(LONGEST_BAR)).ceil() as i32;
        let colour = if measured.row.subjects.contains(&column) { OURS } else { THEIRS };
        area.draw(&Rectangle::new([(x, y - LINE / 3), (end, y + LINE / 3)], colour.filled()))?;
        write(area, &metric.format(value(column)), FontStyle::Normal, (end + 6, y))?;
    }
    Ok(())
}

fn write(area: &Area, text: &str, style: FontStyle, at: (i32, i32)) -> Result<()> {
    let font = ("sans-serif", 16, style).into_font().color(&INK);
    Ok(area.draw_text(text, &font.pos(Pos::new(HPos::Left, VPos::Center)), at)?)
}
