//! The SQLite source, against real database files.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod discovery;
mod files;
mod filters;
mod fixture;
mod locking;
mod mixed;
mod types;
