//! What `verify` finds.

use serde::Serialize;
use waybill_core::{Result, TableId, TableName};

/// One table's result.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// The table in the source.
    pub name: TableId,
    /// The table in the destination.
    pub table: Option<TableName>,
    /// What was found, or why the table could not be compared or repaired.
    pub result: Result<Comparison>,
}

/// How a table's current rows compare with its source's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Comparison {
    /// The rows that were read from the source.
    pub source_rows: u64,
    /// The rows that were read from the warehouse.
    pub warehouse_rows: u64,
    /// Rows that differ where the source has changed since the last sync. The next one brings them.
    pub behind: u64,
    /// Rows that only the source has.
    pub missing: u64,
    /// Rows that only the warehouse has, second copies included.
    pub extra: u64,
    /// Keys that have other values in the warehouse.
    pub changed: u64,
    /// The first few of those three kinds, in order of key.
    pub examples: Vec<Difference>,
    /// Whether they were all mended.
    pub repaired: bool,
}

impl Comparison {
    /// How many differences there are that a sync would not mend.
    pub fn differences(&self) -> u64 {
        self.missing + self.extra + self.changed
    }
}

/// A row that differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// Its key as a JSON object, if the table has one.
    pub key: Option<String>,
    /// How it differs.
    pub kind: DifferenceKind,
    /// The columns that differ. With no key, all of them.
    pub columns: Vec<ColumnDifference>,
}

/// See [`Comparison`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    /// Only the source has the row.
    Missing,
    /// Only the warehouse has it.
    Extra,
    /// Both have its key, with other values.
    Changed,
}

/// A column's two values, each cut to a few hundred bytes. `None` is NULL, or no row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ColumnDifference {
    /// Its name in the warehouse.
    pub column: String,
    /// What the warehouse should hold: so for a hashed column, the hash.
    pub source: Option<String>,
    /// What it holds.
    pub warehouse: Option<String>,
}
