//! libpq's service file and password file.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use secrecy::SecretString;
use waybill_core::{Error, Result};

use super::parameters::{self, Environment, Parameters};

/// Adds the parameters of the service that is named, if one is.
pub fn fill_from_service(parameters: &mut Parameters, environment: &Environment) -> Result<()> {
    let Some(service) = parameters.get("service").or(environment.get("PGSERVICE")) else {
        return Ok(());
    };
    let heading = format!("[{service}]");
    let own = environment.get("PGSERVICEFILE").map(PathBuf::from).or(environment.in_home(".pg_service.conf"));
    let shared = environment.get("PGSYSCONFDIR").map(|folder| Path::new(folder).join("pg_service.conf"));
    for path in own.into_iter().chain(shared) {
        let text = read(&path);
        let mut lines = text.lines().map(str::trim).zip(1..).skip_while(|(line, _)| !line.starts_with(&heading));
        if lines.next().is_none() {
            continue;
        }
        let section = lines.take_while(|(line, _)| !line.starts_with('['));
        for (line, number) in section.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            let pair = line.split_once('=').filter(|(key, _)| parameters::is_known(key.trim()));
            let (key, value) = pair.ok_or_else(|| {
                Error::usage(format!("line {number} of {} sets no known parameter", path.display()))
                    .with_remedy("Write it as `name=value`.")
            })?;
            parameters.set_if_absent(key.trim(), value.trim());
        }
        return Ok(());
    }
    Err(Error::usage(format!("the PostgreSQL service {heading} is not defined"))
        .with_remedy("Define it in ~/.pg_service.conf, or in the file that PGSERVICEFILE names."))
}

/// Lines of `host:port:database:user:password`.
#[derive(Default)]
pub struct PasswordFile(String);

impl PasswordFile {
    /// As in libpq, a file that is missing, or that others can read, holds nothing.
    pub fn read(path: &Path) -> Self {
        if fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
            tracing::warn!("{} is not used, since others have access to it; `chmod 600` mends that", path.display());
            return Self::default();
        }
        Self(read(path))
    }

    /// The password of the first line that matches a host, port, database and user.
    pub fn find(&self, wanted: [&str; 4]) -> Option<SecretString> {
        self.0.lines().filter(|line| !line.starts_with('#')).find_map(|mut line| {
            for value in wanted {
                line = match (line.strip_prefix("*:"), split_field(line)) {
                    (Some(rest), _) => rest,
                    (None, (field, rest)) => rest.filter(|_| field == value)?,
                };
            }
            Some(split_field(line).0.into())
        })
    }
}

/// The first field with its escapes undone, and what follows its colon.
fn split_field(line: &str) -> (String, Option<&str>) {
    let (mut field, mut rest) = (String::new(), line.chars());
    while let Some(character) = rest.next() {
        match character {
            ':' => return (field, Some(rest.as_str())),
            '\\' => field.push(rest.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    (field, None)
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim_start_matches('\u{feff}').to_owned()
}
