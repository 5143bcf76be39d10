//! Reads a table again and again as the engine does, and keeps what a warehouse would.

use std::collections::BTreeMap;

use waybill_core::{
    Result, Shape,
    settings::{Method, TableSettings},
    source::{Checkpoint, Digests, ReadRequest, Reading, Scope, Wanted},
};
use waybill_testkit::{Contents, read_slices};

use crate::fixture::{Fixture, cells, request};

/// What one sync read.
#[derive(Debug, PartialEq, Eq)]
pub enum Read {
    All(Vec<String>),
    Some(Vec<String>),
}

impl Read {
    pub fn all(rows: &[&str]) -> Self {
        Self::All(rows.iter().map(ToString::to_string).collect())
    }

    pub fn some(rows: &[&str]) -> Self {
        Self::Some(rows.iter().map(ToString::to_string).collect())
    }
}

pub struct Follower<'a> {
    db: &'a Fixture,
    pub request: ReadRequest,
    pub checkpoint: Option<Checkpoint>,
    pub shape: Option<Shape>,
    pub digests: Digests,
    /// The rows of each scope, as whole reads and comparisons left them.
    scopes: BTreeMap<Scope, Vec<String>>,
}

impl<'a> Follower<'a> {
    pub fn new(db: &'a Fixture, table: &str) -> Self {
        let (digests, scopes) = Default::default();
        Self { db, request: request(table), checkpoint: None, shape: None, digests, scopes }
    }

    /// Follows `t` by a cursor.
    pub fn by(db: &'a Fixture, cursor: &[&str]) -> Self {
        let cursor = cursor.iter().map(ToString::to_string).collect();
        let mut follower = Self::new(db, "t");
        follower.request.settings = TableSettings { method: Method::Cursor, cursor, ..TableSettings::default() };
        follower
    }

    pub fn shape(&self) -> &Shape {
        self.shape.as_ref().unwrap()
    }

    pub fn rows(&self) -> Vec<String> {
        sorted(self.scopes.values().flatten().cloned().collect())
    }

    pub async fn open(&self) -> Result<Box<dyn Reading>> {
        self.db.source.open(&self.request, self.checkpoint.as_ref()).await
    }

    /// Makes a change, and syncs.
    pub async fn after(&mut self, sql: &str) -> Read {
        self.db.write(sql);
        self.sync().await
    }

    pub async fn sync(&mut self) -> Read {
        self.try_sync().await.unwrap()
    }

    pub async fn try_sync(&mut self) -> Result<Read> {
        let mut reading = self.open().await?;
        let (is_alike, continuity) = (self.shape.as_ref() == Some(reading.shape()), reading.continuity());
        let (wanted, mut announced) = match self.request.settings.method {
            Method::Cursor if is_alike && continuity.recent => (Wanted::Recent, None),
            Method::Auto if is_alike && continuity.digests => {
                let now = reading.digests().await?;
                let differs = |scope: &Scope| self.digests.get(scope) != now.get(scope);
                (Wanted::Scopes(now.keys().copied().filter(differs).collect()), Some(now))
            }
            _ => (Wanted::All, None),
        };
        let contents = read_slices(&mut *reading, wanted.clone()).await?;
        (self.checkpoint, self.shape) = (Some(reading.checkpoint()), Some(contents.shape.clone()));
        let rows = rows(&contents);
        if wanted == Wanted::Recent {
            assert_eq!(contents.digests, Digests::new());
            return Ok(Read::Some(sorted(rows)));
        }

        let mut read: BTreeMap<Scope, Vec<String>> = BTreeMap::new();
        contents.scopes.iter().zip(&rows).for_each(|(scope, row)| read.entry(*scope).or_default().push(row.clone()));
        assert!(read.keys().eq(contents.digests.keys()), "a digest for each scope that has rows");
        if let (Wanted::Scopes(scopes), Some(now)) = (&wanted, &announced) {
            assert!(contents.digests.iter().eq(scopes.iter().map(|scope| (scope, &now[scope]))));
        }
        self.digests = announced.take().unwrap_or(contents.digests);
        self.scopes.extend(read);
        self.scopes.retain(|scope, _| self.digests.contains_key(scope));
        Ok(if wanted == Wanted::All { Read::All(sorted(rows)) } else { Read::Some(sorted(rows)) })
    }
}

/// Each row's values, with `|` between them.
pub fn rows(contents: &Contents) -> Vec<String> {
    let columns: Vec<_> = contents.columns.iter().map(cells).collect();
    (0..contents.rows).map(|row| columns.iter().map(|cells| &*cells[row]).collect::<Vec<_>>().join("|")).collect()
}

pub fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}
