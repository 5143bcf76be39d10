//! The changes that a table takes only when the user asks for them.

use waybill_core::{Error, TableName, settings::Mode};

use super::SchemaChange;

pub(crate) fn other_mode(table: &TableName, from: Mode, to: Mode) -> Error {
    Error::failed(format!("{table} was filled in the mode `{from}`, and the setting is `{to}`")).with_remedy(format!(
        "It is as it was. Set `mode` to `{from}`; or run `waybill resync` for the table, which converts it and moves \
         the rows from its past to a table of their own."
    ))
}

pub(super) fn other_hash_key(column: &str) -> Error {
    Error::failed(format!("the column `{column}` was hashed with another key than this run's")).with_remedy(
        "The table is as it was. Set `WAYBILL_HASH_KEY` to the earlier key. If that is lost, run `waybill resync`, which \
         hashes the current rows anew, and clears the column in deleted rows and earlier versions.",
    )
}

pub(super) fn stopped_by(drift: &[SchemaChange]) -> Error {
    let changes: Vec<_> = drift.iter().map(ToString::to_string).collect();
    Error::failed(format!("its schema has changed, and `on_schema_change` is `stop`: {}", changes.join("; ")))
        .with_remedy("The warehouse's table is as it was. Run `waybill resync` for the table to take the change.")
}
