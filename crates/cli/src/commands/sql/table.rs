use std::io::{self, Write};

use waybill_core::destination::ValueKind;

use super::Printer;
use crate::terminal::{Grid, text};

/// A table needs all its rows before it can be laid out, so a long result is a series of tables.
const PAGE_ROWS: usize = 1000;
/// Every row is padded to the longest value.
const MAX_CELL_CHARACTERS: usize = 2000;

#[derive(Default)]
pub struct Table {
    columns: Vec<(String, ValueKind)>,
    page: Option<Grid>,
    rows: u64,
}

impl Table {
    fn new_page(&self) -> Grid {
        let numbers = (0..self.columns.len()).filter(|at| self.columns[*at].1 == ValueKind::Number);
        Grid::unwrapped(self.columns.iter().map(|(name, _)| name)).with_numbers(numbers)
    }
}

impl Printer for Table {
    fn columns(&mut self, _: &mut dyn Write, columns: Vec<(String, ValueKind)>) -> io::Result<()> {
        self.columns = columns;
        self.page = Some(self.new_page());
        Ok(())
    }

    fn row(&mut self, out: &mut dyn Write, values: &[Option<&str>]) -> io::Result<()> {
        if let Some(full) = self.page.take_if(|page| page.rows() == PAGE_ROWS) {
            writeln!(out, "{full}\n")?;
            self.page = Some(self.new_page());
        }
        let cells = values.iter().map(|value| text::clip(value.unwrap_or("NULL"), MAX_CELL_CHARACTERS));
        if let Some(page) = &mut self.page {
            page.row(cells);
        }
        self.rows += 1;
        Ok(())
    }

    fn end(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.page.iter().try_for_each(|page| writeln!(out, "{page}\n({})", text::count(self.rows, "row")))
    }
}
