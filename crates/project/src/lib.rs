//! Waybill's project file and run history.
