//! PostgreSQL as a destination.
//!
//! `dialect` and `types` spell SQL, and `driver` hands out sessions, which talk over a `line`. `load` sends Parquet
//! through `encode` into COPY, `scan` reads rows back, and `views` lets users' views outlive a change of type.

mod catalog;
mod dialect;
mod driver;
mod encode;
mod errors;
mod line;
mod load;
mod query;
mod scan;
mod session;
mod setup;
mod types;
mod views;

pub use driver::PostgresWarehouse;
