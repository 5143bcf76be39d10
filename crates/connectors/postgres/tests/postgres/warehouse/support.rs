use std::{fs::File, path::PathBuf, sync::Arc};

use arrow::array::{ArrayRef, RecordBatch};
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};
use tempfile::TempDir;
use waybill_core::{Column, Endpoint, TableName, destination::Field};
use waybill_postgres::{Environment, PostgresWarehouse};
use waybill_sql::{Access, Driver, Session};
use waybill_testkit::postgres::Database;

pub use crate::support::*;

/// Settings under which values print, parse or compare in other ways.
const ODD_SETTINGS: [&str; 11] = [
    "DateStyle = 'German, DMY'",
    "IntervalStyle = sql_standard",
    "TimeZone = 'Europe/Amsterdam'",
    "extra_float_digits = -5",
    "bytea_output = escape",
    "standard_conforming_strings = off",
    "array_nulls = off",
    "client_encoding = LATIN1",
    "default_transaction_isolation = serializable",
    "search_path = public, pg_catalog",
    "statement_timeout = '300ms'",
];

/// Each would be taken for the server's own, if its schema were anywhere on the path.
const IMPOSTORS: &str = "
CREATE FUNCTION public.refuse(integer[], integer[]) RETURNS boolean LANGUAGE sql AS 'SELECT 1 / 0 = 1';
CREATE OPERATOR public.= (LEFTARG = integer[], RIGHTARG = integer[], FUNCTION = public.refuse);
CREATE FUNCTION public.to_json(text[]) RETURNS json LANGUAGE sql AS 'SELECT ''0''::json';
CREATE DOMAIN public.uuid AS boolean";

/// The address of a login that has the odd settings, and may create in `public`.
pub fn odd_login(database: &Database) -> String {
    let settings: String = ODD_SETTINGS.iter().map(|setting| format!("ALTER ROLE {{role}} SET {setting};")).collect();
    login(database, &format!("{settings} GRANT CREATE ON SCHEMA public TO {{role}}; {IMPOSTORS}")).1
}

pub fn warehouse_at(endpoint: &Endpoint) -> PostgresWarehouse {
    PostgresWarehouse::new(endpoint, &Environment::default()).unwrap()
}

pub fn warehouse(url: &str) -> PostgresWarehouse {
    warehouse_at(&Endpoint::new(url, "/"))
}

pub async fn writer(url: &str) -> Box<dyn Session> {
    warehouse(url).session(Access::Write).await.unwrap()
}

pub fn table(name: &str) -> TableName {
    TableName { schema: None, name: name.to_owned() }
}

/// A source's column, stored as its own type.
pub fn field(column: &Column) -> Field {
    Field { name: column.name.clone(), ty: column.ty, native: column.native.as_ref().map(|ty| ty.name.clone()) }
}

pub async fn create(session: &dyn Session, name: &str, columns: &[Field]) {
    let dialect = session.dialect();
    let columns: Vec<_> =
        columns.iter().map(|column| format!("{} {}", column.name, dialect.column_type(column))).collect();
    session.execute(&format!("CREATE TABLE {} ({})", dialect.table(&table(name)), columns.join(", "))).await.unwrap();
}

/// The first value of a query.
pub async fn value(session: &dyn Session, sql: &str) -> String {
    session.rows(sql).await.unwrap().remove(0).remove(0).unwrap()
}

/// A Parquet file, which lasts as long as this does.
pub struct Cargo {
    pub files: [PathBuf; 1],
    _folder: TempDir,
}

impl Cargo {
    pub fn new(columns: &[ArrayRef]) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("rows.parquet");
        let named = columns.iter().enumerate().map(|(at, array)| (format!("c{at}"), Arc::clone(array), true));
        let batch = RecordBatch::try_from_iter_with_nullable(named).unwrap();
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(10_000)).build();
        let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
        Self { files: [path], _folder: folder }
    }
}
