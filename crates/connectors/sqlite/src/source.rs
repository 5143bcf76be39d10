//! The [`Source`] itself.

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use waybill_core::{
    Error, Result, Source, SourceIdentity, TableId,
    source::{Catalog, Checkpoint, ReadRequest, Reading},
};

use crate::{
    catalog, cursor,
    database::Database,
    memo::Memo,
    query::Query,
    reading::{Suspects, TableReading},
};

pub struct SqliteSource {
    database: Arc<Database>,
    suspects: Suspects,
}

impl SqliteSource {
    pub fn new(path: PathBuf) -> Self {
        Self { database: Arc::new(Database::new(path)), suspects: Suspects::default() }
    }
}

#[async_trait]
impl Source for SqliteSource {
    async fn discover(&self) -> Result<Catalog> {
        let job = self.database.spawn(|session| {
            let address = format!("sqlite:{}", session.path().display());
            Ok(Catalog {
                identity: SourceIdentity { address, system: "sqlite".to_owned(), timeline: None },
                default_schema: Some("main".to_owned()),
                tables: catalog::tables(session)?,
            })
        });
        job.finish().await
    }

    async fn check(&self, requests: &[ReadRequest]) -> Result<Vec<(TableId, Error)>> {
        let requests = requests.to_vec();
        let job = self.database.spawn(move |session| {
            let problem = |request: ReadRequest| {
                let outcome = Query::plan(session, &request).and_then(|query| cursor::check(session, &query));
                outcome.err().map(|error| (request.table, error))
            };
            Ok(requests.into_iter().filter_map(problem).collect())
        });
        job.finish().await
    }

    async fn open(&self, request: &ReadRequest, last: Option<&Checkpoint>) -> Result<Box<dyn Reading>> {
        let (database, suspects) = (self.database.clone(), self.suspects.clone());
        Ok(Box::new(TableReading::start(database, suspects, request.clone(), last.and_then(Memo::of)).await?))
    }

    /// The connections of one process share one lock on the file, so readings that overlapped would
    /// never let a waiting writer in.
    fn concurrency(&self) -> usize {
        1
    }
}
