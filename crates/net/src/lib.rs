//! TLS for Waybill's connectors.

mod certificate;
mod tls;
mod verifier;

pub use tls::{ClientIdentity, Roots, Tls, TlsStream, Trust, channel_binding, handshake_error};
