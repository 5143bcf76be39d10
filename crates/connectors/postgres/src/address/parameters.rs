//! libpq's connection parameters, and the environment variables behind them.

use std::{collections::BTreeMap, path::PathBuf, str::FromStr};

use waybill_core::{Error, Result, text::did_you_mean};

use crate::sql::list;

/// Each parameter that is obeyed, with its variable.
const OBEYED: [(&str, &str); 24] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("requiressl", "PGREQUIRESSL"),
    ("service", "PGSERVICE"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];

/// Parameters that change neither what is read nor how safely.
const IGNORED: [&str; 7] = [
    "client_encoding",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "load_balance_hosts",
    "sslcompression",
    "tcp_user_timeout",
];

/// Safeguards that are not implemented, each with its variable and the values that ask for nothing more.
const REFUSED: [(&str, &str, &[&str]); 10] = [
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("require_auth", "PGREQUIREAUTH", &[]),
    ("requirepeer", "PGREQUIREPEER", &[]),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", &["TLSv1.3"]),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("sslcertmode", "PGSSLCERTMODE", &["allow"]),
    ("sslcrl", "PGSSLCRL", &[]),
    ("sslcrldir", "PGSSLCRLDIR", &[]),
    ("sslpassword", "", &[]),
    ("sslsni", "PGSSLSNI", &["1"]),
];

/// The variables that fill in what an address leaves out: `HOME` and those that start with `PG`.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    /// This process's own.
    pub fn of_process() -> Self {
        let variables = std::env::vars_os().chain(std::env::home_dir().map(|home| ("HOME".into(), home.into())));
        variables.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))).collect()
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn in_home(&self, path: &str) -> Option<PathBuf> {
        self.get("HOME").map(|home| PathBuf::from(home).join(path))
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Parameters by name. One that is set to nothing hides its variable, and means the default.
#[derive(Default)]
pub struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn set(&mut self, key: &str, value: String) {
        self.0.insert(key.to_owned(), value);
    }

    pub fn set_if_absent(&mut self, key: &str, value: &str) {
        self.0.entry(key.to_owned()).or_insert_with(|| value.to_owned());
    }

    pub fn fill_from(&mut self, environment: &Environment) {
        for (key, variable) in OBEYED.into_iter().chain(REFUSED.map(|(key, variable, _)| (key, variable))) {
            if let Some(value) = environment.get(variable) {
                self.set_if_absent(key, value);
            }
        }
    }

    pub fn refuse_unsupported(&self) -> Result<()> {
        match REFUSED.iter().find(|(key, _, harmless)| self.get(key).is_some_and(|value| !harmless.contains(&value))) {
            None => Ok(()),
            Some((key, ..)) => Err(Error::usage(format!("{} is not supported", describe(key)))
                .with_remedy("Remove it if the connection is safe without it. `sslmode=verify-full` is supported.")),
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn items(&self, key: &str) -> Vec<&str> {
        self.get(key).map_or_else(Vec::new, |items| items.split(',').map(str::trim).collect())
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.get(key).map(|text| text.trim().parse().map_err(|_| invalid(key, "a whole number"))).transpose()
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(wanted) = self.get(key) else { return Ok(None) };
        match choices.iter().find(|(name, _)| *name == wanted) {
            Some((_, choice)) => Ok(Some(*choice)),
            None => Err(invalid(key, &format!("one of {}", list(choices.iter().map(|(name, _)| name))))),
        }
    }
}

fn known() -> impl Iterator<Item = &'static str> {
    OBEYED.map(|(key, _)| key).into_iter().chain(IGNORED).chain(REFUSED.map(|(key, ..)| key))
}

pub fn is_known(key: &str) -> bool {
    known().any(|other| other == key)
}

pub fn unknown(key: &str) -> Error {
    Error::usage(format!("PostgreSQL has no connection parameter `{key}`"))
        .with_remedy(did_you_mean(key, known()) + "The parameters are those of psql.")
}

pub fn invalid(key: &str, expected: &str) -> Error {
    Error::usage(format!("{} is not valid", describe(key))).with_remedy(format!("It must be {expected}."))
}

/// Names the variable too, since the user may not know that it is set.
fn describe(key: &str) -> String {
    let mut all = OBEYED.into_iter().chain(REFUSED.map(|(key, variable, _)| (key, variable)));
    match all.find(|(other, variable)| *other == key && !variable.is_empty()) {
        Some((_, variable)) => format!("the connection parameter `{key}` (or {variable})"),
        None => format!("the connection parameter `{key}`"),
    }
}
