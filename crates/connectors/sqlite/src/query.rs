//! The statements that read one table.

use rusqlite::{Connection, config::DbConfig};
use waybill_core::{Column, Error, Result, Shape, source::ReadRequest, text::fingerprint};
use waybill_relational::{Buckets, Rows};

use crate::{
    catalog::{self, Definition},
    database::Session,
    encoding::Encoding,
    errors::Explain,
};

/// The most that a statement can select, which is also the most that a table can have.
const MOST_COLUMNS: usize = 2000;

/// A request that SQLite has accepted.
pub struct Query {
    /// The chosen columns, with their declared types.
    pub shape: Shape,
    pub encoding: Encoding,
    /// The rowid's name, if scopes are made of it.
    pub rowid: Option<&'static str>,
    /// Otherwise: for each chosen column, whether they are made of it.
    pub identifying: Vec<bool>,
    definition: Definition,
    /// The table's quoted name.
    table: String,
    filter: Option<String>,
}

impl Query {
    /// Looks the table up and compiles its statement. It reads no row.
    pub fn plan(session: &Session, request: &ReadRequest) -> Result<Self> {
        let definition = catalog::definition(session, &request.table)?;
        let shape = request.settings.shape(&definition.table)?;
        let table = quote(&definition.table.id.name);
        let encoding = Encoding::of(&session.connection).explain()?;
        let (rowid, identifying) = (usable_rowid(&definition, &shape), Buckets::identifying(&shape));
        let mut query = Self { shape, encoding, rowid, identifying, definition, table, filter: None };
        if query.definition.is_without_rowid && request.settings.filter.is_none() && query.shape.cursor.is_empty() {
            query.stand_in_for_collations(session).explain()?;
        }
        session.connection.prepare(&query.copy(&query.rows())).explain()?;
        if let Some(filter) = &request.settings.filter {
            query.check_filter(&session.connection, filter).explain_or(bad_filter)?;
            query.filter = Some(filter.clone());
        }
        Ok(query)
    }

    /// A fingerprint of which columns and rows are chosen, and for what.
    pub fn choice(&self) -> String {
        let Shape { columns, key, cursor, .. } = &self.shape;
        let counts = format!("{} {} {}", columns.len(), key.len(), cursor.len());
        let columns = columns.iter().flat_map(|column| [&column.name, &column.source_type]);
        let parts = [&counts].into_iter().chain(columns).chain(key).chain(cursor).chain(&self.filter);
        fingerprint(&parts.map(String::as_str).collect::<Vec<_>>(), 32)
    }

    pub fn unfiltered(&self) -> Rows {
        Rows::of(&self.table)
    }

    /// The rows that the filter lets through. The line break ends a comment at the end of it.
    pub fn rows(&self) -> Rows {
        self.unfiltered().and(self.filter.iter().map(|filter| format!("({filter}\n)")))
    }

    /// The statement that gives the chosen columns, and then the [`rowid`](Self::rowid).
    pub fn copy(&self, rows: &Rows) -> String {
        let columns = self.shape.columns.iter().map(|column| self.encoding.expression(quote(&column.name)));
        rows.select(&columns.chain(self.rowid.map(str::to_owned)).collect::<Vec<_>>().join(", "))
    }

    /// The same for the rowids from `?1` to `?2`. An index that suits the filter would be read again for each range.
    pub fn copy_range(&self, rows: &Rows) -> String {
        let range = self.rowid.map(|rowid| format!("{rowid} BETWEEN ?1 AND ?2"));
        self.copy(&rows.through(format!("{} NOT INDEXED", self.table)).and(range))
    }

    /// SQLite will not open a `WITHOUT ROWID` table unless it has its key's collations, though a plain
    /// scan compares nothing. A condition, a cursor or a view would compare, and so never gets a stand-in.
    fn stand_in_for_collations(&self, session: &Session) -> rusqlite::Result<()> {
        for name in catalog::unknown_key_collations(&session.connection, &self.definition.table.id.name)? {
            session.retire();
            session.connection.create_collation(name.as_str(), str::cmp)?;
            // SQLite remembers that the key was unusable until it reads the schema again.
            session.connection.execute_batch("PRAGMA writable_schema = RESET")?;
        }
        Ok(())
    }

    /// SQLite takes an unknown double-quoted name for a string, so a mistyped one would quietly match
    /// no row. That is switched off for the condition alone, since old views rely on it.
    fn check_filter(&self, connection: &Connection, filter: &str) -> rusqlite::Result<()> {
        let compile = |from: &str, condition: &str| {
            let statement = connection.prepare(&format!("SELECT 1 FROM {from} WHERE {condition}"))?;
            match statement.parameter_count() {
                0 => Ok(()),
                wanted => Err(rusqlite::Error::InvalidParameterCount(0, wanted)),
            }
        };
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        let from = if compile(&self.table, "1").is_ok() { self.table.clone() } else { self.look_alike() };
        // Only a whole expression compiles both with and without parentheses around it.
        let outcome = compile(&from, &format!("CASE WHEN {filter}\nTHEN 1 END"))
            .and_then(|()| compile(&from, &format!("({filter}\n)")));
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, true)?;
        outcome
    }

    /// A subquery with the table's name and columns.
    fn look_alike(&self) -> String {
        let columns = self.definition.table.columns.iter().map(|column| format!("NULL AS {}", quote(&column.name)));
        format!("(SELECT {}) AS {}", columns.collect::<Vec<_>>().join(", "), self.table)
    }
}

/// Scopes are stored in clear, so they are never made of a column that is hashed or left out.
fn usable_rowid(definition: &Definition, shape: &Shape) -> Option<&'static str> {
    let is_secret = |alias: &Column| shape.hashed.contains(&alias.name) || shape.withheld.contains(alias);
    definition
        .rowid()
        .filter(|_| shape.columns.len() < MOST_COLUMNS && !definition.rowid_alias().is_some_and(is_secret))
}

/// A name in backticks, which unlike double quotes are never read as a string.
pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn bad_filter(cause: String) -> Error {
    Error::usage(format!("SQLite does not accept `where`: {cause}"))
        .with_remedy("Write one condition, with text in single quotes and no `;`, such as `region = 'EU'`.")
}
