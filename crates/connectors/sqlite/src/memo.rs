//! What one reading leaves for the next, in its checkpoint.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waybill_core::{Column, source::Checkpoint};

use crate::{cursor::Place, scopes::Scoping, survey::Evidence};

#[derive(Clone, Serialize, Deserialize)]
pub struct Memo {
    pub sqlite_format: u32,
    /// A fingerprint of the chosen columns, the key, the cursor and the filter.
    pub choice: String,
    /// By a column's name: its declared type, and what it has held under that.
    pub columns: BTreeMap<String, (String, Evidence)>,
    pub scoping: Scoping,
    /// How many rows the last whole scan found.
    pub rows: u64,
    pub key: KeyVerdict,
    pub place: Option<Place>,
}

impl Memo {
    /// Covers this record, the bits of [`Evidence`], and how scopes and digests are made.
    pub const FORMAT: u32 = 1;

    pub fn of(checkpoint: &Checkpoint) -> Option<Self> {
        checkpoint.record().filter(|memo: &Self| memo.sqlite_format == Self::FORMAT)
    }

    pub fn evidence(&self, column: &Column) -> Option<Evidence> {
        let (declared, evidence) = self.columns.get(&column.name)?;
        (*declared == column.source_type).then_some(*evidence)
    }
}

/// What became of a key that was in doubt.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeyVerdict {
    pub repeats: bool,
    /// The last bits of the sum of the table's digests. While they stay, so does the verdict.
    pub checksum: Option<u64>,
}
