//! The statements that read one table.

use rusqlite::{Connection, config::DbConfig};
use waybill_core::{Column, Error, Result, Shape, TableKind, source::ReadRequest};

use crate::{
    catalog::{self, Definition},
    database::Session,
    encoding::Encoding,
    errors::Explain,
};

/// A request that SQLite has accepted.
pub struct Query {
    /// The chosen columns, with their declared types.
    pub shape: Shape,
    pub definition: Definition,
    pub encoding: Encoding,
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
        let mut query = Self { shape, definition, encoding, table, filter: None };
        if query.definition.is_without_rowid && request.settings.filter.is_none() {
            query.stand_in_for_collations(session).explain()?;
        }
        session.connection.prepare(&query.copy()).explain()?;
        if let Some(filter) = &request.settings.filter {
            query.check_filter(&session.connection, filter).explain_or(bad_filter)?;
            query.filter = Some(filter.clone());
        }
        Ok(query)
    }

    /// The statement that gives the rows.
    pub fn copy(&self) -> String {
        self.select(&self.shape.columns)
    }

    /// Some columns of the chosen rows.
    pub fn select<'a>(&self, columns: impl IntoIterator<Item = &'a Column>) -> String {
        let names: Vec<_> = columns.into_iter().map(|column| self.encoding.expression(quote(&column.name))).collect();
        format!("SELECT {} FROM {}{}", names.join(", "), self.table, self.restriction(None))
    }

    /// A statement that gives a row if one of the chosen rows meets `condition`.
    pub fn any(&self, condition: &str) -> String {
        format!("SELECT 1 FROM {}{} LIMIT 1", self.table, self.restriction(Some(condition)))
    }

    /// The statement that counts the rows, where SQLite can do so without decoding them. It keeps
    /// off the indexes, which may need a collation that only the application has.
    pub fn quick_count(&self) -> Option<String> {
        (self.filter.is_none() && self.definition.table.kind == TableKind::Table)
            .then(|| format!("SELECT count(*) FROM {} NOT INDEXED", self.table))
    }

    /// The line break ends a comment at the end of the user's condition.
    fn restriction(&self, ours: Option<&str>) -> String {
        let conditions: Vec<_> = self.filter.as_deref().into_iter().chain(ours).collect();
        if conditions.is_empty() { String::new() } else { format!(" WHERE ({}\n)", conditions.join("\n) AND (")) }
    }

    /// SQLite will not open a `WITHOUT ROWID` table unless it has its key's collations, though a plain
    /// scan compares nothing. A condition or a view would compare, and so never gets a stand-in.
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

/// A name in backticks, which unlike double quotes are never read as a string.
pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn bad_filter(cause: String) -> Error {
    Error::usage(format!("SQLite does not accept `where`: {cause}"))
        .with_remedy("Write one condition, with text in single quotes and no `;`, such as `region = 'EU'`.")
}
