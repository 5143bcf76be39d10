//! The steps of a sync, written once for every source and destination.
//!
//! ```text
//! source --extract--> packages --fit--> files the destination can take --load--> tables
//! ```
//!
//! Each table is a **lane**, which fails, retries and finishes by itself. [`Pipeline`] runs the steps,
//! apart or overlapped; [`plan`] and [`check`] look without touching anything.

mod extract;
mod fit;
mod layout;
mod load;
mod naming;
mod pipeline;
mod plan;
mod report;
mod retry;
mod waiting;

pub use pipeline::{Pipeline, RunOptions};
pub use plan::{Plan, PlannedTable, check, lanes_of, plan, with_tables};
pub use report::{Event, Observer, Outcome, Report, TableReport};
