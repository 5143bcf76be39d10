//! Row checksums, for all that has no pages to go by. A row's hash is SHA-256 of its chosen columns as text, which
//! the transaction's settings give one spelling.

use waybill_core::{
    Shape,
    source::{Digests, Scope},
};
use waybill_relational::{Buckets, Checksums, Rows};

use super::{DigestTags, Query, Scoping, with_tags};
use crate::{
    connection::Row,
    decode::{Codec, Tags, take_field},
    failure::Outcome,
    sql::{identifier, list},
};

pub struct BucketScheme {
    buckets: Buckets,
    /// The shape's columns, quoted.
    columns: String,
    /// They go by their places from there on, so that none can take the name of a tag.
    aliases: Vec<String>,
    /// Those as they are selected.
    fields: String,
    /// Those that choose the bucket.
    identifying: Vec<String>,
}

impl BucketScheme {
    pub fn new(shape: &Shape, codecs: &[Codec], estimated_rows: Option<u64>, last: Option<Scoping>) -> Self {
        let last = if let Some(Scoping::Buckets(buckets)) = last { Some(buckets) } else { None };
        let aliases: Vec<_> = (1..=shape.columns.len()).map(|place| format!("c{place}")).collect();
        let identifying = Buckets::identifying(shape).into_iter().zip(&aliases).filter(|(counts, _)| *counts);
        Self {
            buckets: Buckets::for_table(estimated_rows, last),
            columns: list(shape.columns.iter().map(|column| identifier(&column.name))),
            fields: list(codecs.iter().zip(&aliases).map(|(codec, alias)| codec.select(alias))),
            identifying: identifying.map(|(_, alias)| alias.clone()).collect(),
            aliases,
        }
    }

    pub fn scoping(&self) -> Scoping {
        Scoping::Buckets(self.buckets)
    }

    pub fn query(&self, fields: &str, rows: &Rows, scopes: Option<&[Scope]>) -> Query {
        let fields_and_tags = with_tags(&self.fields, &format!("{} + 1, {}", self.bucket(), self.row_hash()));
        let (mut sql, mut origin) = (self.placed(rows).select(&fields_and_tags), rows.select(fields));
        if let Some(scopes) = scopes {
            let mut wanted = vec![0_u8; self.buckets.count().div_ceil(8) as usize];
            for bucket in scopes.iter().filter_map(|scope| usize::try_from(scope.saturating_sub(1)).ok()) {
                wanted.get_mut(bucket / 8).into_iter().for_each(|bits| *bits |= 1 << (bucket % 8));
            }
            let wanted = format!("pg_catalog.decode('{}', 'hex')", hex::encode(wanted));
            sql += &format!(" WHERE pg_catalog.get_bit({wanted}, CAST({} AS integer)) = 1", self.bucket());
            origin += &format!(" /* the {} of {} buckets that differed */", scopes.len(), self.buckets.count());
        }
        Query { sql, origin }
    }

    /// Sums the halves of the hashes apart, since the server has no wider integer.
    pub fn tally(&self, rows: &Rows) -> String {
        let hashed = self.placed(rows).select(&format!("{} + 1 AS scope, {} AS hash", self.bucket(), self.row_hash()));
        let [high, low] = [0, 1].map(|at| word("hash", at));
        format!(
            "SELECT scope, pg_catalog.sum({high}), pg_catalog.sum({low}) FROM ({hashed} OFFSET 0) AS hashed GROUP BY 1"
        )
    }

    /// The rows, each with the hash that places it. Each offset has what lies within it computed once, so that a
    /// value that is different each time is still the one that was hashed.
    fn placed(&self, rows: &Rows) -> Rows {
        let aliases = if self.aliases.is_empty() { String::new() } else { format!("({})", list(&self.aliases)) };
        let chosen = format!("({} OFFSET 0) AS chosen{aliases}", rows.select(&self.columns));
        let place = hash(&self.identifying);
        Rows::of(format!("(SELECT *, {place} AS place FROM {chosen} OFFSET 0) AS placed"))
    }

    fn bucket(&self) -> String {
        format!("({} & {})", word("place", 2), self.buckets.count() - 1)
    }

    fn row_hash(&self) -> String {
        if self.identifying == self.aliases { "place".to_owned() } else { hash(&self.aliases) }
    }
}

fn hash(columns: &[String]) -> String {
    format!("pg_catalog.sha256(pg_catalog.textsend(CAST(ROW({}) AS text)))", list(columns))
}

/// One of a hash's four 64-bit words, with a sign.
fn word(hash: &str, at: usize) -> String {
    format!("('x' || pg_catalog.encode(pg_catalog.substr({hash}, {}, 8), 'hex'))::bit(64)::bigint", at * 8 + 1)
}

fn joined(high: i128, low: i128) -> u128 {
    (high << 64).wrapping_add(low).cast_unsigned()
}

pub fn digests(sums: &[Row]) -> Outcome<Digests> {
    sums.iter().map(|row| Ok((row.get(0)?, joined(row.get(1)?, row.get(2)?)))).collect()
}

#[derive(Default)]
pub struct BucketTags(Checksums);

impl Tags for BucketTags {
    fn fields(&self) -> usize {
        2
    }

    fn read(&mut self, rows: &mut [&[u8]], scopes: &mut Vec<Scope>) -> Option<()> {
        for row in rows {
            let (scope, hash) = (Scope::from_be_bytes(take_field(row)?), take_field::<32>(row)?);
            let [high, low] = [0, 1].map(|at| i64::from_be_bytes(hash.as_chunks().0[at]).into());
            self.0.add(scope, joined(high, low));
            scopes.push(scope);
        }
        Some(())
    }
}

impl DigestTags for BucketTags {
    fn digests(self: Box<Self>) -> Digests {
        self.0.finish()
    }
}
