//! Real servers, faults and stand-ins for Waybill's tests.
