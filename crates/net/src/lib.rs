//! TLS for Waybill's connectors.
