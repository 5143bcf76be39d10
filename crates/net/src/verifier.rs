//! Judges a server's certificate as OpenSSL's clients do, since those are what databases are set up for.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use crate::certificate::Certificate;

#[derive(Debug)]
pub(crate) struct Verifier {
    /// `None` accepts any certificate.
    pub authorities: Option<Authorities>,
    pub checks_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(crate) struct Authorities {
    pub certificates: Vec<CertificateDer<'static>>,
    pub store: RootCertStore,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(Authorities { certificates, store }) = &self.authorities else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(own)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, store, intermediates, now, self.algorithms.all) {
            // A self-signed certificate usually calls itself an authority, which rustls refuses in a server's.
            // It has checked the dates by then.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if certificates.contains(own) => {}
            verdict => verdict?,
        }
        if self.checks_name {
            verify_name(own, &parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.authorities {
            Some(_) => rustls::crypto::verify_tls12_signature(message, own, signed, &self.algorithms),
            None => self.verify_by_key_alone(message, own, signed),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.authorities {
            Some(_) => rustls::crypto::verify_tls13_signature(message, own, signed, &self.algorithms),
            None => self.verify_by_key_alone(message, own, signed),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// Proves that the server has the certificate's key, which channel binding rests on. rustls's own
    /// check refuses the version 1 certificates that `openssl x509 -req` has long made.
    fn verify_by_key_alone(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(own).ok_or(CertificateError::BadEncoding)?.public_key;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        of_scheme
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| algorithm.verify_signature(&key, message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }
}

/// A certificate that lists no alternative names is for the host in its common name.
fn verify_name(own: &CertificateDer<'_>, parsed: &ParsedCertificate<'_>, host: &ServerName<'_>) -> Result<(), Error> {
    let common_name = || Certificate::parse(own)?.common_name;
    match verify_server_name(parsed, host) {
        Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }))
            if presented.is_empty() && common_name().is_some_and(|name| covers(&name, &host.to_str())) =>
        {
            Ok(())
        }
        verdict => verdict,
    }
}

fn covers(name: &str, host: &str) -> bool {
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, hosts_domain))) => domain.eq_ignore_ascii_case(hosts_domain),
        _ => name.eq_ignore_ascii_case(host),
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_wildcard_stands_for_one_label() {
        assert!(covers("*.example.com", "DB.Example.com"));
        assert!(!covers("*.example.com", "a.db.example.com"));
        assert!(!covers("*.example.com", "example.com"));
    }
}
