//! Waybill's DuckDB connector.
