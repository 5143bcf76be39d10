//! Waybill's SQLite source.
//!
//! SQLite lets any column hold any value, so a table is read twice in one transaction: `survey`
//! finds the type that holds all of each column's values, and `batch` then turns them into Arrow.

mod batch;
mod catalog;
mod database;
mod declared;
mod encoding;
mod errors;
mod query;
mod reading;
mod source;
mod survey;
mod values;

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
