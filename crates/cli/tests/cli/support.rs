//! A scratch project, the binary run in it, and a look at the warehouse that it leaves.

use std::{ops::Deref, path::Path};

use duckdb::{AccessMode, Connection};
use waybill_testkit::binary::Project;
pub use waybill_testkit::binary::{Ran, Running, pluck};

/// The binary under test.
pub const WAYBILL: &str = env!("CARGO_BIN_EXE_waybill");

/// The file of the default destination.
pub const WAREHOUSE: &str = "warehouse.duckdb";

/// A shop with two tables and a view, for `shop.db`.
pub const SHOP: &str = "
    CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT);
    INSERT INTO customers VALUES (1, 'a@example.com'), (2, 'b@example.com');
    CREATE TABLE orders (id INTEGER PRIMARY KEY, region TEXT, card TEXT);
    INSERT INTO orders VALUES (1, 'EU', '4111'), (2, 'US', '4222'), (3, 'EU', NULL);
    CREATE VIEW eu_orders AS SELECT id FROM orders WHERE region = 'EU';";

/// A project file with the integration `shop`, to which keys can be appended.
pub const SHOP_PROJECT: &str = "[integrations.shop]\nsource = \"sqlite:shop.db\"\n";

/// A project with SQLite and DuckDB files in it.
pub struct Scratch(Project);

impl Deref for Scratch {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.0
    }
}

impl Scratch {
    pub fn new() -> Self {
        Self(Project::new(WAYBILL))
    }

    /// One with [`SHOP`] and no project file.
    pub fn with_shop() -> Self {
        let scratch = Self::new();
        scratch.sqlite("shop.db", SHOP);
        scratch
    }

    /// One with [`SHOP`], and [`SHOP_PROJECT`] followed by `more`.
    pub fn with_project(more: &str) -> Self {
        let scratch = Self::with_shop();
        scratch.write("waybill.toml", format!("{SHOP_PROJECT}{more}"));
        scratch
    }

    /// Runs statements in a SQLite file, which is made if need be.
    pub fn sqlite(&self, name: &str, sql: &str) {
        rusqlite::Connection::open(self.path(name)).unwrap().execute_batch(sql).unwrap();
    }

    /// Rows of the default warehouse. See [`query_in`](Self::query_in).
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        self.query_in(WAREHOUSE, sql)
    }

    /// Rows of a DuckDB file, read without Waybill: each its values as text, joined by `|`.
    #[track_caller]
    pub fn query_in(&self, file: &str, sql: &str) -> Vec<String> {
        let rows = duckdb_rows(&open_duckdb(&self.path(file), AccessMode::ReadOnly), sql);
        let spell = |value: Option<String>| value.unwrap_or_else(|| "NULL".to_owned());
        rows.into_iter().map(|row| row.into_iter().map(spell).collect::<Vec<_>>().join("|")).collect()
    }

    /// The default warehouse's tables, without Waybill's own.
    #[track_caller]
    pub fn tables(&self) -> Vec<String> {
        self.query("SELECT table_name FROM duckdb_tables() WHERE NOT starts_with(table_name, '_wb_') ORDER BY 1")
    }
}

/// Opens a DuckDB file as a user would, but with no downloads.
#[track_caller]
pub fn open_duckdb(file: &Path, mode: AccessMode) -> Connection {
    let config = duckdb::Config::default().access_mode(mode).unwrap().threads(1).unwrap();
    Connection::open_with_flags(file, config.with("autoinstall_known_extensions", "false").unwrap()).unwrap()
}

/// A query's rows, each value as text.
#[track_caller]
pub fn duckdb_rows(connection: &Connection, sql: &str) -> Vec<Vec<Option<String>>> {
    let mut statement = connection.prepare(&format!("SELECT COLUMNS(*)::VARCHAR FROM ({sql})")).unwrap();
    let rows = statement.query_map([], |row| (0..row.as_ref().column_count()).map(|at| row.get(at)).collect());
    rows.unwrap().map(Result::unwrap).collect()
}
