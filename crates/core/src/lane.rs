use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{LogicalType, TableId};

/// How far a lane has come. It only moves forward, in this type's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// Numbers a copy that starts from nothing. A later copy has a higher epoch.
    pub epoch: u64,
    /// The last package of that epoch that was applied, counted from 1.
    pub sequence: u64,
    /// Whether readers see those packages yet.
    pub published: bool,
}

/// Tells one source from another, so that staging never overwrites production's tables.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceIdentity {
    /// Where it was reached, with no user name or secret.
    pub address: String,
    /// What it calls itself. A clone made from a backup may give the same answer.
    pub system: String,
    /// What it shares with its replicas but not with restored clones, if it has such a thing.
    pub timeline: Option<String>,
}

impl SourceIdentity {
    /// A replica or a proxy has another address, and a failover starts another timeline; both are
    /// still the same source. A clone differs in both.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let same_timeline = self.timeline.is_some() && self.timeline == other.timeline;
        self.system == other.system && (self.address == other.address || same_timeline)
    }
}

/// Where some rows came from: one row of `_wb_origins`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The rows' `_wb_origin`. It belongs to one part alone.
    pub id: i64,
    /// The rows' `_wb_synced_at`.
    pub read_at: Timestamp,
    /// The run that read them.
    pub run: String,
    /// The request that gave them, such as a query with its range.
    pub request: String,
}

/// A table's name in the destination.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// `None` for the destination's default schema.
    pub schema: Option<String>,
    /// The name within that schema.
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.name)
    }
}

/// A source column's name and type in the destination.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredColumn {
    /// Its name in the source.
    pub source: String,
    /// Its name in the destination, which never changes.
    pub name: String,
    /// Its type in the destination.
    #[serde(rename = "type")]
    pub ty: LogicalType,
}

/// The size of a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Its rows.
    pub rows: u64,
    /// The values of those rows that did not fit.
    pub rejects: u64,
}

/// All that must be known to go on with a lane. The destination keeps it beside the data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneState {
    /// The lane's id: twelve hexadecimal digits.
    pub lane: String,
    /// The integration's name, or nothing.
    pub integration: String,
    /// The source that filled the table.
    pub source: SourceIdentity,
    /// The table there.
    pub source_table: TableId,
    /// The table here.
    pub table: TableName,
    /// Every column that a copy ever brought, in the order that they came.
    pub columns: Vec<StoredColumn>,
    /// How far the lane has come.
    pub position: Position,
    /// What the position's epoch has brought so far.
    pub staged: Tally,
    /// What readers see.
    pub published: Tally,
    /// When the copy that readers see was read. `None` until there is one.
    pub synced_at: Option<Timestamp>,
}

impl LaneState {
    /// The version of this record and of the `_wb_` tables.
    pub const FORMAT: u32 = 1;
}
