//! Waybill's package format and its store.
