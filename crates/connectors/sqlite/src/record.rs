//! A row's stored values as one run of bytes, which can be hashed and kept.

use std::iter;

use ring::digest::{SHA256, digest};
use rusqlite::{Statement, types::ValueRef};
use waybill_core::Result;

use crate::{encoding::Encoding, errors::Explain};

/// A table of up to this size is kept from its first scan, and so is let go of at once.
pub const STASH_BYTES: usize = 64 << 20;

// Each field starts with its storage class. A number's eight bytes follow, or a length of four and that many.
// Stored digests are made of this, so a change to it needs a new checkpoint format.
const NULL: u8 = 0;
const INTEGER: u8 = 1;
const REAL: u8 = 2;
const TEXT: u8 = 3;
const BLOB: u8 = 4;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Zero where it was not selected.
    pub rowid: i64,
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn size(self) -> usize {
        self.bytes.len()
    }

    /// The first half of the values' SHA-256.
    pub fn hash(self) -> u128 {
        u128::from_le_bytes(start_of(digest(&SHA256, self.bytes).as_ref()))
    }

    /// The bytes of each value.
    pub fn fields(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.bytes;
        iter::from_fn(move || {
            let length = match *rest.first()? {
                NULL => 1,
                INTEGER | REAL => 9,
                _ => 5 + u32::from_le_bytes(start_of(&rest[1..])) as usize,
            };
            rest.split_off(..length)
        })
    }

    pub fn values(self) -> impl Iterator<Item = ValueRef<'a>> {
        self.fields().map(|field| match field[0] {
            NULL => ValueRef::Null,
            INTEGER => ValueRef::Integer(i64::from_le_bytes(start_of(&field[1..]))),
            REAL => ValueRef::Real(f64::from_le_bytes(start_of(&field[1..]))),
            TEXT => ValueRef::Text(&field[5..]),
            _ => ValueRef::Blob(&field[5..]),
        })
    }
}

fn start_of<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or([0; N])
}

#[inline]
fn push(bytes: &mut Vec<u8>, value: ValueRef) {
    match value {
        ValueRef::Null => bytes.push(NULL),
        ValueRef::Integer(number) => push_head(bytes, INTEGER, number.to_le_bytes()),
        ValueRef::Real(number) => push_head(bytes, REAL, number.to_le_bytes()),
        ValueRef::Text(body) | ValueRef::Blob(body) => {
            let class = if matches!(value, ValueRef::Text(_)) { TEXT } else { BLOB };
            push_head(bytes, class, (body.len() as u32).to_le_bytes());
            bytes.extend_from_slice(body);
        }
    }
}

fn push_head<const N: usize>(bytes: &mut Vec<u8>, class: u8, head: [u8; N]) {
    bytes.push(class);
    bytes.extend_from_slice(&head);
}

/// Runs a statement that gives so many columns, and after them perhaps the rowid.
pub fn scan(
    statement: &mut Statement,
    columns: usize,
    encoding: Encoding,
    mut each: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let has_rowid = statement.column_count() > columns;
    let (mut rows, mut bytes, mut scratch) = (statement.raw_query(), Vec::new(), Vec::new());
    while let Some(row) = rows.next().explain()? {
        bytes.clear();
        for column in 0..columns {
            push(&mut bytes, encoding.decode(row.get_ref_unwrap(column), &mut scratch));
        }
        let rowid = if has_rowid { row.get(columns).explain()? } else { 0 };
        each(Record { rowid, bytes: &bytes })?;
    }
    Ok(())
}

/// Records in memory.
#[derive(Default)]
pub struct Stash {
    bytes: Vec<u8>,
    /// Each one's rowid and size.
    entries: Vec<(i64, usize)>,
}

impl Stash {
    /// Gives `None` once the records are too many to keep.
    pub fn with(mut self, record: Record) -> Option<Self> {
        (self.bytes.len() + size_of_val(&*self.entries) + record.size() <= STASH_BYTES).then(|| {
            self.bytes.extend_from_slice(record.bytes);
            self.entries.push((record.rowid, record.size()));
            self
        })
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &*self.bytes;
        self.entries.iter().map_while(move |&(rowid, size)| Some(Record { rowid, bytes: rest.split_off(..size)? }))
    }
}
