//! The least that an engine does with a source: it keeps rows, digests and a checkpoint, and asks for what differs.

use std::collections::BTreeSet;

use arrow::{array::ArrayRef, datatypes::DataType};
use waybill_core::{
    Result, Source,
    settings::{Method, TableSettings},
    source::{Checkpoint, Continuity, Digests, ReadRequest, Reading, Scope, Wanted},
};
use waybill_testkit::{Contents, postgres::Database, read_slices};

use crate::support::{request, texts};

type Values = Vec<Option<String>>;

pub struct Replica {
    pub request: ReadRequest,
    rows: Vec<(Scope, Values)>,
    pub digests: Digests,
    checkpoint: Option<Checkpoint>,
}

/// What one sync did.
#[derive(Debug)]
pub struct Synced {
    pub continuity: Continuity,
    pub rows: usize,
    pub origins: Vec<String>,
}

impl Replica {
    pub fn new(request: ReadRequest) -> Self {
        Self { request, rows: Vec::new(), digests: Digests::new(), checkpoint: None }
    }

    pub fn of(table: &str) -> Self {
        Self::new(request(table))
    }

    pub fn by_cursor(table: &str, cursor: &[&str]) -> Self {
        let cursor = cursor.iter().map(ToString::to_string).collect();
        let settings = TableSettings { method: Method::Cursor, cursor, ..TableSettings::default() };
        Self::new(ReadRequest { settings, ..request(table) })
    }

    pub async fn open(&self, source: &dyn Source) -> Result<Box<dyn Reading>> {
        source.open(&self.request, self.checkpoint.as_ref()).await
    }

    pub async fn sync(&mut self, source: &dyn Source) -> Synced {
        self.try_sync(source).await.unwrap()
    }

    pub async fn try_sync(&mut self, source: &dyn Source) -> Result<Synced> {
        let mut reading = self.open(source).await?;
        let continuity = reading.continuity();
        let is_by_cursor = self.request.settings.method == Method::Cursor;
        let contents = if is_by_cursor && continuity.recent {
            self.merge(read_slices(&mut *reading, Wanted::Recent).await?)
        } else if !is_by_cursor && continuity.digests {
            self.compare(&mut *reading).await?
        } else {
            let contents = read_slices(&mut *reading, Wanted::All).await?;
            (self.rows, self.digests) = (rows_of(&contents), contents.digests.clone());
            contents
        };
        // As it would be stored.
        self.checkpoint = serde_json::from_str(&serde_json::to_string(&reading.checkpoint()).unwrap()).unwrap();
        Ok(Synced { continuity, rows: contents.rows, origins: contents.origins })
    }

    /// Reads the scopes that differ, whatever the method, as a copy that was cut short does.
    pub async fn compare(&mut self, reading: &mut dyn Reading) -> Result<Contents> {
        let now = reading.digests().await?;
        let differing: Digests = now.clone().into_iter().filter(|(at, it)| self.digests.get(at) != Some(it)).collect();
        let contents = read_slices(reading, Wanted::Scopes(differing.keys().copied().collect())).await?;
        assert_eq!(contents.digests, differing, "the rows that were read have the digests that were promised");
        self.rows.retain(|(scope, _)| now.contains_key(scope) && !differing.contains_key(scope));
        self.rows.extend(rows_of(&contents));
        self.digests = now;
        Ok(contents)
    }

    /// Replaces rows by their key, or with none by their cursor.
    fn merge(&mut self, contents: Contents) -> Contents {
        assert!(contents.digests.is_empty());
        let shape = &contents.shape;
        let names = if shape.key.is_empty() { &shape.cursor } else { &shape.key };
        let identity = |values: &Values| -> Values {
            let named = shape.columns.iter().zip(values).filter(|(column, _)| names.contains(&column.name));
            named.map(|(_, value)| value.clone()).collect()
        };
        let new = rows_of(&contents);
        let replaced: BTreeSet<_> = new.iter().map(|(_, values)| identity(values)).collect();
        self.rows.retain(|(_, values)| !replaced.contains(&identity(values)));
        self.rows.extend(new);
        contents
    }

    /// Forgets the scopes that `is_lost` is true of, as if their sync had been cut short.
    pub fn lose(&mut self, mut is_lost: impl FnMut(Scope) -> bool) {
        self.digests.retain(|scope, _| !is_lost(*scope));
        self.rows.retain(|(scope, _)| self.digests.contains_key(scope));
    }

    /// The sorted values of the first column, which must be of integers.
    pub fn ids(&self) -> Vec<i64> {
        let mut ids: Vec<_> = self.rows.iter().map(|(_, row)| row[0].as_ref().unwrap().parse().unwrap()).collect();
        ids.sort_unstable();
        ids
    }

    /// Asserts that the first columns hold the rows of a query, whose values Arrow must spell as the server does.
    #[track_caller]
    pub fn assert_equals(&self, database: &Database, query: &str) {
        let mut expected = database.query(query);
        let width = expected.first().map_or(0, Vec::len);
        let mut ours: Vec<_> = self.rows.iter().map(|(_, values)| values[..width].to_vec()).collect();
        ours.sort();
        expected.sort();
        let difference = ours.iter().zip(&expected).find(|(ours, expected)| ours != expected);
        assert_eq!((ours.len(), difference), (expected.len(), None), "{query}");
    }
}

fn rows_of(contents: &Contents) -> Vec<(Scope, Values)> {
    let columns: Vec<_> = contents.columns.iter().map(spelled).collect();
    let rows = contents.scopes.iter().enumerate();
    rows.map(|(row, scope)| (*scope, columns.iter().map(|column| column[row].clone()).collect())).collect()
}

fn spelled(array: &ArrayRef) -> Values {
    match array.data_type() {
        DataType::Struct(_) | DataType::FixedSizeBinary(_) => {
            (0..array.len()).map(|row| Some(format!("{:?}", array.slice(row, 1)))).collect()
        }
        _ => texts(array),
    }
}
