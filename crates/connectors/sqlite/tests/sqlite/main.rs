//! The SQLite source, against real database files.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod checksums;
mod cursor;
mod dates;
mod discovery;
mod files;
mod filters;
mod fixture;
mod follower;
mod keys;
mod locking;
mod mixed;
mod model;
mod types;
