//! The [`Source`] itself.

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use waybill_core::{
    Error, Result, Source, SourceIdentity, TableId,
    source::{Catalog, ReadRequest, Reading},
};

use crate::{catalog, database::Database, query::Query, reading::TableReading};

pub struct SqliteSource(Arc<Database>);

impl SqliteSource {
    pub fn new(path: PathBuf) -> Self {
        Self(Arc::new(Database::new(path)))
    }
}

#[async_trait]
impl Source for SqliteSource {
    async fn discover(&self) -> Result<Catalog> {
        let job = self.0.spawn(|session| {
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
        let job = self.0.spawn(move |session| {
            let problem =
                |request: ReadRequest| Query::plan(session, &request).err().map(|error| (request.table, error));
            Ok(requests.into_iter().filter_map(problem).collect())
        });
        job.finish().await
    }

    async fn open(&self, request: &ReadRequest) -> Result<Box<dyn Reading>> {
        Ok(Box::new(TableReading::start(&self.0, request.clone()).await?))
    }

    /// The connections of one process share one lock on the file, so readings that overlapped would
    /// never let a waiting writer in.
    fn concurrency(&self) -> usize {
        1
    }
}
