//! Waybill's SQLite connector.
