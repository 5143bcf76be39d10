//! Scopes and digests from the values of rows.
//!
//! A row's scope is the bucket that the hash of its key falls in, or with no key that of all its values. A bucket's
//! digest is the sum of its rows' 128-bit hashes, so their order does not count and a second equal row does.

use std::{collections::HashMap, num::NonZeroU32};

use serde::{Deserialize, Serialize};
use waybill_core::{
    Shape,
    source::{Digest, Digests, MOST_SCOPES, Scope},
};

const ROWS_PER_BUCKET: u64 = 8;
/// An empty bucket costs nothing, and with few buckets each change would bring many other rows along.
const FEWEST: u32 = 1 << 12;
const FOR_UNKNOWN_SIZE: u32 = 1 << 16;
/// Another number of buckets means reading everything again, so it waits until the table has grown this much.
const TOLERATED_GROWTH: u32 = 16;

/// How many buckets a table is cut into: a power of two. Digests are comparable only under the same number, so a
/// checkpoint holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buckets(NonZeroU32);

impl Buckets {
    /// The last reading's, unless the table has outgrown them.
    pub fn for_table(estimated_rows: Option<u64>, last: Option<Self>) -> Self {
        let ideal = estimated_rows.map_or(FOR_UNKNOWN_SIZE, |rows| {
            (rows / ROWS_PER_BUCKET).clamp(FEWEST.into(), MOST_SCOPES as u64).next_power_of_two() as u32
        });
        last.filter(|last| estimated_rows.is_none() || ideal / TOLERATED_GROWTH < last.count())
            .unwrap_or(Self(ideal.try_into().unwrap_or(NonZeroU32::MIN)))
    }

    /// For each column, whether it goes into the choice of a row's bucket. One that is hashed never does: scopes are
    /// stored in clear, and would let anybody test guesses at its values.
    pub fn identifying(shape: &Shape) -> Vec<bool> {
        let is_key_usable = !shape.key.is_empty() && !shape.key.iter().any(|name| shape.hashed.contains(name));
        let counts = |name| if is_key_usable { shape.key.contains(name) } else { !shape.hashed.contains(name) };
        shape.columns.iter().map(|column| counts(&column.name)).collect()
    }

    /// How many there are. Their scopes run from 1 to this.
    pub fn count(self) -> u32 {
        self.0.get()
    }

    /// The scope of a row whose key has this hash.
    pub fn scope(self, hash: u64) -> Scope {
        Scope::from(hash as u32 % self.0) + 1
    }
}

/// Sums the hashes of rows, or sums of those, by scope.
#[derive(Debug, Default)]
pub struct Checksums(HashMap<Scope, Digest>);

impl Checksums {
    /// Counts a row in.
    pub fn add(&mut self, scope: Scope, hash: u128) {
        let sum = self.0.entry(scope).or_default();
        *sum = sum.wrapping_add(hash);
    }

    /// How many scopes have rows.
    pub fn scopes(&self) -> usize {
        self.0.len()
    }

    /// The digests of the scopes that have rows.
    pub fn finish(self) -> Digests {
        self.0.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_of_buckets_is_bounded_and_steady() {
        let count = |rows, last| Buckets::for_table(rows, last).count();
        assert_eq!([Some(0), Some(1_000_000), Some(u64::MAX)].map(|rows| count(rows, None)), [4096, 1 << 17, 1 << 18]);

        let (small, large) = (Buckets::for_table(Some(0), None), Buckets::for_table(Some(u64::MAX), None));
        assert_eq!([None, Some(200_000), Some(400_000)].map(|rows| count(rows, Some(small))), [4096, 4096, 1 << 16]);
        assert_eq!(count(Some(0), Some(large)), 1 << 18);
        assert_eq!([0, 4095, 4096, u64::MAX].map(|hash| small.scope(hash)), [1, 4096, 1, 4096]);
    }

    #[test]
    fn a_digest_counts_equal_rows_and_ignores_order() {
        let digests = |hashes: &[u128]| {
            let mut checksums = Checksums::default();
            hashes.iter().for_each(|hash| checksums.add(1, *hash));
            checksums.finish()
        };
        assert_eq!(digests(&[u128::MAX, 7]), digests(&[7, u128::MAX]));
        assert_ne!(digests(&[7, 9, 9]), digests(&[7]));
    }
}
