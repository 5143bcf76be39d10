//! How a table is cut into scopes, and those into slices.

use std::{mem, ops::RangeInclusive};

use serde::{Deserialize, Serialize};
use waybill_core::{
    fault,
    source::{Digests, MOST_SCOPES, Scope},
};
use waybill_relational::{Buckets, Checksums};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::record::{Record, STASH_BYTES};

/// Wider scopes mean reading everything again, so new ones leave room for the table to grow.
const MOST_NEW_SCOPES: usize = MOST_SCOPES / 4;
const SLICE_BYTES: u64 = STASH_BYTES as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scoping {
    Rowids(Width),
    Buckets(Buckets),
}

impl Scoping {
    /// `identifying` says, for each column, whether it goes into the choice of a bucket.
    pub fn scope(self, record: Record, identifying: &[bool]) -> Scope {
        match self {
            Self::Rowids(width) => width.scope(record.rowid),
            Self::Buckets(buckets) => {
                let fields = record.fields().zip(identifying).filter(|(_, counts)| **counts);
                buckets.scope(fields.fold(0, |hash, (field, _)| xxh3_64_with_seed(field, hash)))
            }
        }
    }

    /// Slices for `wanted`, which are in order and among the `occupied` scopes of a table of so many bytes.
    pub fn slices(self, wanted: &[Scope], occupied: &Digests, bytes: u64) -> Vec<Slice> {
        let width = match self {
            _ if wanted.is_empty() => return Vec::new(),
            // Any buckets take a scan of the whole table, so they come together.
            Self::Buckets(_) => return vec![Slice::Buckets(wanted.to_vec())],
            Self::Rowids(width) => width,
        };
        let wanted_bytes = (bytes / occupied.len().max(1) as u64) * wanted.len() as u64;
        let scopes_each = wanted.len().div_ceil(wanted_bytes.div_ceil(SLICE_BYTES).max(1) as usize);
        let scopes_each = fault::slice_size(scopes_each, wanted.len());
        let are_neighbours = |a: &Scope, b: &Scope| occupied.range(a..).nth(1).is_some_and(|(next, _)| next == b);
        let range = |run: &[Scope]| *width.rowids(run[0]).start()..=*width.rowids(run[run.len() - 1]).end();
        let slice = |scopes: &[Scope]| Slice::Rowids(scopes.chunk_by(are_neighbours).map(range).collect());
        wanted.chunks(waybill_core::fault::slice_size(scopes_each, wanted.len())).map(slice).collect()
    }
}

/// A scope is a run of rowids that differ in no more than this many of their last bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Width(u8);

impl Width {
    /// It passes over zero, which stands for no scope.
    fn scope(self, rowid: i64) -> Scope {
        let run = rowid >> self.0;
        if run < 0 { run } else { run.saturating_add(1) }
    }

    fn rowids(self, scope: Scope) -> RangeInclusive<i64> {
        let first = (if scope < 0 { scope } else { scope - 1 }) << self.0;
        first..=if scope == Scope::MAX { i64::MAX } else { first | !(-1 << self.0) }
    }
}

/// Some of the rows of a reading.
pub enum Slice {
    All,
    /// In order.
    Rowids(Vec<RangeInclusive<i64>>),
    /// In order.
    Buckets(Vec<Scope>),
}

impl Slice {
    pub fn holds(&self, rowid: i64, scope: Scope) -> bool {
        match self {
            Self::All => true,
            Self::Rowids(ranges) => {
                let at = ranges.partition_point(|range| *range.end() < rowid);
                ranges.get(at).is_some_and(|range| range.contains(&rowid))
            }
            Self::Buckets(scopes) => scopes.binary_search(&scope).is_ok(),
        }
    }
}

/// The digests of a scan. Runs of rowids are widened as they become too many, which needs no second scan, since a
/// digest is a sum. Counting the runs that have rows keeps gaps and outliers from making them wider than need be.
pub struct Tally {
    scoping: Scoping,
    checksums: Checksums,
    most: usize,
}

impl Tally {
    /// `is_in_use` says that stored digests have this scoping, so that it is worth keeping for longer.
    pub fn new(scoping: Scoping, is_in_use: bool) -> Self {
        Self { scoping, checksums: Checksums::default(), most: if is_in_use { MOST_SCOPES } else { MOST_NEW_SCOPES } }
    }

    pub fn add(&mut self, record: Record, identifying: &[bool], hash: u128) {
        self.checksums.add(self.scoping.scope(record, identifying), hash);
        if let Scoping::Rowids(width) = self.scoping
            && self.checksums.scopes() > self.most
        {
            self.widen(width);
        }
    }

    fn widen(&mut self, old: Width) {
        let digests = mem::take(&mut self.checksums).finish();
        let starts: Vec<i64> = digests.keys().map(|scope| *old.rowids(*scope).start()).collect();
        let mut new = old;
        while starts.chunk_by(|a, b| new.scope(*a) == new.scope(*b)).count() > MOST_NEW_SCOPES {
            new.0 += 1;
        }
        starts.iter().zip(digests.values()).for_each(|(start, sum)| self.checksums.add(new.scope(*start), *sum));
        (self.scoping, self.most) = (Scoping::Rowids(new), MOST_NEW_SCOPES);
    }

    pub fn finish(self) -> (Scoping, Digests) {
        (self.scoping, self.checksums.finish())
    }
}
