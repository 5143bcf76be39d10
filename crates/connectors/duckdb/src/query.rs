//! Runs a user's own SQL.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, StringArray},
    compute::cast,
    datatypes::DataType,
};
use duckdb::Connection;
use tokio::sync::{Mutex, mpsc};
use waybill_core::{
    Context, Error, Result, blocking,
    destination::{QuerySink, ValueKind},
};
use waybill_sql::Dialect;

use crate::{
    dialect::DuckDialect,
    driver::InterruptOnDrop,
    instance::{Instance, Lease, Purpose, exists},
};

type Columns = Vec<(String, ValueKind)>;

enum Output {
    Columns(Columns),
    Rows(Vec<StringArray>),
}

pub(crate) async fn run(instance: &Arc<Mutex<Instance>>, sql: &str, sink: &mut dyn QuerySink) -> Result<()> {
    // A query shares the file with other readers; only other statements need it alone.
    let (lease, statement) = (Instance::lease(instance, Purpose::Read).await?, sql.to_owned());
    let (lease, query) = blocking(move || as_text(&lease, &statement).map(|query| (lease, query))).await?;
    let lease = match query {
        Some(_) => lease,
        None => {
            drop(lease);
            Instance::lease(instance, Purpose::Change).await?
        }
    };

    let (_interrupt, sql) = (InterruptOnDrop::of(&lease.connection), sql.to_owned());
    let (sender, mut output) = mpsc::channel(2);
    let producer = blocking(move || {
        // Naming the whole lease keeps the instance taken until the statement ends.
        let lease = lease;
        let (sql, columns) = query.map_or((sql, None), |(sql, columns)| (sql, Some(columns)));
        produce(&lease.connection, &sql, columns, &sender)
    });
    let consumer = async move {
        while let Some(output) = output.recv().await {
            match output {
                Output::Columns(columns) => sink.columns(columns)?,
                Output::Rows(arrays) => {
                    let mut columns: Vec<_> = arrays.iter().map(StringArray::iter).collect();
                    while let Some(row) = columns.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>() {
                        sink.row(&row)?;
                    }
                }
            }
        }
        Ok(())
    };
    tokio::try_join!(producer, consumer).map(drop)
}

/// A query's columns, and SQL that gives each in DuckDB's own spelling. `None` if it is not one plain query.
fn as_text(lease: &Lease, sql: &str) -> Result<Option<(String, Columns)>> {
    let dialect = DuckDialect { database: lease.database.clone() };
    let query = format!("query({})", dialect.text(sql));
    let described = lease.connection.prepare(&format!("DESCRIBE FROM {query}")).and_then(|mut statement| {
        let column = |row: &duckdb::Row| Ok((row.get::<_, String>(0)?, kind_of(&row.get::<_, String>(1)?)));
        statement.query_map([], column)?.collect::<duckdb::Result<Vec<_>>>()
    });
    let columns = match described {
        Ok(columns) => columns,
        Err(cause) if cause.to_string().contains("Expected a single SELECT") => return Ok(None),
        Err(cause) if cause.to_string().contains("not supported in query()") => return Ok(None),
        Err(cause) if exists(lease.instance.path()) => return Err(refused(&cause)),
        Err(cause) => {
            let path = lease.instance.path().display();
            return Err(
                refused(&cause).with_remedy(format!("There is no warehouse at {path} yet. Run `waybill sync`."))
            );
        }
    };
    let spelled = columns.iter().map(|(name, kind)| match kind {
        ValueKind::Json => format!("CAST(CAST({} AS JSON) AS VARCHAR)", dialect.name(name)),
        _ => format!("CAST({} AS VARCHAR)", dialect.name(name)),
    });
    Ok(Some((format!("SELECT {} FROM {query}", spelled.collect::<Vec<_>>().join(", ")), columns)))
}

fn kind_of(sql_type: &str) -> ValueKind {
    match sql_type.split('(').next().unwrap_or_default() {
        _ if sql_type.ends_with(']') => ValueKind::Json,
        "JSON" | "STRUCT" | "MAP" => ValueKind::Json,
        "BOOLEAN" => ValueKind::Boolean,
        "DECIMAL" | "FLOAT" | "DOUBLE" | "INTEGER" | "UINTEGER" | "BIGNUM" => ValueKind::Number,
        name if name.ends_with("INT") => ValueKind::Number,
        _ => ValueKind::Text,
    }
}

fn produce(connection: &Connection, sql: &str, columns: Option<Columns>, output: &mpsc::Sender<Output>) -> Result<()> {
    let send = |item| output.blocking_send(item).map_err(|_| Error::unfinished("the result is no longer wanted"));
    let mut statement = connection.prepare(sql).map_err(|cause| refused(&cause))?;
    drop(statement.stream_arrow([]).map_err(|cause| refused(&cause))?);
    let kind = |ty: &DataType| match ty {
        DataType::Boolean => ValueKind::Boolean,
        ty if ty.is_numeric() => ValueKind::Number,
        _ => ValueKind::Text,
    };
    let own_columns = || statement.schema().fields().iter().map(|f| (f.name().clone(), kind(f.data_type()))).collect();
    let mut columns = Some(columns.ok_or_else(own_columns));
    // The iterators panic on an error in mid-stream, so the chunks are stepped through instead.
    while let Some(chunk) = statement.step().map_err(|cause| refused(&cause))? {
        if let Some(Ok(columns) | Err(columns)) = columns.take() {
            send(Output::Columns(columns))?;
        }
        send(Output::Rows(chunk.columns().iter().map(spell).collect::<Result<_>>()?))?;
    }
    // A query with no rows still has columns, but `CREATE TABLE` has no result at all.
    columns.and_then(Result::ok).map_or(Ok(()), |columns| send(Output::Columns(columns)))
}

fn spell(array: &ArrayRef) -> Result<StringArray> {
    let text = match array.data_type() {
        // Arrow knows no zone by name.
        DataType::Timestamp(unit, Some(_)) => cast(array, &DataType::Timestamp(*unit, Some("+00:00".into()))),
        _ => Ok(array.clone()),
    };
    let text = text.and_then(|array| cast(&array, &DataType::Utf8)).context("cannot show the result")?;
    Ok(text.as_string::<i32>().clone())
}

/// DuckDB's message without its picture of the statement, which may be our wrapper's.
fn refused(cause: &duckdb::Error) -> Error {
    let text = cause.to_string();
    Error::failed(text.split("\n\nLINE ").next().unwrap_or_default().trim().replace('\n', " "))
}
