//! DuckDB as a destination: `duckdb:PATH`.

mod catalog;
mod dialect;
mod driver;
mod erasure;
mod errors;
mod instance;
mod query;
mod scan;

use std::sync::Arc;

use waybill_core::{Connector, Destination, Endpoint, Result};
use waybill_sql::SqlDestination;

/// The connector.
pub const CONNECTOR: Connector = Connector {
    name: "duckdb",
    aliases: &[],
    example: "duckdb:PATH",
    tested_against: "DuckDB 2.0; its files are read back with 1.4",
    source: None,
    destination: Some(open),
};

fn open(endpoint: &Endpoint) -> Result<Arc<dyn Destination>> {
    Ok(Arc::new(SqlDestination::new(driver::DuckDriver::new(&endpoint.file()?)?, endpoint.schema.clone())))
}
