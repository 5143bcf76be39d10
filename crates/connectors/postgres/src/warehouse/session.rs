use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use tokio::sync::Mutex;
use waybill_core::{Error, Result, TableName, destination::Field, source::Sink};
use waybill_sql::{Dialect, LiveTable, Scan, Session};

use super::{catalog, line::Line, load::Load, scan, setup::Setup, views};
use crate::connection::Pool;

pub struct PostgresSession {
    pub line: Mutex<Line>,
    pub setup: Arc<Setup>,
    /// Where a load looks for more connections.
    pub pool: Arc<Pool>,
}

#[async_trait]
impl Session for PostgresSession {
    fn dialect(&self) -> &dyn Dialect {
        &self.setup.dialect
    }

    async fn execute(&self, sql: &str) -> Result<u64> {
        let reply = self.line.lock().await.run(sql).await?;
        // After an error, `COMMIT` rolls back and raises nothing.
        if reply.has_rolled_back && sql != "ROLLBACK" {
            return Err(Error::failed("the warehouse rolled the transaction back, after an earlier error")
                .with_remedy("Nothing was changed. The server's log has that error."));
        }
        Ok(reply.tag.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0))
    }

    async fn execute_all(&self, statements: Vec<String>) -> Result<()> {
        if statements.is_empty() {
            return Ok(());
        }
        self.execute(&statements.join(";\n")).await.map(drop)
    }

    async fn rows(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        Ok(self.line.lock().await.run(sql).await?.rows)
    }

    async fn describe(&self, tables: &[TableName]) -> Result<Vec<Option<LiveTable>>> {
        catalog::describe(self, tables).await
    }

    async fn load(&self, table: &TableName, columns: &[Field], files: &[PathBuf], may_be_apart: bool) -> Result<()> {
        let load = Load::new(&self.setup.dialect, table, columns, files).await?;
        load.run(&mut *self.line.lock().await, may_be_apart.then_some(&self.pool)).await
    }

    async fn scan(&self, scan: Scan<'_>, sink: &mut dyn Sink) -> Result<()> {
        Ok(self.line.lock().await.in_transaction(async |line| scan::run(line, &self.setup, scan, sink).await).await?)
    }

    async fn reshape(&self, table: &TableName, statements: Vec<String>) -> Result<()> {
        let name = self.dialect().table(table);
        let alter = async |line: &mut Line| {
            for statement in statements {
                views::alter(line, &name, &statement).await?;
            }
            Ok(())
        };
        let altered = self.line.lock().await.in_transaction(alter).await;
        altered.map_err(|trouble| Error::from(trouble).about(format!("cannot change the columns of {table}")))
    }
}
