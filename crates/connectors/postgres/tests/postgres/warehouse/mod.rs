//! The driver and the dialect, each method by itself. Whole syncs are among the binary's tests.

mod loads;
mod sessions;
mod setup;
mod support;
mod types;
mod views;
