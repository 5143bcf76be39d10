//! What Waybill's SQL destinations share.
