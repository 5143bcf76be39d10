//! The PostgreSQL source, against real servers.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod addresses;
mod connections;
mod discovery;
mod encryption;
mod filters;
mod locks;
mod rights;
mod round_trips;
mod snapshots;
mod standby;
mod support;
mod types;
mod warehouse;
