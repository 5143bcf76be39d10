use std::fmt;

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, LineStyle, Table, TableStyle};
use console::Term;

use super::text;

const STYLE: TableStyle = TableStyle::new().header_separator(LineStyle::none().fill('─').junction('─'));

/// Some tables are shown indented.
const MARGIN: u16 = 2;

/// A table for a terminal. Its cells are made safe as they go in.
pub struct Grid(Table);

impl Grid {
    /// One that wraps its text to fit the terminal, though never in the first column, which has names
    /// and ids that people copy.
    pub fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let Self(mut table) = Self::unwrapped(headings);
        if let Some((_, width)) = Term::stdout().size_checked() {
            table.set_width(width.saturating_sub(MARGIN)).set_content_arrangement(ContentArrangement::Dynamic);
            table.set_constraints([ColumnConstraint::ContentWidth]);
        }
        Self(table)
    }

    /// One with a line a row, for when there are too many columns to fit.
    pub fn unwrapped(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Table::new();
        table.load_style(STYLE).set_header(cells(headings));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 1)));
        Self(table)
    }

    /// Aligns these columns to the right, and never wraps them.
    pub fn with_numbers(mut self, columns: impl IntoIterator<Item = usize>) -> Self {
        for at in columns {
            if let Some(column) = self.0.column_mut(at) {
                column.set_constraint(ColumnConstraint::ContentWidth).set_cell_alignment(CellAlignment::Right);
            }
        }
        self
    }

    pub fn row(&mut self, values: impl IntoIterator<Item = impl AsRef<str>>) {
        self.0.add_row(cells(values));
    }

    pub fn rows(&self) -> usize {
        self.0.row_count()
    }

    /// The table, or this sentence if it has no rows.
    pub fn or(&self, nothing: &str) -> String {
        if self.0.is_empty() { nothing.to_owned() } else { self.to_string() }
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.trim_fmt())
    }
}

fn cells(values: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    values.into_iter().map(|value| text::safe(value.as_ref()).into_owned()).collect()
}
