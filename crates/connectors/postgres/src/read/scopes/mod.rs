//! The two ways to cut a table into scopes: by the pages that its rows lie in, or by the hashes of their values.
//!
//! Either way, a query gives each row some *tags* after its columns. Its scope and its share of a digest come from those.

mod buckets;
mod pages;
mod ranges;

pub use buckets::BucketScheme;
pub use pages::PageScheme;
use serde::{Deserialize, Serialize};
use waybill_core::source::{Digests, Scope};
use waybill_relational::{Buckets, Rows};

use crate::{connection::Row, decode::Tags, failure::Outcome};

/// A query, and what lineage says of it.
pub struct Query {
    pub sql: String,
    /// The same rows in fewer words, however many scopes they are of.
    pub origin: String,
}

/// Queries that run one after another.
pub type Slice = Vec<Query>;

/// A query that leads to some of a table's digests.
pub enum Tally {
    /// Its rows are for [`Scheme::digests`].
    ByServer(String),
    /// It gives tags and no columns.
    FromTags(Query),
}

/// Tags that are summed up as they are read.
pub trait DigestTags: Tags {
    fn digests(self: Box<Self>) -> Digests;
}

/// All that scopes and digests depend on besides the rows. Two readings' are comparable only if this is the same.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scoping {
    Pages { width: u32, is_partial: bool },
    Buckets(Buckets),
}

pub enum Scheme {
    Pages(PageScheme),
    Buckets(BucketScheme),
}

impl Scheme {
    pub fn scoping(&self) -> Scoping {
        match self {
            Self::Pages(pages) => pages.scoping(),
            Self::Buckets(buckets) => buckets.scoping(),
        }
    }

    /// One query for all these rows.
    pub fn query(&self, fields: &str, rows: &Rows) -> Query {
        match self {
            Self::Pages(pages) => pages.query(fields, rows),
            Self::Buckets(buckets) => buckets.query(fields, rows, None),
        }
    }

    /// Slices for all these rows.
    pub fn slices(&self, fields: &str, rows: &Rows) -> Vec<Slice> {
        match self {
            Self::Pages(pages) => pages.cut(rows).map(|rows| vec![pages.query(fields, &rows)]).collect(),
            Self::Buckets(_) => vec![vec![self.query(fields, rows)]],
        }
    }

    /// Slices for those of these rows that are in `scopes`, to be shared among so many readers.
    pub fn some(&self, fields: &str, rows: &Rows, scopes: &[Scope], readers: usize) -> Vec<Slice> {
        match self {
            Self::Pages(pages) => pages.some(fields, rows, scopes, readers),
            Self::Buckets(buckets) => vec![vec![buckets.query(fields, rows, Some(scopes))]],
        }
    }

    /// Queries that between them lead to the digests of all these rows.
    pub fn tallies(&self, rows: &Rows) -> Vec<Tally> {
        match self {
            Self::Pages(pages) => pages.tallies(rows),
            Self::Buckets(buckets) => vec![Tally::ByServer(buckets.tally(rows))],
        }
    }

    /// The digests in the result of a [`Tally::ByServer`].
    pub fn digests(&self, result: &[Row]) -> Outcome<Digests> {
        match self {
            Self::Pages(pages) => pages.digests(result),
            Self::Buckets(_) => buckets::digests(result),
        }
    }

    /// What reads the tags of this scheme's queries.
    pub fn tags(&self) -> Box<dyn DigestTags + '_> {
        match self {
            Self::Pages(pages) => Box::new(pages.tags()),
            Self::Buckets(_) => Box::new(buckets::BucketTags::default()),
        }
    }
}

/// A select list with tags after its fields, of which a table may have none.
fn with_tags(fields: &str, tags: &str) -> String {
    if fields.is_empty() { tags.to_owned() } else { format!("{fields}, {tags}") }
}
