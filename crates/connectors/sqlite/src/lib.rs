//! Waybill's SQLite source.
//!
//! SQLite lets any column hold any value, so a reading opens with a scan (`snapshot`). It finds the type that holds
//! all of each column's values (`survey`) and the digests of the rows (`scopes`), or looks only at the rows that a
//! `cursor` finds. A `worker` then turns the wanted rows into Arrow: from memory if the scan could keep them, and
//! otherwise from the same transaction.

mod batch;
mod catalog;
mod cursor;
mod database;
mod declared;
mod encoding;
mod errors;
mod key;
mod memo;
mod query;
mod reading;
mod record;
mod scopes;
mod snapshot;
mod source;
mod survey;
mod values;
mod worker;

use std::sync::Arc;

use waybill_core::Connector;

/// Reads the SQLite file that `sqlite:PATH` names.
pub const CONNECTOR: Connector = Connector {
    name: "sqlite",
    aliases: &["sqlite3"],
    example: "sqlite:PATH",
    tested_against: "SQLite 3.55, which is built in",
    source: Some(|endpoint| Ok(Arc::new(source::SqliteSource::new(endpoint.file()?)))),
    destination: None,
};
