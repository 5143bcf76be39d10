//! Waybill's PostgreSQL connector.
