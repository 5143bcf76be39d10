//! What a connector implements to be loaded into.

use std::{collections::HashMap, path::PathBuf};

use async_trait::async_trait;
use serde::Serialize;

use crate::{Error, LaneState, LogicalType, Origin, Result, TableName};

/// What a destination does with the letter case of an unquoted name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folding {
    /// Keeps it, and ignores it when comparing.
    Preserve,
    /// Makes it lower case.
    Lower,
    /// Makes it upper case.
    Upper,
}

impl Folding {
    /// A name as the destination would store it unquoted. Databases fold only ASCII letters.
    pub fn apply(self, name: &str) -> String {
        match self {
            Self::Preserve => name.to_owned(),
            Self::Lower => name.to_ascii_lowercase(),
            Self::Upper => name.to_ascii_uppercase(),
        }
    }
}

/// What a destination can hold. The engine fits names and values to it before a load.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// What it does with the case of names.
    pub folding: Folding,
    /// Its longest table or column name. At least 30.
    pub max_name_bytes: usize,
    /// Its longest text, JSON or binary value.
    pub max_value_bytes: usize,
    /// Whether it has a type. One that it lacks is stored as text.
    pub has_type: fn(LogicalType) -> bool,
    /// Whether it has infinite dates and timestamps, and reads Parquet's greatest value and its
    /// negation as such.
    pub infinite_times: bool,
}

/// A destination table's columns for one copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Names and types, in the order of the files' columns. The system columns are last.
    pub columns: Vec<(String, LogicalType)>,
    /// The columns that identify a row. Empty if there are none.
    pub key: Vec<String>,
    /// Columns that earlier copies filled and the settings now leave out. They must go.
    pub withheld: Vec<String>,
}

/// The columns of a file of rejects, in order.
pub const REJECT_COLUMNS: [(&str, LogicalType); 10] = [
    ("id", LogicalType::Text),
    ("lane", LogicalType::Text),
    ("table_name", LogicalType::Text),
    ("row_key", LogicalType::Text),
    ("column_name", LogicalType::Text),
    ("reason", LogicalType::Text),
    ("value", LogicalType::Text),
    ("accepted", LogicalType::Boolean),
    (crate::SYNCED_AT_COLUMN, LogicalType::TimestampTz),
    (crate::ORIGIN_COLUMN, LogicalType::Int64),
];

/// Consecutive packages, fitted to the destination.
#[derive(Clone, Debug, Default)]
pub struct Cargo {
    /// Parquet files whose columns are the [`Layout`]'s by position; their names mean nothing.
    pub files: Vec<PathBuf>,
    /// Parquet files with the [`REJECT_COLUMNS`].
    pub rejects: Vec<PathBuf>,
    /// Whether they are the first of their copy.
    pub is_first: bool,
    /// The address of the source that gave them.
    pub source: String,
    /// The places of the columns that hold much text which is long or hardly repeats. A destination
    /// may want to compress them in another way.
    pub bulky_columns: Vec<usize>,
    /// The origins of all those rows, and of no other package's.
    pub origins: Vec<Origin>,
}

/// One move of a lane.
#[derive(Clone, Debug)]
pub enum Action {
    /// Starts a new copy, and discards one that was never published.
    Begin,
    /// Adds packages to the copy, out of readers' sight.
    Stage(Cargo),
    /// Makes the copy the table's rows, all at once.
    Publish,
}

/// An action, with the lane's state once it is done.
#[derive(Clone, Debug)]
pub struct Step {
    /// What to do.
    pub action: Action,
    /// The state to record.
    pub after: LaneState,
}

/// Consecutive steps of one lane, within one epoch.
#[derive(Clone, Debug)]
pub struct Load {
    /// The state that the steps start from. `None` for a new lane.
    pub before: Option<LaneState>,
    /// The copy's columns.
    pub layout: Layout,
    /// What to do, in order.
    pub steps: Vec<Step>,
}

impl Load {
    /// Whether its steps start a copy.
    pub fn begins(&self) -> bool {
        self.steps.first().is_some_and(|step| matches!(step.action, Action::Begin))
    }
}

/// What has the name of a lane's table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Occupant {
    /// Nothing.
    Nobody,
    /// The table that the lane made.
    Own,
    /// Something that the lane must not touch.
    Other(Error),
}

/// A value that did not fit: one row of `_wb_rejects`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Reject {
    /// The same for as long as the row's key, the column and the value are.
    pub id: String,
    /// The table in the destination.
    pub table: String,
    /// The row's key as a JSON object, if the table has one.
    pub key: Option<String>,
    /// The column in the destination, which holds NULL instead.
    pub column: String,
    /// Why it did not fit.
    pub reason: String,
    /// The value in the source's spelling.
    pub value: String,
    /// Whether somebody agreed to do without it.
    pub accepted: bool,
}

/// Chooses rejects.
#[derive(Clone, Debug, Default)]
pub struct RejectFilter {
    /// Only those of these lanes.
    pub lanes: Vec<String>,
    /// Only those with these ids, unless it is empty.
    pub ids: Vec<String>,
    /// Also those that were accepted.
    pub with_accepted: bool,
}

/// How the text of a query's value is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    /// A number in decimal digits, or a spelling of NaN or infinity.
    Number,
    /// `true` or `false`.
    Boolean,
    /// A JSON document.
    Json,
    /// Anything else.
    Text,
}

/// Takes a query's result as it arrives.
pub trait QuerySink: Send {
    /// Called once, first, if the statement has a result.
    fn columns(&mut self, columns: Vec<(String, ValueKind)>) -> Result<()>;

    /// Takes a row, each value in the destination's own spelling.
    fn row(&mut self, values: &[Option<&str>]) -> Result<()>;
}

/// A warehouse. It is the authority on what has been loaded.
///
/// Only [`prepare`](Self::prepare), [`apply`](Self::apply), [`accept`](Self::accept) and a user's own
/// [`query`](Self::query) write to it, or bring it into being.
#[async_trait]
pub trait Destination: Send + Sync {
    /// What it can hold.
    fn capabilities(&self) -> &Capabilities;

    /// Finds what would stop a load, without changing anything.
    async fn check(&self) -> Result<()>;

    /// Makes it ready for loads. Repeating it does nothing.
    async fn prepare(&self) -> Result<()>;

    /// The state of every lane of every integration.
    async fn lanes(&self) -> Result<Vec<LaneState>>;

    /// For each pair of a lane and its table, what has that table's name.
    async fn occupants(&self, tables: &[(String, TableName)]) -> Result<Vec<Occupant>>;

    /// Takes each load's steps in order. On success all of it is durable.
    ///
    /// A lane's state moves only from the load's `before`; otherwise the call fails as
    /// [`Unfinished`](crate::ErrorKind::Unfinished). After any failure, even a lost reply,
    /// [`lanes`](Self::lanes) tells which steps count, and the others can be given again.
    async fn apply(&self, loads: &[Load]) -> Result<()>;

    /// How many rejects nobody has accepted, for each lane that has any.
    async fn open_rejects(&self) -> Result<HashMap<String, u64>>;

    /// The first `limit` rejects, by table and key.
    async fn rejects(&self, filter: &RejectFilter, limit: usize) -> Result<Vec<Reject>>;

    /// Accepts rejects, now and whenever they come again. Returns how many were still open.
    async fn accept(&self, filter: &RejectFilter) -> Result<u64>;

    /// Runs a user's own SQL.
    async fn query(&self, sql: &str, sink: &mut dyn QuerySink) -> Result<()>;

    /// Lets go of it, so that other programs can open an embedded one. A later call opens it again.
    async fn close(&self) -> Result<()>;
}
