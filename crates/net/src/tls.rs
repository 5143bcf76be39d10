use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
pub use tokio_rustls::client::TlsStream;
use waybill_core::{Context, Error, Result};

use crate::{
    certificate::Certificate,
    verifier::{Authorities, Verifier},
};

/// What a server's certificate must prove.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    /// Nothing: the connection is encrypted, to whoever answers.
    EncryptOnly,
    /// That one of these authorities signed it.
    VerifyCa(Roots),
    /// That, and that it is for the host that was asked for.
    VerifyFull(Roots),
}

/// Where the trusted authorities are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Roots {
    /// In a PEM file.
    File(PathBuf),
    /// In the operating system's store.
    System,
}

/// The PEM files that a client proves itself with.
#[derive(Clone, Debug)]
pub struct ClientIdentity {
    /// Its certificate, followed by any intermediate ones.
    pub certificate: PathBuf,
    /// Its private key, not encrypted.
    pub key: PathBuf,
}

/// Starts TLS on connections.
#[derive(Clone)]
pub struct Tls(TlsConnector);

impl Tls {
    /// Reads the files that are named. `protocol` is the name to offer by ALPN.
    pub fn new(trust: &Trust, identity: Option<&ClientIdentity>, protocol: &str) -> Result<Self> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is light to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Verifier {
            authorities: match trust {
                Trust::EncryptOnly => None,
                Trust::VerifyCa(roots) | Trust::VerifyFull(roots) => Some(roots.load()?),
            },
            checks_name: matches!(trust, Trust::VerifyFull(_)),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.context("TLS")?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            None => builder.with_no_client_auth(),
            Some(ClientIdentity { certificate, key }) => {
                builder.with_client_auth_cert(read_certificates(certificate)?, read_key(key)?).map_err(|cause| {
                    Error::usage(format!("cannot use the client certificate {}: {cause}", certificate.display()))
                        .with_remedy(format!("It must be of X.509 version 3, and match the key {}.", key.display()))
                })?
            }
        };
        config.alpn_protocols = vec![protocol.into()];
        Ok(Self(Arc::new(config).into()))
    }

    /// Shakes hands with the server that should be `host`, a name or an IP address.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(&self, host: &str, stream: S) -> io::Result<TlsStream<S>> {
        self.0.connect(ServerName::try_from(host.to_owned()).map_err(io::Error::other)?, stream).await
    }
}

/// Explains a failure of [`Tls::connect`], or of the first read after it, which is when TLS 1.3 tells
/// of a refused client certificate. `roots_setting` is how users name the trusted authorities.
pub fn handshake_error(cause: &io::Error, roots_setting: &str) -> Error {
    use CertificateError::{ExpiredContext, NotValidForNameContext, NotValidYetContext};
    let message = format!("TLS failed: {cause}");
    match cause.get_ref().map(|inner| inner.downcast_ref()) {
        Some(Some(rustls::Error::InvalidCertificate(fault))) => Error::failed(message).with_remedy(match fault {
            NotValidForNameContext { .. } => "Connect by the host name that the certificate is for.".to_owned(),
            ExpiredContext { .. } | NotValidYetContext { .. } => {
                "Renew the server's certificate, or correct this machine's clock.".to_owned()
            }
            _ => format!(
                "Name the authority that signed the server's certificate in {roots_setting}. \
                 The certificate must be of X.509 version 3."
            ),
        }),
        Some(Some(_)) => Error::failed(message)
            .with_remedy("Check that the server offers TLS 1.2 or later, and trusts any client certificate."),
        _ => Error::transient(message),
    }
}

/// The `tls-server-end-point` of RFC 5929, where the certificate's signature defines one.
pub fn channel_binding<S>(stream: &TlsStream<S>) -> Option<Vec<u8>> {
    let own = stream.get_ref().1.peer_certificates()?.first()?;
    Some(ring::digest::digest(Certificate::parse(own)?.binding_hash()?, own).as_ref().to_vec())
}

impl Roots {
    fn load(&self) -> Result<Authorities> {
        let (certificates, place) = match self {
            Self::File(path) => (read_certificates(path)?, path.display().to_string()),
            Self::System => (rustls_native_certs::load_native_certs().certs, "the system's store".to_owned()),
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        if store.is_empty() {
            return Err(Error::usage(format!("{place} holds no authority's certificate"))
                .with_remedy("Name a PEM file with the authority that signed the server's certificate."));
        }
        Ok(Authorities { certificates, store })
    }
}

fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).map_err(|cause| {
        Error::usage(format!("cannot read {}: {cause}", path.display())).with_remedy("Check the path and its rights.")
    })?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Option<Vec<_>> = CertificateDer::pem_slice_iter(&read_pem(path)?).map(Result::ok).collect();
    certificates.filter(|found| !found.is_empty()).ok_or_else(|| {
        Error::usage(format!("{} is not a file of PEM certificates", path.display()))
            .with_remedy("`openssl x509 -inform der` converts a binary certificate.")
    })
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read_pem(path)?).map_err(|_| {
        Error::usage(format!("{} holds no PEM private key, or an encrypted one", path.display()))
            .with_remedy("`openssl pkey` writes a key in that form.")
    })
}
