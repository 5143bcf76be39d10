//! Tables, columns and keys, as the schema declares them.

use rusqlite::{Connection, Row, types::ValueRef};
use waybill_core::{Column, Error, LogicalType, Result, Table, TableId, TableKind};

use crate::{database::Session, declared, errors::Explain};

/// `PRAGMA table_xinfo` marks a virtual table's own columns so, which `SELECT *` leaves out.
const HIDDEN: i64 = 1;

pub struct Definition {
    pub table: Table,
    pub is_without_rowid: bool,
}

impl Definition {
    /// A name for the rowid, if the table has one and its columns have not taken them all.
    pub fn rowid(&self) -> Option<&'static str> {
        let is_free = |name: &&str| !self.table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
        let has_rowid = self.table.kind == TableKind::Table && !self.is_without_rowid;
        ["rowid", "_rowid_", "oid"].into_iter().find(is_free).filter(|_| has_rowid)
    }

    /// The column that holds the rowid.
    pub fn rowid_alias(&self) -> Option<&Column> {
        let is_alias =
            |column: &&Column| self.table.key == [&*column.name] && column.source_type.eq_ignore_ascii_case("INTEGER");
        self.table.columns.iter().find(is_alias)
    }
}

/// A row of `PRAGMA table_list`.
struct Entry {
    name: String,
    kind: TableKind,
    is_without_rowid: bool,
}

/// All tables and views. A view that SQLite cannot make sense of has no columns, and fails when it is read.
pub fn tables(session: &Session) -> Result<Vec<Table>> {
    let mut entries = list(&session.connection, None).explain()?;
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    let table = |entry: Entry| match entry.describe(&session.connection) {
        Err(_) if entry.kind == TableKind::View => Ok(entry.without_columns()),
        described => Ok(described.explain()?.table),
    };
    entries.into_iter().map(table).collect()
}

pub fn definition(session: &Session, id: &TableId) -> Result<Definition> {
    match list(&session.connection, Some(&id.name)).explain()?.first() {
        Some(entry) => entry.describe(&session.connection).explain(),
        None => {
            Err(Error::failed("the database has no such table").with_remedy("`waybill discover` lists the tables."))
        }
    }
}

/// The collations of a `WITHOUT ROWID` table's key that only its application knows.
pub fn unknown_key_collations(connection: &Connection, table: &str) -> rusqlite::Result<Vec<String>> {
    let mut names = Vec::new();
    connection.pragma(Some("main"), "index_xinfo", table, |row| text(row, "coll").map(|name| names.push(name)))?;
    names.retain(|name| !["BINARY", "NOCASE", "RTRIM"].iter().any(|built_in| name.eq_ignore_ascii_case(built_in)));
    Ok(names)
}

fn list(connection: &Connection, only: Option<&str>) -> rusqlite::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let add = |row: &Row| {
        let (name, kind) = (text(row, "name")?, text(row, "type")?);
        if kind != "shadow" && !name.to_ascii_lowercase().starts_with("sqlite_") {
            let kind = if kind == "table" { TableKind::Table } else { TableKind::View };
            entries.push(Entry { name, kind, is_without_rowid: row.get("wr")? });
        }
        Ok(())
    };
    match only {
        Some(name) => connection.pragma(Some("main"), "table_list", name, add)?,
        None => connection.pragma_query(Some("main"), "table_list", add)?,
    }
    Ok(entries)
}

impl Entry {
    fn without_columns(&self) -> Table {
        let id = TableId::new(&self.name);
        Table { id, kind: self.kind, incarnation: None, columns: Vec::new(), key: Vec::new(), estimated_rows: None }
    }

    fn describe(&self, connection: &Connection) -> rusqlite::Result<Definition> {
        let (mut table, mut key) = (self.without_columns(), Vec::new());
        connection.pragma(Some("main"), "table_xinfo", self.name.as_str(), |row| {
            let (visibility, place_in_key): (i64, i64) = (row.get("hidden")?, row.get("pk")?);
            if visibility == HIDDEN {
                return Ok(());
            }
            let (id, name, source_type) = (row.get::<_, u32>("cid")? + 1, text(row, "name")?, text(row, "type")?);
            let ty = declared::logical_type(&source_type).unwrap_or(LogicalType::Text);
            if place_in_key > 0 {
                key.push((place_in_key, name.clone()));
            }
            table.columns.push(Column { id, name, ty, source_type, native: None });
            Ok(())
        })?;
        key.sort();
        table.key = key.into_iter().map(|(_, name)| name).collect();
        Ok(Definition { table, is_without_rowid: self.is_without_rowid })
    }
}

/// A name that is not UTF-8 must fail its own table when that is read, and not the listing of all.
fn text(row: &Row, column: &str) -> rusqlite::Result<String> {
    Ok(match row.get_ref(column)? {
        ValueRef::Text(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        _ => String::new(),
    })
}
