//! A JSON array of objects. Numbers and JSON values are copied as text, so that no digit is lost.

use std::{
    collections::HashSet,
    io::{self, Write},
};

use serde_json::value::RawValue;
use waybill_core::destination::ValueKind;

use super::Printer;
use crate::terminal::text;

#[derive(Default)]
pub struct Json {
    /// Each column's name as a JSON string.
    members: Vec<(String, ValueKind)>,
    has_rows: bool,
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// NaN and the infinities are no JSON, and so become strings.
fn spell(value: &str, kind: ValueKind) -> String {
    if kind == ValueKind::Text || serde_json::from_str::<&RawValue>(value).is_err() {
        return quoted(value);
    }
    // In valid JSON, these can only be spacing.
    value.replace(['\n', '\r', '\t'], " ")
}

impl Printer for Json {
    fn columns(&mut self, _: &mut dyn Write, columns: Vec<(String, ValueKind)>) -> io::Result<()> {
        // A reader would keep only one of two members with the same name.
        let given: HashSet<&String> = columns.iter().map(|(name, _)| name).collect();
        let mut taken = HashSet::new();
        for (name, kind) in &columns {
            let numbered = (1_u32..).map(|number| format!("{name}_{number}")).filter(|other| !given.contains(other));
            let free = std::iter::once(name.clone()).chain(numbered).find(|candidate| taken.insert(candidate.clone()));
            self.members.push((quoted(&free.unwrap_or_default()), *kind));
        }
        Ok(())
    }

    fn row(&mut self, out: &mut dyn Write, values: &[Option<&str>]) -> io::Result<()> {
        let member = |((name, kind), value): (&(String, ValueKind), &Option<&str>)| {
            format!("{name}: {}", value.map_or("null".to_owned(), |value| spell(value, *kind)))
        };
        let object = self.members.iter().zip(values).map(member).collect::<Vec<_>>().join(", ");
        let opening = if std::mem::replace(&mut self.has_rows, true) { "," } else { "[" };
        write!(out, "{opening}\n  {{{}}}", text::json_safe(&object))
    }

    fn end(&mut self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", if self.has_rows { "\n]" } else { "[]" })
    }
}
