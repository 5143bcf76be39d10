//! SQLite's errors as causes and remedies.

use rusqlite::{ErrorCode, ffi};
use waybill_core::{Error, Result};

pub trait Explain<T>: Sized {
    /// Explains a fault of the file, and leaves one of the statement to `blame`, which gets SQLite's words.
    fn explain_or(self, blame: impl FnOnce(String) -> Error) -> Result<T>;

    /// Explains a fault of the file, and blames any other on the table's definition.
    fn explain(self) -> Result<T> {
        self.explain_or(|cause| {
            Error::failed(format!("SQLite cannot read it: {cause}")).with_remedy(
                "If it needs a function, collation or module of the application's own, or a table that is gone, \
                 leave it out with `tables`, or its column with `exclude`.",
            )
        })
    }
}

impl<T> Explain<T> for rusqlite::Result<T> {
    fn explain_or(self, blame: impl FnOnce(String) -> Error) -> Result<T> {
        self.map_err(|error| match error {
            rusqlite::Error::SqliteFailure(code, _) => {
                file_fault(code, &error.to_string()).unwrap_or_else(|| blame(error.to_string()))
            }
            // Its own `Display` would repeat the whole statement.
            rusqlite::Error::SqlInputError { msg, .. } => blame(msg),
            other => blame(other.to_string()),
        })
    }
}

fn file_fault(error: ffi::Error, words: &str) -> Option<Error> {
    Some(match error.code {
        ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed => {
            Error::busy("another program has the database locked")
                .with_remedy("Run the command again when it has finished writing. In WAL mode, readers need not wait.")
        }
        ErrorCode::NotADatabase => Error::failed("it is not a SQLite database, or it is encrypted")
            .with_remedy("Check the path. Export an encrypted database to a plain one first."),
        ErrorCode::DatabaseCorrupt => Error::failed(format!("the database is damaged ({words})"))
            .with_remedy("Restore it from a backup, or save what is left with the `.recover` command of `sqlite3`."),
        ErrorCode::ReadOnly if error.extended_code.get() == ffi::SQLITE_READONLY_ROLLBACK => {
            Error::failed("a program stopped in the middle of writing to the database")
                .with_remedy("Open it once with that program or with `sqlite3`, which undoes the unfinished write.")
        }
        ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied => {
            Error::failed("SQLite cannot open the database or the `-wal` and `-shm` files beside it")
                .with_remedy("Let this user read all three, and write to their folder if `-shm` is missing.")
        }
        ErrorCode::SystemIoFailure | ErrorCode::DiskFull => Error::failed(format!("SQLite reports: {words}"))
            .with_remedy("Check the disk that holds the database, and the one for temporary files."),
        _ => return None,
    })
}
