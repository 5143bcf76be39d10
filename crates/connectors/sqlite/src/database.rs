//! Read transactions on the file, off the async threads.

use std::{
    cell::Cell,
    fs::{self, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::{Duration, UNIX_EPOCH},
};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, ffi};
use rustix::fs::{Access, access};
use tokio::task::JoinHandle;
use waybill_core::{Context, Error, Result};

use crate::errors::Explain;

/// How long a writer's lock is waited for.
const LOCK_WAIT: Duration = Duration::from_secs(2);
/// How many of SQLite's instructions run between two looks at whether a job is still wanted.
const CANCEL_INTERVAL: i32 = 10_000;
const READ_ONLY: OpenFlags =
    OpenFlags::SQLITE_OPEN_READ_ONLY.union(OpenFlags::SQLITE_OPEN_NO_MUTEX).union(OpenFlags::SQLITE_OPEN_URI);
/// `BEGIN` alone takes no lock and fixes no moment; the first read does.
const BEGIN: &str = "BEGIN; SELECT 1 FROM sqlite_schema LIMIT 1";

pub struct Database {
    path: PathBuf,
    /// Kept between jobs, since a new connection parses the whole schema again.
    idle: Mutex<Option<Session>>,
}

/// Work that runs in one read transaction. Dropping it stops the work and ends the transaction.
pub struct Job<T> {
    task: JoinHandle<Result<T>>,
    _wanted: Arc<()>,
}

impl<T> Job<T> {
    pub async fn finish(self) -> Result<T> {
        self.task.await.context("reading SQLite ended early")?
    }
}

impl Database {
    pub fn new(path: PathBuf) -> Self {
        Self { path, idle: Mutex::default() }
    }

    pub fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Session) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let (database, wanted) = (self.clone(), Arc::new(()));
        let watch = Arc::downgrade(&wanted);
        Job { task: tokio::task::spawn_blocking(move || database.run(watch, work)), _wanted: wanted }
    }

    fn run<T>(&self, wanted: Weak<()>, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        let session = self.begin(wanted).map_err(|error| error.about(self.path.display()))?;
        let outcome = work(&session);
        // First, because a file that changed under the reader can also look damaged.
        session.release()?;
        if session.is_reusable.get() && session.connection.is_autocommit() {
            *self.idle.lock().unwrap_or_else(PoisonError::into_inner) = Some(session);
        }
        outcome
    }

    fn begin(&self, wanted: Weak<()>) -> Result<Session> {
        let (path, file) = locate(&self.path)?;
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).take();
        let mut session = match idle.filter(|idle| idle.path == path && idle.file.ino() == file.ino()) {
            Some(idle) => idle,
            None => Session::connect(path, file).explain()?,
        };
        session.connection.progress_handler(CANCEL_INTERVAL, Some(move || wanted.strong_count() == 0)).explain()?;
        session.connection.execute_batch(BEGIN).explain()?;
        session.is_reading.set(true);
        Ok(session)
    }
}

/// A read-only connection.
pub struct Session {
    pub connection: Connection,
    path: PathBuf,
    /// The file as it was before the connection was made.
    file: Metadata,
    takes_locks: bool,
    is_reusable: Cell<bool>,
    is_reading: Cell<bool>,
}

impl Session {
    fn connect(path: PathBuf, file: Metadata) -> rusqlite::Result<Self> {
        let takes_locks = may_make_side_files(&path, &file) || !is_closed_wal_database(&path)?;
        let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
        let uri = format!("file:{name}?immutable={}", !takes_locks);
        let connection = Connection::open_with_flags(uri, READ_ONLY)?;
        connection.busy_timeout(LOCK_WAIT)?;
        Ok(Self {
            connection,
            path,
            file,
            takes_locks,
            is_reusable: Cell::new(takes_locks),
            is_reading: Cell::new(false),
        })
    }

    /// The file's canonical path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Keeps later jobs from getting this connection.
    pub fn retire(&self) {
        self.is_reusable.set(false);
    }

    /// Tells this file from one that was put in its place, and from itself before a change to its schema, which can
    /// alter any row. Restoring a backup through SQLite counts as such a change.
    pub fn edition(&self) -> rusqlite::Result<String> {
        let schema: i64 = self.connection.pragma_query_value(None, "schema_version", |row| row.get(0))?;
        let born = self.file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(format!("{} {} {schema}", self.file.ino(), born.unwrap_or_default().as_nanos()))
    }

    /// Ends the transaction, which lets writers in. It fails if what was read cannot be trusted.
    pub fn release(&self) -> Result<()> {
        if !self.is_reading.replace(false) {
            return Ok(());
        }
        // Some errors have ended it already.
        let _ = self.connection.execute_batch("ROLLBACK");
        self.check_unchanged().map_err(|error| error.about(self.path.display()))
    }

    fn check_unchanged(&self) -> Result<()> {
        let stamp = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        if self.takes_locks || stamp(&locate(&self.path)?.1) == stamp(&self.file) {
            return Ok(());
        }
        Err(Error::transient("the file changed while it was read")
            .with_remedy("Run Waybill as the file's owner, so that it can take part in SQLite's locking."))
    }
}

/// Checks the file without opening it: closing any descriptor would drop this process's locks on it.
fn locate(path: &Path) -> Result<(PathBuf, Metadata)> {
    let inspect = || -> io::Result<_> {
        let path = path.canonicalize()?;
        access(&path, Access::READ_OK)?;
        fs::metadata(&path).map(|file| (path, file))
    };
    match inspect() {
        Ok((path, file)) if file.is_file() => Ok((path, file)),
        Ok((_, other)) => {
            Err(Error::failed(if other.is_dir() { "it is a folder" } else { "it is not a regular file" })
                .with_remedy("Name the database file itself, as in `sqlite:data/app.db`."))
        }
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Err(Error::failed("there is no such file")
                .with_remedy("Check the path after `sqlite:`. A relative one starts at the project's folder."))
        }
        Err(cause) => Err(Error::from_cause(&cause)),
    }
}

/// Even a reader of a WAL database makes its `-wal` and `-shm` files if they are missing, and leaves
/// them behind. If the file's owner could not write to those, the application would be locked out.
/// SQLite hands them to the owner when it runs as root.
fn may_make_side_files(path: &Path, file: &Metadata) -> bool {
    let user = rustix::process::geteuid();
    (user.is_root() || user.as_raw() == file.uid())
        && path.ancestors().take(2).all(|file_or_folder| access(file_or_folder, Access::WRITE_OK).is_ok())
}

/// Whether the file is in WAL mode and holds all its data itself, as when no program has it open.
fn is_closed_wal_database(path: &Path) -> rusqlite::Result<bool> {
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    if Path::new(&log).exists() {
        return Ok(false);
    }
    // In this locking mode a WAL database alone needs a write lock, which a read-only descriptor
    // cannot take. So SQLite tells the two kinds apart before it makes any file.
    let probe = Connection::open_with_flags(path, READ_ONLY)?;
    probe.busy_timeout(Duration::ZERO)?;
    let outcome = probe.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA schema_version");
    Ok(outcome
        .is_err_and(|error| error.sqlite_error().is_some_and(|e| e.extended_code.get() == ffi::SQLITE_IOERR_LOCK)))
}
