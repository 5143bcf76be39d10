//! Page digests. A scope is a *run* of pages in one leaf table, as a rule a single page, and no value is read for its
//! digest: a row that is written gets a new place (`ctid`) and the id of the transaction that wrote it (`xmin`).
//!
//! The rows that one transaction left in a page only ever get fewer. So where all rows are read, the list of their
//! `xmin`s says which they are, and the server hashes that list. Where only some are, one row can take another's turn,
//! and an index can give them in any order. Then their places count too, and the digest is a sum that is made here.

use std::collections::BTreeMap;

use ring::digest::{SHA256, digest};
use waybill_core::source::{Digest, Digests, Scope};
use waybill_relational::{Checksums, Rows};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::{DigestTags, Query, Scoping, Slice, Tally, ranges::Ranges, with_tags};
use crate::{
    catalog::Leaf,
    connection::Row,
    decode::{Tags, take_field},
    failure::{Failure, Outcome},
    read::{Sizes, slices},
    sql::on_catalog,
};

/// Fewer pages than this are read sooner than another connection joins.
const FEWEST_PAGES_TO_SHARE: usize = 512;
/// The server plans all the parts of a query before it runs one.
const MOST_LEAVES_IN_A_TALLY: usize = 64;

pub struct PageScheme {
    /// By their part of a scope, which is 0 unless the table is partitioned.
    leaves: BTreeMap<u32, PagedLeaf>,
    is_partitioned: bool,
    /// Whether a condition or a policy leaves rows out.
    is_partial: bool,
    /// The pages in a run.
    width: u32,
    /// The runs in a slice.
    slice_runs: u32,
}

struct PagedLeaf {
    runs: u32,
    /// Mixed into its digests. Its rows have new places in another file, and may have been altered while detached.
    salt: u64,
    /// Its own rows, if the role may read it by its own name.
    rows: Option<Rows>,
}

fn scope(leaf: u32, run: u32) -> Scope {
    (u64::from(leaf) << 32 | (u64::from(run) + 1)).cast_signed()
}

fn leaf_and_run(scope: Scope) -> (u32, u32) {
    ((scope >> 32) as u32, (scope as u32).wrapping_sub(1))
}

/// Another width means reading everything again, so the last one stays for as long as it is near enough.
fn width(pages: u64, most_scopes: usize, last: Option<Scoping>) -> u32 {
    let ideal = u32::try_from(pages.div_ceil(most_scopes.max(1) as u64).next_power_of_two()).unwrap_or(1 << 31);
    match last {
        Some(Scoping::Pages { width, .. }) if (ideal.div_ceil(2)..=ideal.saturating_mul(4)).contains(&width) => width,
        _ => ideal,
    }
}

impl PageScheme {
    pub fn new(leaves: &[Leaf], is_partitioned: bool, is_partial: bool, sizes: Sizes, last: Option<Scoping>) -> Self {
        let pages = leaves.iter().filter_map(|leaf| leaf.pages).map(u64::from).sum();
        let width = width(pages, sizes.most_scopes, last);
        let leaves = leaves.iter().map(|leaf| {
            let paged = PagedLeaf {
                runs: leaf.pages.unwrap_or(0).div_ceil(width),
                salt: xxh3_64(format!("{} {}", leaf.file_node, leaf.attachments).as_bytes()),
                rows: leaf.readable_as.as_ref().filter(|_| !is_partial).map(|name| Rows::of(format!("ONLY {name}"))),
            };
            (if is_partitioned { leaf.oid } else { 0 }, paged)
        });
        let slice_runs =
            (waybill_core::fault::slice_size(sizes.slice_pages as usize, pages as usize) as u32 / width).max(1);
        Self { leaves: leaves.collect(), is_partitioned, is_partial, width, slice_runs }
    }

    pub fn scoping(&self) -> Scoping {
        Scoping::Pages { width: self.width, is_partial: self.is_partial }
    }

