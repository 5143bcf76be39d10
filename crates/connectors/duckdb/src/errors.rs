//! DuckDB's errors as Waybill's. Its C interface gives only their text, which starts with their class.

use std::path::Path;

use waybill_core::Error;

pub(crate) fn is_locked(cause: &duckdb::Error) -> bool {
    cause.to_string().contains("Could not set lock on file")
}

pub(crate) fn is_out_of_memory(cause: &duckdb::Error) -> bool {
    let text = cause.to_string();
    ["Out of Memory Error", "failed to pin block", "could not allocate block"].iter().any(|sign| text.contains(sign))
}

/// Who holds the file, as far as DuckDB's message tells.
pub(crate) fn lock_holder(cause: &duckdb::Error) -> String {
    let text = cause.to_string();
    let holder = text.split_once("Conflicting lock is held in ").and_then(|(_, rest)| rest.split_once(')'));
    holder.map_or_else(|| "another program".to_owned(), |(program, _)| format!("{program})"))
}

/// An error of one of Waybill's own statements, or of opening the file.
pub(crate) fn explain(cause: &duckdb::Error, path: &Path) -> Error {
    let text = cause.to_string();
    let says = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    let error = if says(&["No space left on device", "Disk quota exceeded", "File too large"]) {
        Error::failed("its disk is full").with_remedy("Free some space on that disk, then run the command again.")
    } else if says(&["Permission denied", "Read-only file system"]) {
        Error::failed("permission denied").with_remedy("Give this user the right to write it and its folder.")
    } else if says(&["not a valid DuckDB database file"]) {
        not_a_database()
    } else if says(&["Constraint Error", "constraint violat"]) {
        // DuckDB's own words for this and the next quote the row.
        Error::failed("a constraint, foreign key or unique index that was added to the table refuses the new rows")
            .with_remedy("The table is as it was. Drop that constraint or index, or mend the rows in the source.")
    } else if says(&["Conversion Error", "Malformed JSON"]) {
        Error::failed("DuckDB could not read a value as its column's type")
    } else {
        Error::failed(text.lines().next().unwrap_or_default().trim_end_matches(['.', '!']))
    };
    about_file(error, path)
}

pub(crate) fn not_a_database() -> Error {
    Error::failed("it is not a DuckDB database").with_remedy("It was not touched. Name another file.")
}

pub(crate) fn about_file(error: Error, path: &Path) -> Error {
    error.about(format!("the warehouse {}", path.display()))
}
