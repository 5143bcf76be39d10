//! Finds each column's real type from all of its values.

use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};
use waybill_core::{Column, LogicalType};

use crate::values::{self, WIDE_DECIMAL};

// What `Evidence::seen` records.
const BLOB: u8 = 1;
const NUMBER: u8 = 1 << 1;
const TEXT_LIKE_BLOB: u8 = 1 << 2;
// These only of a key's columns.
const TEXT_LIKE_NUMBER: u8 = 1 << 3;
/// NULL, or malformed text, which travels as that.
const NULL: u8 = 1 << 4;
const SEVERAL_SPELLINGS: u8 = 1 << 5;

/// How a column's values travel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Form {
    pub ty: LogicalType,
    /// Whether text goes in quotes, because it could be mistaken for a value of another kind.
    pub quotes_text: bool,
}

/// What a column's values have shown. A checkpoint carries it from reading to reading, so a type never narrows, and
/// a cursor need only look at the rows that it reads.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Evidence {
    /// A bit for each of the column's candidates that some value did not fit.
    ruled_out: u8,
    seen: u8,
    /// In a key of times, [`values::spelling`] of the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    spelling: Option<u32>,
}

pub struct ColumnSurvey {
    /// The types that it may take, the best first. Text, which holds anything, comes after them.
    candidates: Vec<LogicalType>,
    is_key: bool,
    pub evidence: Evidence,
}

impl ColumnSurvey {
    pub fn new(column: &Column, is_key: bool, evidence: Evidence) -> Self {
        use LogicalType::{Bytes, Float64, Int64, Timestamp, TimestampTz};
        let mut candidates = vec![column.ty];
        let times: &[_] = if values::is_dated(column.ty) { &[Timestamp, TimestampTz] } else { &[] };
        candidates.extend(times.iter().chain(&[Int64, Float64, WIDE_DECIMAL, Bytes]).filter(|ty| **ty != column.ty));
        Self { candidates, is_key, evidence }
    }

    pub fn see(&mut self, value: ValueRef) {
        if self.is_key {
            self.see_in_key(value);
        }
        self.evidence.seen |= match value {
            ValueRef::Null => return,
            ValueRef::Integer(_) | ValueRef::Real(_) => NUMBER,
            ValueRef::Blob(_) => BLOB,
            ValueRef::Text(text) => flag(values::reads_as_blob(text), TEXT_LIKE_BLOB),
        };
        for (at, ty) in self.candidates.iter().enumerate() {
            if self.evidence.ruled_out & (1 << at) == 0 && !values::fits(value, *ty) {
                self.evidence.ruled_out |= 1 << at;
            }
        }
    }

    fn see_in_key(&mut self, value: ValueRef) {
        let Evidence { seen, spelling: first, .. } = &mut self.evidence;
        match value {
            ValueRef::Null => *seen |= NULL,
            ValueRef::Text(bytes) => {
                *seen |= str::from_utf8(bytes).map_or(NULL, |text| flag(text.parse::<f64>().is_ok(), TEXT_LIKE_NUMBER));
                if values::is_dated(self.candidates[0]) {
                    let spelling = values::spelling(bytes);
                    *seen |= flag(*first.get_or_insert(spelling) != spelling, SEVERAL_SPELLINGS);
                }
            }
            _ => {}
        }
    }

    fn has_seen(&self, all: u8) -> bool {
        self.evidence.seen & all == all
    }

    /// `1` and `'1'` may both arrive as `1`, except in a key, where they are two rows.
    pub fn form(&self) -> Form {
        let best = self.candidates.get(self.evidence.ruled_out.trailing_ones() as usize);
        let is_ambiguous =
            self.has_seen(BLOB | TEXT_LIKE_BLOB) || (self.is_key && self.has_seen(NUMBER | TEXT_LIKE_NUMBER));
        Form { ty: best.copied().unwrap_or(LogicalType::Text), quotes_text: is_ambiguous && best.is_none() }
    }

    /// Of a key's column: whether any value travels as NULL.
    pub fn has_nulls(&self) -> bool {
        self.has_seen(NULL)
    }

    /// Of a key's column: whether two values that SQLite tells apart might travel as one. A large real can have the
    /// digits of an integer that it does not equal.
    pub fn may_merge_values(&self) -> bool {
        let ty = self.form().ty;
        self.has_nulls() || ty == WIDE_DECIMAL || (values::is_dated(ty) && self.has_seen(SEVERAL_SPELLINGS))
    }
}

fn flag(is_set: bool, bit: u8) -> u8 {
    if is_set { bit } else { 0 }
}