    pub fn query(&self, fields: &str, rows: &Rows) -> Query {
        Query { sql: rows.select(&self.tagged(fields)), origin: rows.select(fields) }
    }

    fn tagged(&self, fields: &str) -> String {
        with_tags(fields, if self.is_partitioned { "ctid, xmin, tableoid" } else { "ctid, xmin" })
    }

    /// The rows of each slice of a whole read.
    pub fn cut(&self, rows: &Rows) -> impl Iterator<Item = Rows> {
        let cuts = slices::cuts(self.leaves.values().map(|leaf| leaf.runs).collect(), self.slice_runs);
        let cuts: Vec<_> = cuts.into_iter().map(|run| run * self.width).collect();
        (0..=cuts.len()).map(move |slice| rows.and(slices::conditions(&cuts, slice)))
    }

    /// Each leaf with its own rows, if all can be read so. That spares looking at the same pages of the others.
    fn direct_leaves(&self) -> Option<BTreeMap<u32, (u32, &Rows)>> {
        self.leaves.iter().map(|(number, leaf)| Some((*number, (leaf.runs, leaf.rows.as_ref()?)))).collect()
    }

    pub fn some(&self, fields: &str, rows: &Rows, scopes: &[Scope], readers: usize) -> Vec<Slice> {
        let most = self.slice_runs as usize;
        let fewest = (FEWEST_PAGES_TO_SHARE / self.width as usize).clamp(1, most);
        let share = scopes.len().div_ceil(readers.max(1)).clamp(fewest, most);
        let mut places: Vec<_> = scopes.iter().copied().map(leaf_and_run).collect();
        let query = |rows: &Rows, places: &[(u32, u32)], is_shared| {
            Ranges::new(places, self.width, is_shared).query(rows, fields, &self.tagged(fields))
        };
        let Some(leaves) = self.direct_leaves() else {
            places.sort_unstable_by_key(|(leaf, run)| (*run, *leaf));
            return places.chunks(share).map(|places| vec![query(rows, places, self.is_partitioned)]).collect();
        };
        let slice = |places: &[(u32, u32)]| {
            let by_leaf = places.chunk_by(|a, b| a.0 == b.0);
            by_leaf.filter_map(|places| Some(query(leaves.get(&places[0].0)?.1, places, false))).collect()
        };
        places.chunks(share).map(slice).collect()
    }

    pub fn tallies(&self, rows: &Rows) -> Vec<Tally> {
        let Some(leaves) = self.direct_leaves() else {
            return self.cut(rows).map(|rows| Tally::FromTags(self.query("", &rows))).collect();
        };
        // Each has some queries, and room for so many more runs.
        let mut tallies: Vec<(Vec<String>, u32)> = Vec::new();
        for (leaf, (runs, rows)) in leaves {
            for first in (0..runs).step_by(self.slice_runs as usize) {
                let count = self.slice_runs.min(runs - first);
                let query = self.hash_runs(rows, leaf, first, count);
                match tallies.last_mut() {
                    Some((queries, room)) if *room >= count && queries.len() < MOST_LEAVES_IN_A_TALLY => {
                        queries.push(query);
                        *room -= count;
                    }
                    _ => tallies.push((vec![query], self.slice_runs - count)),
                }
            }
        }
        tallies.into_iter().map(|(queries, _)| Tally::ByServer(on_catalog(&queries.join(" UNION ALL ")))).collect()
    }

    fn hash_runs(&self, rows: &Rows, leaf: u32, first: u32, count: u32) -> String {
        let start = |run| format!("('(' || {run} * {} || ',0)')::tid", self.width);
        let bounds = [format!("ctid >= {}", start("_wb_runs.run")), format!("ctid < {}", start("(_wb_runs.run + 1)"))];
        let hash = rows.and(bounds).select("encode(substr(sha256(string_agg(xidsend(xmin), NULL)), 1, 16), 'hex')");
        let (base, last) = (scope(leaf, 0), first + count - 1);
        format!("SELECT {base} + run, ({hash}) FROM generate_series({first}::bigint, {last}) AS _wb_runs(run)")
    }

