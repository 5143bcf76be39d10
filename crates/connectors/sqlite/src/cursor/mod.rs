//! The method `cursor`: which rows are recent, and whether the last reading can be built on.
//!
//! SQLite has one writer at a time, so no transaction is waited for. Only a time that the application took before
//! its turn came can arrive late, and the look-back covers that.

mod dialect;
mod scale;

use jiff::Timestamp;
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};
use waybill_core::{Error, Result, settings::TableSettings};
use waybill_relational::{Candidate, Cursor, DEFAULT_LOOKBACK, Dialect, Mark, Rows};

use self::{dialect::Sqlite, scale::Scale};
use crate::{
    database::Session,
    errors::Explain,
    query::{Query, quote},
};

/// What a checkpoint remembers of a cursor.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    mark: Mark,
    scale: Scale,
    since: Option<Timestamp>,
    /// See [`Session::edition`].
    edition: String,
    newest: Option<Newest>,
}

/// The row with the highest cursor. If it is gone, or has a lower one, the file may be an older copy.
#[derive(Clone, Serialize, Deserialize)]
struct Newest {
    cursor: String,
    rowid: Option<i64>,
}

pub struct Window {
    /// The rows that the filter and `since` let through.
    pub whole: Rows,
    /// Those of them that may have changed, if the last reading can be built on.
    pub recent: Option<Rows>,
    pub place: Place,
}

/// Refuses a cursor whose values SQLite cannot put in order. It reads no row.
pub fn check(session: &Session, query: &Query) -> Result<()> {
    query.shape.cursor.iter().try_for_each(|name| {
        let sql = query.unfiltered().select(&format!("min({})", quote(name)));
        session.connection.prepare(&sql).map(drop).explain_or(|cause| {
            Error::failed(format!("SQLite cannot put the cursor `{name}` in order: {cause}"))
                .with_remedy("Choose another cursor, or use `method = \"auto\"`, which needs none.")
        })
    })
}

/// Gives nothing for a table that has no cursor.
pub fn locate(
    session: &Session,
    query: &Query,
    settings: &TableSettings,
    last: Option<&Place>,
) -> Result<Option<Window>> {
    if query.shape.cursor.is_empty() {
        return Ok(None);
    }
    check(session, query)?;
    dialect::register_functions(&session.connection).explain()?;
    let now = Timestamp::now();
    let scale = Scale::find(&session.connection, query, settings, now)?;
    let dialect = Sqlite::new(scale, query);
    let Some(cursor) = Cursor::new(dialect.clone(), &scale.as_types(&query.shape), settings, DEFAULT_LOOKBACK) else {
        return Ok(None);
    };
    let finder = Finder { session, query, dialect, cursor };
    let edition = session.edition().explain()?;
    let last = last.filter(|last| last.scale == scale && last.edition == edition && last.since <= settings.since);
    let resumed = last.map(|last| finder.resume(last)).transpose().explain()?.flatten();
    let mark = finder.advance(resumed.as_ref(), now).explain()?;
    let newest = finder.newest(&mark).explain()?;
    Ok(Some(Window {
        whole: finder.cursor.whole(&query.rows()),
        recent: resumed.map(|mark| finder.recent(&query.rows(), &mark)),
        place: Place { mark, scale, since: settings.since, edition, newest },
    }))
}

struct Finder<'a> {
    session: &'a Session,
    query: &'a Query,
    dialect: Sqlite,
    cursor: Cursor<Sqlite>,
}

impl Finder<'_> {
    fn recent(&self, rows: &Rows, mark: &Mark) -> Rows {
        self.cursor.recent(&rows.and(self.dialect.index_range(mark)), mark)
    }

    fn resume(&self, last: &Place) -> rusqlite::Result<Option<Mark>> {
        let Some(mark) = self.cursor.resume(&last.mark) else { return Ok(None) };
        let Some(newest) = &last.newest else { return Ok(Some(mark)) };
        let same_row = self.query.rowid.zip(newest.rowid).map(|(name, rowid)| format!("{name} = {rowid}"));
        let no_older = format!("{} >= {}", self.cursor.expression(), self.dialect.value(&newest.cursor));
        let rows = self.query.unfiltered().and(self.dialect.index_range(&mark)).and(same_row).and([no_older]);
        Ok(self.session.connection.prepare(&rows.select("1"))?.exists([])?.then_some(mark))
    }

    fn advance(&self, resumed: Option<&Mark>, now: Timestamp) -> rusqlite::Result<Mark> {
        let mark = resumed.cloned().unwrap_or_else(|| self.cursor.start());
        let sql = self.cursor.highest(&self.query.rows().and(self.dialect.index_range(&mark)), &mark, now);
        let highest = self.session.connection.query_row(&sql, [], |row| self.dialect.spelling(row)).optional()?;
        Ok(mark.advanced(highest.map(|value| Candidate { value, awaited: Vec::new() }), |_| false))
    }

    /// Of several with the same cursor it takes the last, which an older copy is the least likely to have.
    fn newest(&self, mark: &Mark) -> rusqlite::Result<Option<Newest>> {
        let (cursor, rowid) = (self.cursor.expression(), self.query.rowid.unwrap_or("NULL"));
        let rows = self.recent(&self.query.rows(), mark).and([format!("{cursor} IS NOT NULL")]);
        let top = rows.select(&format!("{cursor} AS highest, {rowid} AS place"));
        let sql =
            format!("SELECT {}, place FROM ({top} ORDER BY 1 DESC, 2 DESC LIMIT 1)", self.dialect.spell("highest"));
        let read = |row: &rusqlite::Row| Ok(Newest { cursor: self.dialect.spelling(row)?, rowid: row.get(1)? });
        self.session.connection.query_row(&sql, [], read).optional()
    }
}
