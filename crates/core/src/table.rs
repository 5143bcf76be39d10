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
    /// The source's own number for it. Within one [`Table::incarnation`] it outlives a rename, and is never
    /// given to another column.
    pub id: u32,
    /// Its name in the source.
    pub name: String,
    /// The type that its values travel as.
    #[serde(rename = "type")]
    pub ty: LogicalType,
    /// The source's name for its type.
    pub source_type: String,
    /// The type that a warehouse of the source's own kind would give it, if every such warehouse has that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<NativeType>,
}

/// A type as one kind of database knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NativeType {
    /// The kind's connector, such as `postgres`.
    pub system: String,
    /// The type as that kind spells it, such as `character varying(20)[]`.
    pub name: String,
}

/// A table as its source describes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Table {
    /// Its name.
    pub id: TableId,
    /// What it really is.
    pub kind: TableKind,
    /// Tells it from any other table that had its name. `None` if its columns' ids mean nothing from one
    /// read to the next, so that a rename cannot be followed.
    pub incarnation: Option<String>,
    /// All its columns, in the source's order.
    pub columns: Vec<Column>,
    /// The columns that the source keeps unique, in the key's own order. Empty if there are none.
    pub key: Vec<String>,
    /// The source's guess, where it has one at hand.
    pub estimated_rows: Option<u64>,
}

/// The part of a table that is copied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// See [`Table::incarnation`].
    pub incarnation: Option<String>,
    /// The chosen columns, in the source's order.
    pub columns: Vec<Column>,
    /// Those of them that identify a row. Empty if there are none.
    pub key: Vec<String>,
    /// Whether the source sees to it that no two rows have the same key, and that no part of it is NULL, as the
    /// values travel. Otherwise each load checks.
    pub is_key_enforced: bool,
    /// Those of them that make up the cursor, in the order that they are tried. Empty for other methods.
    pub cursor: Vec<String>,
    /// Those of them that leave the engine only as keyed hashes.
    pub hashed: Vec<String>,
    /// The columns that the source has and the settings leave out.
    pub withheld: Vec<Column>,
    /// Whether the settings list the columns, and so also leave out any that the source no longer has.
    pub is_listed: bool,
}