    pub fn digests(&self, hashes: &[Row]) -> Outcome<Digests> {
        // A run with no rows has no hash.
        let hashes = hashes.iter().filter_map(|row| Some((row, row.get::<String>(1).ok()?)));
        let digests = hashes.map(|(row, hash)| {
            let scope = row.get(0)?;
            let found = Digest::from_str_radix(&hash, 16).ok().zip(self.leaves.get(&leaf_and_run(scope).0));
            found.map(|(hash, leaf)| (scope, hash ^ Digest::from(leaf.salt))).ok_or_else(Failure::garbled)
        });
        digests.collect()
    }

    pub fn tags(&self) -> PageTags<'_> {
        PageTags { scheme: self, current: None, salt: 0, xmins: Vec::new(), sum: 0, sums: Checksums::default() }
    }
}

pub struct PageTags<'a> {
    scheme: &'a PageScheme,
    /// The scope of the latest rows, which the next three fields are of.
    current: Option<Scope>,
    salt: u64,
    xmins: Vec<[u8; 4]>,
    sum: u128,
    sums: Checksums,
}

impl PageTags<'_> {
    fn leave_scope(&mut self) {
        let Some(scope) = self.current else { return };
        if !self.scheme.is_partial {
            let hash = digest(&SHA256, self.xmins.as_flattened());
            self.sum = Digest::from_be_bytes(hash.as_ref().as_chunks().0[0]) ^ Digest::from(self.salt);
            self.xmins.clear();
        }
        self.sums.add(scope, std::mem::take(&mut self.sum));
    }
}

impl Tags for PageTags<'_> {
    fn fields(&self) -> usize {
        2 + usize::from(self.scheme.is_partitioned)
    }

    fn read(&mut self, rows: &mut [&[u8]], scopes: &mut Vec<Scope>) -> Option<()> {
        for row in rows {
            let ([a, b, c, d, e, f], xmin @ [g, h, i, j]) = (take_field(row)?, take_field(row)?);
            let leaf = if self.scheme.is_partitioned { u32::from_be_bytes(take_field(row)?) } else { 0 };
            let scope = scope(leaf, u32::from_be_bytes([a, b, c, d]) / self.scheme.width);
            if self.current != Some(scope) {
                self.leave_scope();
                (self.current, self.salt) = (Some(scope), self.scheme.leaves.get(&leaf)?.salt);
            }
            match self.scheme.is_partial {
                true => {
                    self.sum = self.sum.wrapping_add(xxh3_128_with_seed(&[a, b, c, d, e, f, g, h, i, j], self.salt))
                }
                false => self.xmins.push(xmin),
            }
            scopes.push(scope);
        }
        Some(())
    }
}

impl DigestTags for PageTags<'_> {
    fn digests(mut self: Box<Self>) -> Digests {
        self.leave_scope();
        self.sums.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_names_its_leaf_and_run() {
        for place in [(0, 0), (16_384, 7), (u32::MAX, u32::MAX - 1)] {
            assert_eq!(leaf_and_run(scope(place.0, place.1)), place);
        }
        assert_eq!(scope(0, 0), 1);
    }

    #[test]
    fn the_width_of_a_run_follows_the_table_at_a_distance() {
        let after = |width| Some(Scoping::Pages { width, is_partial: false });
        assert_eq!([0, 100, 101, 801].map(|pages| width(pages, 100, None)), [1, 1, 2, 16]);
        assert_eq!([200, 201].map(|pages| width(pages, 100, after(1))), [1, 4]);
        assert_eq!([101, 100].map(|pages| width(pages, 100, after(8))), [8, 1]);
    }
}
