//! A cursor sees only the rows that changed. If one of them had the key of a row that did not, it would take that
//! row's place without a word. So where the source does not enforce the key, it is asked.

use waybill_core::{Error, Shape};

use crate::Rows;

/// A query that gives a row if one of `changed` shares its key with another of `all`, which must include them.
///
/// `key` is an expression for each of the key's columns. It should tell values apart as they travel.
pub fn repeated_key_query(key: &[String], all: &Rows, changed: &Rows) -> String {
    let key = key.join(", ");
    let sharing = all.and([format!("({key}) IN ({})", changed.select(&key))]);
    format!("{} GROUP BY {key} HAVING count(*) > 1 LIMIT 1", sharing.select("1"))
}

/// The error for a row from [`repeated_key_query`].
pub fn repeated_key(shape: &Shape) -> Error {
    Error::failed(format!("the key ({}) is not unique: several rows have the same", shape.key.join(", ")))
        .with_remedy("Set `key` to columns that identify a row, or use `method = \"auto\"`, which needs no key.")
}
