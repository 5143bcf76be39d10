//! Past runs and their logs, in SQLite. No sync depends on them.

mod recorder;

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, Params, Row};
use serde::Serialize;
use waybill_core::{Error, Result};

pub use self::recorder::{Ending, MAX_LINES_PER_RUN, MAX_RUNS, Recorder};
use crate::{WorkDir, workdir::check_version};

const FORMAT: u32 = 1;
const FILE: &str = "history.sqlite";
const PATIENCE: Duration = Duration::from_secs(5);

/// The status of a run that has not ended.
pub const RUNNING: &str = "running";
/// The status of a run whose process died.
pub const INTERRUPTED: &str = "interrupted";

/// One command's work on one integration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Run {
    /// Its id, which `_wb_origins` also has.
    pub id: String,
    /// The integration's name, or nothing.
    pub integration: String,
    /// The command, such as `sync`.
    pub command: String,
    /// [`RUNNING`], [`INTERRUPTED`], or what its [`Ending`] said.
    pub status: String,
    /// When it started.
    pub started_at: Timestamp,
    /// When it ended, if it said so.
    pub finished_at: Option<Timestamp>,
    /// How many tables it worked on.
    pub tables: u64,
    /// The rows that it read.
    pub rows: u64,
    /// The values that did not fit.
    pub rejected: u64,
    /// Its first error.
    pub error: Option<String>,
}

/// A line of a run's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LogLine {
    /// When it was written.
    pub at: Timestamp,
    /// `info`, `warn` or `error`.
    pub level: String,
    /// What happened.
    pub message: String,
}

/// A view of the history, which is empty if nothing has run.
pub struct History {
    work_dir: WorkDir,
    connection: Option<Connection>,
}

impl History {
    /// Opens it for reading, and creates nothing.
    pub fn open(work_dir: &WorkDir) -> Result<Self> {
        work_dir.check_format()?;
        let path = work_dir.path().join(FILE);
        let opened = path.exists().then(|| connect(&path, OpenFlags::empty())).transpose()?;
        let connection = opened.filter(|(_, format)| *format > 0).map(|(connection, _)| connection);
        Ok(Self { work_dir: work_dir.clone(), connection })
    }

    /// The latest runs, of one integration or of all, newest first.
    pub fn runs(&self, integration: Option<&str>, limit: u32) -> Result<Vec<Run>> {
        let mut runs = self.select("?1 IS NULL OR integration = ?1 COLLATE NOCASE", integration, limit)?;
        runs.iter_mut().try_for_each(|run| self.notice_death(run))?;
        Ok(runs)
    }

    /// Each integration's latest run.
    pub fn last_runs(&self) -> Result<Vec<Run>> {
        let mut runs = self.select("number IN (SELECT max(number) FROM runs GROUP BY integration)", None, u32::MAX)?;
        runs.iter_mut().try_for_each(|run| self.notice_death(run))?;
        Ok(runs)
    }

    /// The latest run whose id is or ends with `name`, or else the latest of the integration of that name.
    pub fn find(&self, name: &str) -> Result<Option<Run>> {
        let mut found = self.select("id = ?1 OR substr(id, -length(?1) - 1) = '-' || ?1", Some(name), 1)?.pop();
        found.iter_mut().try_for_each(|run| self.notice_death(run))?;
        Ok(found.or(self.runs(Some(name), 1)?.pop()))
    }

    /// A run's log, oldest line first.
    pub fn log(&self, run: &Run) -> Result<Vec<LogLine>> {
        let sql =
            "SELECT at, level, message FROM logs WHERE run = (SELECT number FROM runs WHERE id = ?1) ORDER BY rowid";
        self.query(sql, [&run.id], |row| {
            Ok(LogLine { at: moment(row.get(0)?), level: row.get(1)?, message: row.get(2)? })
        })
    }

    fn notice_death(&self, run: &mut Run) -> Result<()> {
        if run.status != RUNNING || self.work_dir.is_running(&run.integration) {
            return Ok(());
        }
        // It may have ended properly between the query and the look at its lock.
        match self.select("id = ?1", Some(&run.id), 1)?.pop() {
            Some(ended) if ended.status != RUNNING => *run = ended,
            _ => INTERRUPTED.clone_into(&mut run.status),
        }
        Ok(())
    }

    fn select(&self, condition: &str, value: Option<&str>, limit: u32) -> Result<Vec<Run>> {
        let columns = "id, integration, command, status, started_at, finished_at, tables, rows, rejected, error";
        let sql = format!("SELECT {columns} FROM runs WHERE {condition} ORDER BY number DESC LIMIT ?2");
        self.query(&sql, (value, limit), |row| {
            let count = |at| row.get(at).map(i64::cast_unsigned);
            Ok(Run {
                id: row.get(0)?,
                integration: row.get(1)?,
                command: row.get(2)?,
                status: row.get(3)?,
                started_at: moment(row.get(4)?),
                finished_at: row.get::<_, Option<i64>>(5)?.map(moment),
                tables: count(6)?,
                rows: count(7)?,
                rejected: count(8)?,
                error: row.get(9)?,
            })
        })
    }

    fn query<T>(&self, sql: &str, values: impl Params, read: fn(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        let Some(connection) = &self.connection else { return Ok(Vec::new()) };
        let rows = connection.prepare(sql).and_then(|mut statement| statement.query_map(values, read)?.collect());
        rows.map_err(|cause| unusable(&self.work_dir.path().join(FILE), &cause))
    }
}

/// Opens the database, and tells its format: 0 if it has no tables yet.
fn connect(path: &Path, flags: OpenFlags) -> Result<(Connection, u32)> {
    let open = || {
        let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(PATIENCE)?;
        let format = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        Ok((connection, format))
    };
    let (connection, format) = open().map_err(|cause| unusable(path, &cause))?;
    check_version(path, format, FORMAT).map(|()| (connection, format))
}

fn unusable(path: &Path, cause: &rusqlite::Error) -> Error {
    Error::failed(format!("cannot use the run history {}: {cause}", path.display()))
        .with_remedy("Check that its disk has room. If the file is damaged, delete it: no sync depends on it.")
}

fn moment(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}
