//! A table that is printed a part at a time.

use unicode_width::UnicodeWidthStr;

use super::escape;

/// A longer cell pushes the rest of its own row aside, and leaves the other rows alone.
const WIDEST: usize = 60;

/// It keeps only the widths of its columns, which grow as wider rows come.
#[derive(Default)]
pub struct Table {
    widths: Vec<usize>,
}

impl Table {
    pub fn render(&mut self, rows: impl IntoIterator<Item = Vec<String>>) -> String {
        let rows: Vec<_> = rows.into_iter().map(|row| self.measure(&row)).collect();
        let mut text = String::new();
        for row in rows {
            for (cell, width) in row.iter().zip(&self.widths) {
                text += cell;
                text += &" ".repeat(width.saturating_sub(cell.width()) + 2);
            }
            text.truncate(text.trim_end().len());
            text.push('\n');
        }
        text
    }

    /// Escapes a row, and makes room for it.
    fn measure(&mut self, row: &[String]) -> Vec<String> {
        self.widths.resize(row.len().max(self.widths.len()), 0);
        let cells = row.iter().zip(&mut self.widths).map(|(cell, width)| {
            let cell = escape(if cell.is_empty() { "-" } else { cell });
            if cell.width() <= WIDEST {
                *width = cell.width().max(*width);
            }
            cell
        });
        cells.collect()
    }
}
