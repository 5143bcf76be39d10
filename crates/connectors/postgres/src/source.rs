use std::sync::Arc;

use async_trait::async_trait;
use waybill_core::{
    Endpoint, Error, ErrorKind, Result, Source, TableId,
    settings::HiddenRows,
    source::{Catalog, Checkpoint, ReadRequest, Reading},
};

use crate::{
    address::{Address, Environment},
    catalog,
    connection::{Connection, Pool},
    failure::Outcome,
    read::{Plan, TableReading, Watcher, transaction::begin},
    sql::DEFAULT_SCHEMA,
};

const DEFAULT_MAX_CONNECTIONS: usize = 5;
/// 64 MB of the usual 8 kB pages.
const DEFAULT_SLICE_PAGES: u32 = 8192;

/// A PostgreSQL database to read from.
pub struct PostgresSource {
    pool: Arc<Pool>,
    watcher: Arc<Watcher>,
    slice_pages: u32,
}

impl PostgresSource {
    /// Checks the address, filling it in from `environment` as psql would. It connects to nothing yet.
    pub fn new(endpoint: &Endpoint, environment: &Environment) -> Result<Self> {
        let max_connections = endpoint.max_connections.unwrap_or(DEFAULT_MAX_CONNECTIONS);
        if max_connections == 0 {
            return Err(Error::usage("`max_connections` is 0").with_remedy("Allow at least one connection."));
        }
        let pool = Arc::new(Pool::new(Address::resolve(endpoint, environment)?, max_connections));
        Ok(Self { watcher: Arc::new(Watcher::new(pool.clone())), pool, slice_pages: DEFAULT_SLICE_PAGES })
    }

    /// Cuts tables into slices of about this many pages.
    #[must_use]
    pub fn with_slice_pages(self, slice_pages: u32) -> Self {
        Self { slice_pages, ..self }
    }

    /// Does all that a read does, short of running its query.
    async fn rehearse(&self, connection: &mut Connection, request: &ReadRequest) -> Outcome<()> {
        let (plan, _) = Plan::make(connection, request, self.slice_pages).await?;

        connection.wire.plan(&plan.query(0)).await
    }
}

#[async_trait]
impl Source for PostgresSource {
    async fn discover(&self) -> Result<Catalog> {
        let mut lease = self.pool.lease().await?;
        let identity = catalog::identify(&mut lease.connection, self.pool.address()).await?;
        let begin = begin(&lease.connection.server, HiddenRows::Fail);
        let tables = catalog::tables(&mut lease.connection, &begin).await?;
        lease.give_back().await;
        Ok(Catalog { identity, default_schema: Some(DEFAULT_SCHEMA.to_owned()), tables })
    }

    async fn check(&self, requests: &[ReadRequest]) -> Result<Vec<(TableId, Error)>> {
        let mut problems = Vec::new();
        for request in requests {
            let mut lease = self.pool.lease().await?;
            match self.rehearse(&mut lease.connection, request).await.map_err(Error::from) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
                Err(error) => problems.push((request.table.clone(), error)),
            }
            lease.give_back().await;
        }
        Ok(problems)
    }

    async fn open(&self, request: &ReadRequest, _: Option<&Checkpoint>) -> Result<Box<dyn Reading>> {
        Ok(Box::new(TableReading::open(&self.pool, &self.watcher, request, self.slice_pages).await?))
    }

    fn concurrency(&self) -> usize {
        self.pool.readers()
    }
}
