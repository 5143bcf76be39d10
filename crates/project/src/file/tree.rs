//! TOML as a tree in which every key and value knows its place in the file, even after a merge.

use std::{collections::HashMap, ops::Range};

use toml_edit::{Item, TableLike, Value};
use waybill_core::{Error, Result};

use super::table::needs_no_cursor;
use crate::variables::{Piece, pieces};

/// A TOML table, however it was spelled.
#[derive(Clone, Default)]
pub(super) struct Tree(pub Vec<Entry>);

#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    /// The key's byte offset.
    pub at: usize,
    pub value: Node,
}

#[derive(Clone)]
pub(super) struct Node {
    /// The value's byte offset.
    pub at: usize,
    pub kind: Kind,
}

#[derive(Clone)]
pub(super) enum Kind {
    Tree(Tree),
    Value(Box<Value>),
    /// `[[key]]`, which the project file has no use for.
    RepeatedTable,
}

impl Tree {
    pub fn from_toml(table: &dyn TableLike) -> Self {
        let start = |span: Option<Range<usize>>| span.map(|span| span.start);
        let entry = |(key, item): (&str, &Item)| {
            let at = start(table.key(key).and_then(|key| key.span())).unwrap_or_default();
            let kind = match (item.as_table_like(), item.as_value()) {
                (Some(inner), _) => Kind::Tree(Self::from_toml(inner)),
                (None, Some(value)) => Kind::Value(Box::new(value.clone())),
                (None, None) => Kind::RepeatedTable,
            };
            Entry { key: key.to_owned(), at, value: Node { at: start(item.span()).unwrap_or(at), kind } }
        };
        Self(table.iter().map(entry).collect())
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.key == key)
    }

    /// Tables merge key by key. Any other value, a list too, replaces the one beneath it.
    pub fn overlay(&mut self, upper: &Self) {
        // A schedule is one choice with two spellings.
        for (key, replaced) in [("every", ["cron", "timezone"].as_slice()), ("cron", &["every"])] {
            if upper.get(key).is_some_and(|entry| !matches!(entry.value.kind, Kind::Tree(_))) {
                self.0.retain(|entry| !replaced.contains(&entry.key.as_str()));
            }
        }
        if upper.get("method").is_some_and(|method| needs_no_cursor(&method.value)) {
            self.0.retain(|entry| entry.key != "cursor");
        }
        let places: HashMap<_, _> = self.0.iter().enumerate().map(|(at, entry)| (entry.key.clone(), at)).collect();
        for entry in &upper.0 {
            let Some(lower) = places.get(&entry.key).map(|at| &mut self.0[*at]) else {
                self.0.push(entry.clone());
                continue;
            };
            match (&mut lower.value.kind, &entry.value.kind) {
                (Kind::Tree(lower), Kind::Tree(upper)) => lower.overlay(upper),
                _ => *lower = entry.clone(),
            }
        }
    }
}

/// Each error here is the end of a sentence that starts with the value's key.
impl Node {
    pub fn value(&self) -> Option<&Value> {
        match &self.kind {
            Kind::Value(value) => Some(value),
            _ => None,
        }
    }

    /// Text that may name variables.
    pub fn template(&self) -> Result<String> {
        let text = filled_text(self.value())?;
        pieces(text).map_err(|error| error.about("is not valid"))?;
        Ok(text.to_owned())
    }

    /// Text that names no variable.
    pub fn text(&self) -> Result<String> {
        literal(filled_text(self.value())?)
    }

    /// A list of texts. One text counts as a list of one.
    pub fn texts(&self) -> Result<Vec<String>> {
        match self.value() {
            Some(Value::Array(list)) if list.iter().all(Value::is_str) => {
                list.iter().map(|member| literal(filled_text(Some(member))?)).collect()
            }
            Some(Value::String(_)) => Ok(vec![self.text()?]),
            _ => Err(Error::usage("must be a list of names").with_remedy(r#"Write it as `["one", "another"]`."#)),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        let wrong = || Error::usage("must be true or false").with_remedy("Write it without quotes.");
        self.value().and_then(Value::as_bool).ok_or_else(wrong)
    }
}

fn filled_text(value: Option<&Value>) -> Result<&str> {
    match value.and_then(Value::as_str) {
        None => Err(Error::usage("must be text").with_remedy("Put the value in quotes.")),
        Some(text) if text.trim().is_empty() => {
            Err(Error::usage("is empty").with_remedy("Fill it in, or take it out."))
        }
        Some(text) => Ok(text),
    }
}

fn literal(text: &str) -> Result<String> {
    let refusal = || {
        Error::usage("cannot use `${...}`").with_remedy(
            "Variables work only in addresses and `schema`, since other settings are recorded with the data. \
             Vary it with [env.NAME], or write `$${` for the characters themselves.",
        )
    };
    let unescaped = |piece| if let Piece::Literal(text) = piece { Ok(text) } else { Err(refusal()) };
    pieces(text).map_err(|_| refusal())?.into_iter().map(unescaped).collect()
}
