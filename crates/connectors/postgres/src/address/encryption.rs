//! What `sslmode` and its companions mean.

use std::path::{Path, PathBuf};

use waybill_core::{Error, Result};
use waybill_net::{ClientIdentity, Roots, Tls, Trust};

use super::parameters::{Environment, Parameters};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

/// One way to talk to a server.
#[derive(Clone)]
pub enum Transport {
    Plain,
    /// `is_direct` starts the handshake without asking first, which PostgreSQL 17 allows.
    Tls {
        tls: Tls,
        is_direct: bool,
    },
}

/// The way to try over TCP, and the one to try if the server will not have that.
pub fn transports(
    parameters: &Parameters,
    environment: &Environment,
    base_dir: &Path,
) -> Result<(Transport, Option<Transport>)> {
    let uses_system_roots = parameters.get("sslrootcert") == Some("system");
    let mode = parameters.choice("sslmode", &MODES)?.unwrap_or(match parameters.get("requiressl") {
        _ if uses_system_roots => Mode::VerifyFull,
        Some("1") => Mode::Require,
        _ => Mode::Prefer,
    });
    if uses_system_roots && mode != Mode::VerifyFull {
        return Err(Error::usage("`sslrootcert=system` proves nothing unless the host's name is checked")
            .with_remedy("Use it with `sslmode=verify-full`."));
    }
    let is_direct = parameters.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true);
    if is_direct && mode < Mode::Require {
        return Err(Error::usage("`sslnegotiation=direct` cannot fall back on a plain connection")
            .with_remedy("Use it with `sslmode=require` or stricter."));
    }
    if mode == Mode::Disable {
        return Ok((Transport::Plain, None));
    }

    // A file that is named must exist, where libpq would go on without it.
    let usual = |name: &str| environment.in_home(&format!(".postgresql/{name}")).filter(|path| path.exists());
    let file = |key: &str, name: &str| parameters.get(key).map(|path| base_dir.join(path)).or_else(|| usual(name));
    let roots = if uses_system_roots { Some(Roots::System) } else { file("sslrootcert", "root.crt").map(Roots::File) };
    if let (Some(_), Some(list)) = (&roots, usual("root.crl")) {
        return Err(Error::usage(format!("revocation lists such as {} are not supported", list.display()))
            .with_remedy("Move it away if the connection is safe without it."));
    }
    let identity = identity(file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key"))?;
    let tls = Transport::Tls { tls: Tls::new(&trust(mode, roots)?, identity.as_ref(), "postgresql")?, is_direct };
    Ok(match mode {
        Mode::Allow => (Transport::Plain, Some(tls)),
        Mode::Prefer => (tls, Some(Transport::Plain)),
        _ => (tls, None),
    })
}

fn trust(mode: Mode, roots: Option<Roots>) -> Result<Trust> {
    match roots {
        Some(roots) if mode == Mode::VerifyFull => Ok(Trust::VerifyFull(roots)),
        Some(roots) => Ok(Trust::VerifyCa(roots)),
        None if mode < Mode::VerifyCa => Ok(Trust::EncryptOnly),
        None => Err(Error::usage("there is no authority to verify the server's certificate with").with_remedy(
            "Name its file in `sslrootcert`, put it at ~/.postgresql/root.crt, or use `sslrootcert=system`.",
        )),
    }
}

fn identity(certificate: Option<PathBuf>, key: Option<PathBuf>) -> Result<Option<ClientIdentity>> {
    match (certificate, key) {
        (None, _) => Ok(None),
        (Some(certificate), Some(key)) => Ok(Some(ClientIdentity { certificate, key })),
        (Some(certificate), None) => {
            Err(Error::usage(format!("the client certificate {} has no key", certificate.display()))
                .with_remedy("Name its file in `sslkey`."))
        }
    }
}
