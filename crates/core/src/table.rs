use std::fmt;

use serde::{Deserialize, Serialize};

use crate::LogicalType;

/// A table's name in its source, exactly as the source spells it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId {
    /// `None` in the source's default schema.
    pub schema: Option<String>,
    /// The name within that schema.
    pub name: String,
}

impl TableId {
    /// A table in the source's default schema.
    pub fn new(name: impl Into<String>) -> Self {
        Self { schema: None, name: name.into() }
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// What a source's table really is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TableKind {
    /// Stored rows. A partitioned table is one of these, and its partitions are not listed.
    Table,
    /// A query's stored result.
    MaterializedView,
    /// Rows that are computed or fetched on each read: a view, or a foreign or virtual table.
    /// Copied only on request.
    View,
}

/// A column in its source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// The source's own number for it, which outlives a rename.
    pub id: u32,
    /// Its name in the source.
    pub name: String,
    /// The type that its values travel as.
    #[serde(rename = "type")]
    pub ty: LogicalType,
    /// The source's name for its type.
    pub source_type: String,
}

/// A table as its source describes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Table {
    /// Its name.
    pub id: TableId,
    /// What it really is.
    pub kind: TableKind,
    /// All its columns, in the source's order.
    pub columns: Vec<Column>,
    /// The columns that identify a row, in the key's own order. Empty if there are none.
    pub key: Vec<String>,
    /// The source's guess, where it has one at hand.
    pub estimated_rows: Option<u64>,
}

/// The part of a table that is copied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// The chosen columns, in the source's order.
    pub columns: Vec<Column>,
    /// Those of them that identify a row. Empty if there are none.
    pub key: Vec<String>,
    /// The columns that the source has and the settings leave out.
    pub withheld: Vec<String>,
    /// Whether the settings list the columns, and so also leave out any that the source no longer has.
    pub is_listed: bool,
}
