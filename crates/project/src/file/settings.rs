//! The keys of an integration and of its tables.

use bytesize::ByteSize;
use jiff::Timestamp;
use toml_edit::Value;
use waybill_core::{
    Error, Result,
    settings::{HiddenRows, Method, Mode, Naming, Selection, TableSettings},
    text::did_you_mean,
};

use super::{
    reader::{Reader, Section},
    schedule::{self, Schedule},
    tree::Node,
};
use crate::hide_password;

const TABLE_KEYS: [&str; 7] = ["method", "mode", "key", "columns", "exclude", "where", "hidden_rows"];
const OWN_KEYS: [&str; 13] = [
    "source",
    "destination",
    "every",
    "cron",
    "timezone",
    "since",
    "tables",
    "views",
    "schema",
    "naming",
    "max_connections",
    "disk_budget",
    "table",
];

const METHODS: Choices<Method> =
    Choices { available: &[("auto", Method::Auto), ("full", Method::Full)], unavailable: &["cursor", "log"] };
const MODES: Choices<Mode> =
    Choices { available: &[("mirror", Mode::Mirror)], unavailable: &["soft_delete", "history", "append"] };
const HIDDEN_ROWS: Choices<HiddenRows> =
    Choices { available: &[("fail", HiddenRows::Fail), ("skip", HiddenRows::Skip)], unavailable: &[] };
const NAMINGS: Choices<Naming> =
    Choices { available: &[("prefix", Naming::Prefix), ("schema", Naming::Schema)], unavailable: &[] };

const DEFAULT_DISK_BUDGET: ByteSize = ByteSize::gb(10);
const MAX_CONNECTIONS: usize = 1000;

pub(super) fn integration_keys() -> Vec<&'static str> {
    [OWN_KEYS.as_slice(), &TABLE_KEYS].concat()
}

/// An integration's choices, apart from where it reads and writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// When it is meant to run.
    pub schedule: Option<Schedule>,
    /// How far back the tables that are read by date go.
    pub since: Option<Timestamp>,
    /// Its tables, columns and rows.
    pub selection: Selection,
    /// The destination's schema for its tables. It may name variables.
    pub schema: Option<String>,
    /// How its name enters its tables' names.
    pub naming: Naming,
    /// The most connections to hold to its source.
    pub max_connections: Option<usize>,
    /// The bytes that its packages may take.
    pub disk_budget: u64,
}

impl Settings {
    pub(super) fn read(reader: &mut Reader, section: &Section, is_whole: bool) -> Self {
        let mut defaults = table_settings(reader, section, &TableSettings::default());
        defaults.exclude_if_present = std::mem::take(&mut defaults.exclude);
        let tables = reader.named_sections(section, "table", &TABLE_KEYS);
        let tables = tables.iter().map(|table| (table.name.to_owned(), table_settings(reader, table, &defaults)));
        let selection = Selection {
            tables: tables.collect(),
            patterns: reader.value(section, "tables", at_least_one).unwrap_or_default(),
            views: reader.value(section, "views", Node::boolean).unwrap_or_default(),
            defaults,
        };
        Self {
            schedule: Schedule::read(reader, section, is_whole),
            since: reader.value(section, "since", schedule::moment),
            selection,
            schema: reader.value(section, "schema", Node::template),
            naming: reader.value(section, "naming", |node| NAMINGS.read(node)).unwrap_or_default(),
            max_connections: reader.value(section, "max_connections", connection_count),
            disk_budget: reader.value(section, "disk_budget", byte_count).unwrap_or(DEFAULT_DISK_BUDGET.as_u64()),
        }
    }
}

fn table_settings(reader: &mut Reader, section: &Section, defaults: &TableSettings) -> TableSettings {
    let defaults = defaults.clone();
    TableSettings {
        method: reader.value(section, "method", |node| METHODS.read(node)).unwrap_or(defaults.method),
        mode: reader.value(section, "mode", |node| MODES.read(node)).unwrap_or(defaults.mode),
        key: reader.value(section, "key", Node::texts).or(defaults.key),
        columns: reader.value(section, "columns", at_least_one).or(defaults.columns),
        exclude: reader.value(section, "exclude", Node::texts).unwrap_or_default(),
        exclude_if_present: defaults.exclude_if_present,
        filter: reader.value(section, "where", Node::text).or(defaults.filter),
        hidden_rows: reader
            .value(section, "hidden_rows", |node| HIDDEN_ROWS.read(node))
            .unwrap_or(defaults.hidden_rows),
    }
}

/// The words that a key may have.
struct Choices<T: 'static> {
    available: &'static [(&'static str, T)],
    /// Those that the project file defines and this version does not carry out.
    unavailable: &'static [&'static str],
}

impl<T: Copy> Choices<T> {
    fn read(&self, node: &Node) -> Result<T> {
        let word = hide_password(node.text()?.trim());
        if let Some((_, choice)) = self.available.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word)) {
            return Ok(*choice);
        }
        let names: Vec<&str> = self.available.iter().map(|(name, _)| *name).collect();
        let remedy = format!("Use `{}`.", names.join("` or `"));
        Err(if self.unavailable.contains(&word.as_str()) {
            Error::usage(format!("= \"{word}\" is not supported by this version of Waybill")).with_remedy(remedy)
        } else {
            Error::usage(format!("cannot be `{word}`")).with_remedy(did_you_mean(&word, names) + &remedy)
        })
    }
}

/// An empty list could mean nothing or everything, and a wrong guess would copy what was to stay out.
fn at_least_one(node: &Node) -> Result<Vec<String>> {
    let empty = || Error::usage("is an empty list").with_remedy("Name at least one, or take the key out to copy all.");
    Some(node.texts()?).filter(|names| !names.is_empty()).ok_or_else(empty)
}

fn connection_count(node: &Node) -> Result<usize> {
    let count = node.value().and_then(Value::as_integer).and_then(|count| usize::try_from(count).ok());
    count.filter(|count| (1..=MAX_CONNECTIONS).contains(count)).ok_or_else(|| {
        Error::usage(format!("must be a whole number from 1 to {MAX_CONNECTIONS}"))
            .with_remedy("Write it without quotes.")
    })
}

fn byte_count(node: &Node) -> Result<u64> {
    let size = match node.value() {
        Some(Value::Integer(bytes)) => u64::try_from(*bytes.value()).ok(),
        _ => node.text()?.trim().parse().ok().map(|size: ByteSize| size.as_u64()),
    };
    size.filter(|bytes| *bytes > 0).ok_or_else(|| Error::usage("must be a size").with_remedy("Write it as \"10 GB\"."))
}
