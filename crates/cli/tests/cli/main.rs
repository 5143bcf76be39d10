//! The real binary, run in scratch folders.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[cfg(feature = "postgres")]
mod exactness;
#[cfg(feature = "postgres")]
mod faults;
mod inspection;
mod output;
mod secrets;
mod setup;
mod sql;
mod steps;
mod support;
mod sync;
