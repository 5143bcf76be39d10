//! A DuckDB file as a warehouse.

use std::path::{Path, PathBuf};

use waybill_testkit::conformance::{Contents, DestinationFixture, Limits, Value};

use crate::support::{WAREHOUSE, duckdb_rows, open_duckdb};

pub struct DuckDb(PathBuf);

const TABLES: &str = "SELECT table_name FROM information_schema.tables";

impl DuckDb {
    fn open(&self) -> Option<duckdb::Connection> {
        self.0.exists().then(|| open_duckdb(&self.0, duckdb::AccessMode::ReadOnly))
    }
}

fn names(connection: &duckdb::Connection, sql: &str) -> Vec<String> {
    duckdb_rows(connection, sql).into_iter().flatten().flat_map(Value::into_iter).collect()
}

impl DestinationFixture for DuckDb {
    fn start(folder: &Path) -> Self {
        Self(folder.join(WAREHOUSE))
    }

    fn url(&self) -> String {
        format!("duckdb:{}", self.0.display())
    }

    fn limits(&self) -> Limits {
        Limits { holds_nul: true, enforces_keys: false }
    }

    fn tables(&self) -> Vec<String> {
        self.open().map(|connection| names(&connection, TABLES)).unwrap_or_default()
    }

    fn read(&self, tables: &[String]) -> Vec<Option<Contents>> {
        let Some(connection) = self.open() else { return vec![None; tables.len()] };
        let present = names(&connection, TABLES);
        let contents = |table: &String| Contents {
            columns: names(&connection, &format!("SELECT lower(column_name) FROM (DESCRIBE {table})")),
            rows: duckdb_rows(&connection, &format!("FROM {table}")),
        };
        tables.iter().map(|table| present.contains(table).then(|| contents(table))).collect()
    }

    fn execute(&self, sql: &str) {
        open_duckdb(&self.0, duckdb::AccessMode::ReadWrite).execute_batch(sql).unwrap();
    }

    fn adorn(&self, table: &str, column: &str) {
        self.execute(&format!("CREATE INDEX by_hand ON {table} ({column}); COMMENT ON TABLE {table} IS 'by hand'"));
    }

    fn adornments(&self, table: &str) -> Vec<String> {
        let sql = format!(
            "SELECT index_name || expressions::VARCHAR FROM duckdb_indexes() WHERE table_name = '{table}'
             UNION ALL SELECT comment FROM duckdb_tables() WHERE table_name = '{table}' ORDER BY 1"
        );
        names(&self.open().unwrap(), &sql)
    }
}
