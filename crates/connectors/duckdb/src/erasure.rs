//! Rids the file of values that its tables no longer hold.
//!
//! DuckDB leaves them in free blocks, and in blocks that live columns share. Only a new file has none. A marker beside
//! the file says that one is due, so that a crash does not call it off.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use duckdb::Connection;
use waybill_core::{Context, Error, Result};
use waybill_sql::Dialect;

use crate::{dialect::DuckDialect, errors::explain, instance::Lease};

const COPY: &str = "_wb_erased";
const LOCKED_OUT_FOR: Duration = Duration::from_millis(100);

fn marker(path: &Path) -> PathBuf {
    path.with_added_extension("erase")
}

pub(crate) fn is_due(path: &Path) -> bool {
    marker(path).exists()
}

pub(crate) fn schedule(path: &Path) -> Result<()> {
    let marker = marker(path);
    File::create(&marker).and_then(|_| sync_folder(path)).context(format_args!("cannot write {}", marker.display()))
}

/// Puts a copy of the database in its file's place, and closes it. Until then other programs are locked out.
pub(crate) fn erase(mut lease: Lease) -> Result<()> {
    let (path, dialect) = (lease.instance.path().to_owned(), DuckDialect { database: lease.database.clone() });
    let new = path.with_added_extension("erased");
    let discard = || [new.clone(), new.with_added_extension("wal")].map(fs::remove_file);
    let _ = discard();
    let replace = || {
        fs::set_permissions(&new, fs::metadata(&path)?.permissions())?;
        fs::rename(&new, &path)?;
        sync_folder(&path)?;
        fs::remove_file(marker(&path))
    };
    let erased = match copy(&lease.connection, &dialect, &new) {
        Ok(true) => replace().context("cannot replace its file"),
        Ok(false) => Err(Error::failed("DuckDB's copy of it was not the same")),
        Err(cause) => Err(explain(&cause, &path)),
    };
    // Both files are still locked. A program that had just opened the old one is refused, and so never writes to it.
    std::thread::sleep(LOCKED_OUT_FOR);
    lease.instance.close();
    drop(lease);
    let _ = discard();
    erased.map_err(|error| {
        let remedy = format!("The next sync tries again. To do without, delete {}.", marker(&path).display());
        error
            .about("the warehouse's free space may still hold values that are now left out or hashed")
            .with_remedy(remedy)
    })
}

/// Tells whether the copy has all that the database has.
fn copy(connection: &Connection, dialect: &DuckDialect, new: &Path) -> duckdb::Result<bool> {
    let version =
        "SELECT rtrim(tags['storage_version'], '+') FROM duckdb_databases() WHERE database_name = current_database()";
    let version: String = connection.query_row(version, [], |row| row.get(0))?;
    let (new, version, database) =
        (dialect.text(&new.to_string_lossy()), dialect.text(&version), dialect.name(&dialect.database));
    // The checkpoint empties the log, which must not outlive the old file.
    connection.execute_batch(&format!(
        "CHECKPOINT; ATTACH {new} AS {COPY} (STORAGE_VERSION {version}); COPY FROM DATABASE {database} TO {COPY}"
    ))?;

    let kinds = [
        ("duckdb_columns", "schema_name, table_name, column_name, data_type, column_default, comment"),
        ("duckdb_constraints", "schema_name, table_name, constraint_text"),
        ("duckdb_indexes", "schema_name, index_name"),
        ("duckdb_views", "schema_name, view_name"),
        ("duckdb_sequences", "schema_name, sequence_name"),
        ("duckdb_triggers", "schema_name, trigger_name"),
    ];
    let lost = kinds.map(|(function, columns)| {
        let of = |database: &str| {
            format!("SELECT {columns} FROM {function}() WHERE database_name = {}", dialect.text(database))
        };
        format!("EXISTS ({} EXCEPT {})", of(&dialect.database), of(COPY))
    });
    let has_lost: bool = connection.query_row(&format!("SELECT {}", lost.join(" OR ")), [], |row| row.get(0))?;
    connection.execute_batch(&format!("CHECKPOINT {COPY}")).map(|()| !has_lost)
}

fn sync_folder(path: &Path) -> std::io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
