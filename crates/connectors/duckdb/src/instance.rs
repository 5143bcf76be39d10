//! The one open database for each file.
//!
//! DuckDB's file lock keeps other processes out but not this one, and two instances of a file lose
//! each other's writes.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, Weak},
    time::{Duration, Instant},
};

use duckdb::{AccessMode, Config, Connection};
use tokio::sync::{Mutex, OwnedMutexGuard};
use waybill_core::{Context, Error, Result, blocking};

use crate::errors::{about_file, explain, is_locked, lock_holder, not_a_database};

const LOCK_PATIENCE: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_millis(100);
/// DuckDB 2 otherwise writes files that 1.x cannot open.
const STORAGE_VERSION: &str = "v1.4.0";
/// What a load starts with for each thread, which buffers a row group. Very wide tables get more when
/// they need it.
const THREAD_MEMORY_MIB: u64 = 128;
const MOST_THREAD_MEMORY_MIB: u64 = 64 * THREAD_MEMORY_MIB;
const MOST_LOAD_THREADS: usize = 4;

/// What the database is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Shares the file with other readers. If there is no file, the database is empty.
    Read,
    /// Writes in bounded memory.
    Load,
    /// Writes with DuckDB's own defaults, for a user's statement.
    Change,
}

pub(crate) struct Instance {
    path: PathBuf,
    open: Option<Open>,
    thread_memory_mib: u64,
}

struct Open {
    purpose: Purpose,
    root: Connection,
    database: String,
}

/// A connection, with the sole use of its instance.
pub(crate) struct Lease {
    // Declared first, so that it has rolled back before the next user gets the instance.
    pub connection: Connection,
    pub database: String,
    pub instance: OwnedMutexGuard<Instance>,
}

