use std::{path::PathBuf, sync::Arc};

use secrecy::{ExposeSecret, SecretString};

use crate::{Destination, Error, Result, Source, text::did_you_mean};

/// How to reach a source or a destination.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// Its address, which may hold a password.
    pub address: SecretString,
    /// The folder that relative paths start from.
    pub base_dir: PathBuf,
    /// The most connections to hold at once. `None` leaves it to the connector.
    pub max_connections: Option<usize>,
    /// A destination's schema for Waybill's own tables. `None` for its default one.
    pub schema: Option<String>,
}

impl Endpoint {
    /// An endpoint with every setting at its default.
    pub fn new(address: &str, base_dir: impl Into<PathBuf>) -> Self {
        Self { address: address.into(), base_dir: base_dir.into(), max_connections: None, schema: None }
    }

    /// The file that an address such as `duckdb:PATH` or `sqlite://PATH` names.
    pub fn file(&self) -> Result<PathBuf> {
        let (scheme, path) = self.address.expose_secret().split_once(':').unwrap_or_default();
        let path = path.strip_prefix("//").unwrap_or(path);
        if path.is_empty() || path == ":memory:" {
            return Err(Error::usage(format!("the {scheme} address names no file"))
                .with_remedy(format!("Write it as `{scheme}:PATH`.")));
        }
        // No shell expands a `~` in the middle of a word, or in the project file.
        Ok(match (path.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.base_dir.join(path),
        })
    }

    fn scheme(&self) -> Option<String> {
        let (scheme, _) = self.address.expose_secret().split_once(':')?;
        // What stands before the colon of a mistyped address may be a user name, but not a password.
        scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+').then(|| scheme.to_ascii_lowercase())
    }
}

type Open<T> = fn(&Endpoint) -> Result<Arc<T>>;

/// One kind of system. Opening it checks the address and connects to nothing yet.
#[derive(Clone, Copy)]
pub struct Connector {
    /// Its name, which is also a scheme of its addresses.
    pub name: &'static str,
    /// Other schemes that mean the same.
    pub aliases: &'static [&'static str],
    /// The form of its addresses.
    pub example: &'static str,
    /// What its tests run against.
    pub tested_against: &'static str,
    /// Opens it as a source.
    pub source: Option<Open<dyn Source>>,
    /// Opens it as a destination.
    pub destination: Option<Open<dyn Destination>>,
}

/// The connectors that a program has.
pub struct Registry(pub Vec<Connector>);

impl Registry {
    /// Opens the source that an address names.
    pub fn source(&self, endpoint: &Endpoint) -> Result<Arc<dyn Source>> {
        self.open(endpoint, "source", |connector| connector.source)
    }

    /// Opens the destination that an address names.
    pub fn destination(&self, endpoint: &Endpoint) -> Result<Arc<dyn Destination>> {
        self.open(endpoint, "destination", |connector| connector.destination)
    }

    fn open<T: ?Sized>(
        &self,
        endpoint: &Endpoint,
        role: &str,
        opener: fn(&Connector) -> Option<Open<T>>,
    ) -> Result<Arc<T>> {
        let able = || self.0.iter().filter(|connector| opener(connector).is_some());
        let forms: Vec<_> = able().map(|connector| format!("`{}`", connector.example)).collect();
        let remedy = format!("A {role}'s address is {}.", forms.join(" or "));
        let Some(scheme) = endpoint.scheme() else {
            return Err(Error::usage(format!("the {role}'s address does not say what kind it is")).with_remedy(remedy));
        };
        let found = able().find(|connector| connector.name == scheme || connector.aliases.contains(&&*scheme));
        match found.and_then(opener) {
            Some(open) => open(endpoint),
            None => Err(Error::usage(format!("there is no {role} of the kind `{scheme}`"))
                .with_remedy(did_you_mean(&scheme, able().map(|connector| connector.name)) + &remedy)),
        }
    }
}
