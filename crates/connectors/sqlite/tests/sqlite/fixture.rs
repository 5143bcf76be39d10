use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use arrow::{array::ArrayRef, util::display::array_value_to_string};
use rusqlite::Connection;
use tempfile::TempDir;
use waybill_core::{Endpoint, Error, Result, Source, TableId, settings::TableSettings, source::ReadRequest};
use waybill_sqlite::CONNECTOR;
use waybill_testkit::{Contents, read_table};

/// A database file in a folder of its own.
pub struct Fixture {
    pub folder: TempDir,
    pub path: PathBuf,
    pub source: Arc<dyn Source>,
}

impl Fixture {
    pub fn new(sql: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("app.db");
        let fixture = Self { source: source_at(&path), folder, path };
        fixture.write(sql);
        fixture
    }

    /// A connection of the application's, which has a collation of its own and waits for no lock.
    pub fn application(&self) -> Connection {
        let connection = Connection::open(&self.path).unwrap();
        connection.busy_timeout(Duration::ZERO).unwrap();
        connection.create_collation("backwards", |a, b| b.cmp(a)).unwrap();
        let _ = connection.execute_batch("PRAGMA synchronous = OFF");
        connection
    }

    pub fn write(&self, sql: &str) {
        self.application().execute_batch(sql).unwrap();
    }

    pub async fn read(&self, table: &str) -> Contents {
        read_table(&*self.source, &request(table)).await.unwrap()
    }

    pub async fn read_where(&self, table: &str, filter: &str) -> Result<Contents> {
        let settings = TableSettings { filter: Some(filter.to_owned()), ..Default::default() };
        read_table(&*self.source, &ReadRequest { settings, ..request(table) }).await
    }
}

pub fn source_at(path: &Path) -> Arc<dyn Source> {
    CONNECTOR.source.unwrap()(&Endpoint::new(&format!("sqlite:{}", path.display()), ".")).unwrap()
}

pub fn request(table: &str) -> ReadRequest {
    ReadRequest { table: TableId::new(table), settings: TableSettings::default() }
}

/// The numbers from 1 to `count`, as the column `n` of the table `numbers`.
pub fn numbers(count: u64) -> String {
    format!("WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT {count})")
}

/// The values as Arrow prints them.
pub fn cells(array: &ArrayRef) -> Vec<String> {
    let cell = |row| {
        if array.is_null(row) { "NULL".to_owned() } else { array_value_to_string(array, row).unwrap() }
    };
    (0..array.len()).map(cell).collect()
}

#[track_caller]
pub fn assert_explains(error: &Error, cause: &str, remedy: &str) {
    assert!(error.message().contains(cause), "{error}");
    assert!(error.remedy().is_some_and(|text| text.contains(remedy)), "{error}");
}
