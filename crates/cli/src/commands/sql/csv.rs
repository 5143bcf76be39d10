//! CSV as Postgres writes it: NULL is nothing, and empty text is `""`. CSV libraries cannot tell the two apart.

use std::io::{self, IsTerminal, Write};

use waybill_core::destination::ValueKind;

use super::Printer;
use crate::terminal::text;

pub struct Csv {
    is_raw: bool,
    is_for_terminal: bool,
    defused: u64,
}

impl Csv {
    pub fn new(is_raw: bool) -> Self {
        Self { is_raw, is_for_terminal: io::stdout().is_terminal(), defused: 0 }
    }

    fn field(&mut self, out: &mut dyn Write, value: &str) -> io::Result<()> {
        let value = if self.is_for_terminal { text::safe(value) } else { value.into() };
        let is_defused = !self.is_raw && is_formula(&value);
        self.defused += u64::from(is_defused);
        // Some spreadsheets also start a new cell at a semicolon or a tab.
        if is_defused || value.is_empty() || value.contains([',', '"', '\n', '\r', ';', '\t']) {
            return write!(out, "\"{}{}\"", if is_defused { "'" } else { "" }, value.replace('"', "\"\""));
        }
        out.write_all(value.as_bytes())
    }
}

/// Whether a spreadsheet would run the text. After a sign or `@`, it takes a call or a link to do
/// anything, so `-5`, `-infinity` and `@name` pass unchanged.
fn is_formula(value: &str) -> bool {
    let value = value.trim_start();
    let acts = |rest: &str| rest.contains(['|', '!']) || (rest.contains('(') && rest.contains(char::is_alphabetic));
    value.starts_with('=') || value.strip_prefix(['+', '-', '@']).is_some_and(acts)
}

impl Printer for Csv {
    fn columns(&mut self, out: &mut dyn Write, columns: Vec<(String, ValueKind)>) -> io::Result<()> {
        self.row(out, &columns.iter().map(|(name, _)| Some(name.as_str())).collect::<Vec<_>>())
    }

    fn row(&mut self, out: &mut dyn Write, values: &[Option<&str>]) -> io::Result<()> {
        for (at, value) in values.iter().enumerate() {
            out.write_all(if at == 0 { b"" } else { b"," })?;
            value.iter().try_for_each(|value| self.field(out, value))?;
        }
        out.write_all(b"\n")
    }

    fn end(&mut self, _: &mut dyn Write) -> io::Result<()> {
        if self.defused > 0 {
            let values = text::count(self.defused, "value");
            tracing::warn!("put a ' before {values} that a spreadsheet would run as a formula. --raw changes nothing.");
        }
        Ok(())
    }
}
