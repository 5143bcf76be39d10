//! Waybill's steps: extract, fit and load.