impl Instance {
    /// The instance of a file, which closes when its last user is gone.
    pub fn of(path: PathBuf) -> Arc<Mutex<Self>> {
        static ALL: std::sync::Mutex<BTreeMap<PathBuf, Weak<Mutex<Instance>>>> = std::sync::Mutex::new(BTreeMap::new());
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(&path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let instance =
                Arc::new(Mutex::new(Self { path: path.clone(), open: None, thread_memory_mib: THREAD_MEMORY_MIB }));
            all.insert(path, Arc::downgrade(&instance));
            instance
        })
    }

    /// Connects, waiting a while if another program has the file.
    pub async fn lease(instance: &Arc<Mutex<Self>>, purpose: Purpose) -> Result<Lease> {
        let mut waiting_since = None;
        loop {
            let instance = instance.clone().lock_owned().await;
            let path = instance.path.clone();
            let holder = match blocking(move || Self::connect(instance, purpose)).await? {
                Ok(lease) => return Ok(lease),
                Err(holder) => holder,
            };
            let since = waiting_since.get_or_insert_with(|| {
                tracing::warn!("waiting for {holder} to close {}", path.display());
                Instant::now()
            });
            if since.elapsed() >= LOCK_PATIENCE {
                return Err(about_file(Error::unfinished(format!("it is locked by {holder}")), &path).with_remedy(
                    "A DuckDB file has one writer or any number of readers. Close it there, then run the command again.",
                ));
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    /// The inner error names the program that has the file.
    fn connect(mut instance: OwnedMutexGuard<Self>, purpose: Purpose) -> Result<Result<Lease, String>> {
        let serves = |open: &Open| open.purpose == purpose || purpose == Purpose::Read;
        // An instance that does not serve is dropped here, before the file is opened again.
        let open = match instance.open.take().filter(serves) {
            Some(open) => open,
            None => match instance.open_file(purpose)? {
                Ok(open) => open,
                Err(holder) => return Ok(Err(holder)),
            },
        };
        let connection = open.root.try_clone().map_err(|cause| explain(&cause, &instance.path))?;
        let database = open.database.clone();
        // The stand-in for a missing file is not kept, since the file may appear.
        instance.open = Some(open).filter(|_| exists(&instance.path));
        Ok(Ok(Lease { connection, database, instance }))
    }

    fn open_file(&self, purpose: Purpose) -> Result<Result<Open, String>> {
        let path = &self.path;
        if path.is_dir() {
            return Err(about_file(not_a_database(), path));
        }
        if purpose != Purpose::Read && !exists(path) {
            create(path)?;
        }
        let on_disk = exists(path);
        let opened = self.config(purpose, on_disk).and_then(|config| {
            let root = Connection::open_with_flags(if on_disk { path } else { Path::new(":memory:") }, config)?;
            if purpose == Purpose::Load {
                // This setting belongs to the Parquet extension, which is not there yet when the others are made.
                root.execute_batch("SET GLOBAL disable_parquet_prefetching = true")?;
            }
            let identity = "SELECT database_name, path IS NOT NULL FROM duckdb_databases() \
                            WHERE database_name = current_database()";
            let (database, is_file) = root.query_row(identity, [], |row| Ok((row.get(0)?, row.get::<_, bool>(1)?)))?;
            Ok((Open { purpose, root, database }, is_file))
        });
        match opened {
            // DuckDB opens a CSV or Parquet file as a view in memory, where a load would vanish.
            Ok((_, false)) if on_disk => Err(about_file(not_a_database(), path)),
            Ok((open, _)) => Ok(Ok(open)),
            Err(cause) if is_locked(&cause) => Ok(Err(lock_holder(&cause))),
            // It would need an extension to open this other kind of database.
            Err(cause) if cause.to_string().contains("sqlite") => Err(about_file(not_a_database(), path)),
            Err(cause) => Err(explain(&cause, path)),
        }
    }

    fn config(&self, purpose: Purpose, on_disk: bool) -> duckdb::Result<Config> {
        match purpose {
            Purpose::Read if on_disk => offline()?.access_mode(AccessMode::ReadOnly),
            Purpose::Read | Purpose::Change => offline(),
            Purpose::Load => {
                let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_LOAD_THREADS);
                offline()?
                    .max_memory(&format!("{}MiB", self.thread_memory_mib * threads.max(2) as u64))?
                    .threads(threads as i64)?
                    .with("preserve_insertion_order", "false")?
                    // Each file is local and is read once, so caching and reading ahead only copy it.
                    .with("enable_external_file_cache", "false")?
                    .with("read_ahead_depth", "0")?
                    .with("async_threads", "0")?
                    .with("write_buffer_row_group_count", "1")?
                    // A commit above this goes straight into the file, instead of through the log first.
                    .with("checkpoint_threshold", "4MiB")?
                    // Each package ends in a row group that is not full. Merging those would write most rows twice.
                    .with("max_vacuum_tasks", "0")
            }
        }
    }

    /// Whether it is open, and for loads.
    pub fn is_loading(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.purpose == Purpose::Load)
    }

    /// Gives the next load more memory, unless it has had the most.
    pub fn raise_memory(&mut self) -> bool {
        let can = self.thread_memory_mib < MOST_THREAD_MEMORY_MIB;
        self.thread_memory_mib *= if can { 2 } else { 1 };
        can
    }

    /// Closes the file once no connection is left, which also folds its log into it.
    pub fn close(&mut self) {
        self.open = None;
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn offline() -> duckdb::Result<Config> {
    Config::default().with("autoinstall_known_extensions", "false")
}

/// An empty file, such as `mktemp` leaves, is no database yet.
pub(crate) fn exists(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() > 0)
}

/// Makes the file under another name first, so that a crash never leaves half a header in its place.
fn create(path: &Path) -> Result<()> {
    let subject = format!("cannot create the warehouse {}", path.display());
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).context(&subject)?;
    let new = tempfile::Builder::new().prefix(".waybill-new-").make_in(folder, |_| Ok(())).context(&subject)?;
    let new = new.into_temp_path();
    offline()
        .and_then(|config| config.with("storage_compatibility_version", STORAGE_VERSION))
        .and_then(|config| Connection::open_with_flags(&new, config.threads(1)?))
        .map_err(|cause| explain(&cause, path))?;
    let placed = if path.exists() && !exists(path) { new.persist(path) } else { new.persist_noclobber(path) };
    match placed.map_err(|failure| failure.error) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        placed => placed.and_then(|()| fs::File::open(folder)?.sync_all()).context(&subject),
    }
}
