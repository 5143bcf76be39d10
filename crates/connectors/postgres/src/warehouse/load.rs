//! Sends Parquet files into a table, on as many connections as are to be had.
//!
//! The connections take row groups from one queue. The session's own can always work through all of it, and never
//! waits for another that has not begun: behind a pooler, that one may be waiting for the session to end.

use std::{path::PathBuf, sync::Arc};

use futures::{FutureExt, future::try_join_all};
use tokio_util::sync::CancellationToken;
use waybill_core::{Error, Result, TableName, blocking, destination::Field};
use waybill_sql::Dialect;

use super::{
    dialect::PostgresDialect,
    encode::{Encoder, Queue},
    errors::{Answer, Trouble},
    line::Line,
};
use crate::{
    connection::Pool,
    sql::{identifier, list},
};

pub struct Load<'a> {
    table: &'a TableName,
    columns: &'a [Field],
    /// The table, quoted.
    name: String,
    queue: Arc<Queue>,
}

impl<'a> Load<'a> {
    pub async fn new(
        dialect: &PostgresDialect,
        table: &'a TableName,
        columns: &'a [Field],
        files: &[PathBuf],
    ) -> Result<Self> {
        let targets = columns.iter().map(|column| (column.clone(), dialect.stored_type(column))).collect();
        let files = files.to_vec();
        let queue = Arc::new(blocking(move || Queue::new(targets, files)).await?);
        Ok(Self { table, columns, name: dialect.table(table), queue })
    }

    /// What goes through the `pool`'s connections is committed there.
    pub async fn run(&self, own: &mut Line, pool: Option<&Arc<Pool>>) -> Result<()> {
        let (prelude, is_too_late) = (own.prelude.clone(), CancellationToken::new());
        let help = async |pool| {
            let Some(Some(mut line)) = is_too_late.run_until_cancelled(self.enlist(pool, prelude.clone())).await else {
                return Ok(());
            };
            self.copy(&mut line).await?;
            line.run("COMMIT").await.map(drop)
        };
        let mut helpers = Vec::new();
        if let Some(pool) = pool {
            helpers.extend((1..self.queue.shares().min(pool.readers())).map(|_| help(pool).boxed()));
        }
        let own = self.copy(own).inspect(|_| is_too_late.cancel());
        tokio::try_join!(own, try_join_all(helpers)).map(drop).map_err(|trouble| self.explain(trouble))
    }

    /// Another connection, in a transaction that has the table's lock, if one can be had without waiting for anybody.
    async fn enlist(&self, pool: &Arc<Pool>, prelude: Arc<str>) -> Option<Line> {
        let place = pool.place().now_or_never()?.ok()?;
        let mut line = Line::new(pool.occupy(place).await.ok()??, prelude);
        line.run(&format!("BEGIN; LOCK TABLE {} IN ROW EXCLUSIVE MODE NOWAIT", self.name)).await.ok()?;
        Some(line)
    }

    /// Copies until the queue is empty. One buffer is filled while the other is sent.
    async fn copy(&self, line: &mut Line) -> Answer<()> {
        let fill = |(mut encoder, mut buffer): (Encoder, Vec<u8>)| {
            blocking(move || encoder.fill(&mut buffer).map(|format| (encoder, buffer, format)))
        };
        let (mut encoder, mut full, mut next) = fill((Encoder::new(self.queue.clone()), Vec::new())).await?;
        let mut spare = Vec::new();
        while let Some(format) = next {
            let columns = list(self.columns.iter().map(|column| identifier(&column.name)));
            line.start_copy(&format!("COPY {} ({columns}) FROM STDIN (FORMAT {})", self.name, format.name())).await?;
            line.copy_data(format.header()).await?;
            while next == Some(format) {
                let filling = fill((encoder, spare)).map(|filled| filled.map_err(Trouble::from));
                let (filled, ()) = tokio::try_join!(filling, line.copy_data(&full))?;
                spare = full;
                (encoder, full, next) = filled;
            }
            line.copy_data(format.trailer()).await?;
            line.end_copy().await?;
        }
        Ok(())
    }

    fn explain(&self, trouble: Trouble) -> Error {
        // The context reads `COPY t, line 1, column c: "value"`. Only a name that we know is taken from it.
        let place = match &trouble {
            Trouble::Refused(report) => report.context.lines().last().and_then(|line| line.split(':').next()),
            Trouble::Other(_) => None,
        };
        let word = place.and_then(|place| place.rsplit(' ').next());
        let subject = match self.columns.iter().find(|column| Some(&*column.name) == word) {
            Some(column) => format!("cannot load the column `{}`", column.name),
            None => format!("cannot load {}", self.table),
        };
        Error::from(trouble).about(subject)
    }
}
