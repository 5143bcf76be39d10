//! Reads a connection URL as libpq does.
//!
//! A password with a stray delimiter spills into the other parts, so no error here quotes a value.

use percent_encoding::percent_decode_str;
use waybill_core::{Error, Result};

use super::parameters::{self, Parameters};

const ESCAPES: &str =
    "In a user name or password, write `@` as %40, `/` as %2F, `?` as %3F, `&` as %26 and `%` as %25.";

pub fn parse(address: &str) -> Result<Parameters> {
    let (_, rest) = address.trim().split_once("://").ok_or_else(|| malformed("it does not start with postgres://"))?;
    let (login, rest) = match rest.split_once('@') {
        Some((login, rest)) if !login.contains('/') && !holds_query(login) => (login, rest),
        _ => ("", rest),
    };
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    if place.contains('@') {
        return Err(malformed("it has an `@` or a `/` out of place"));
    }
    let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).collect::<Result<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut found = Parameters::default();
    for (key, value) in
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)]
    {
        if !value.is_empty() {
            found.set(key, decode(value)?);
        }
    }
    let may_hold_password = query.contains('@') || query.contains("password=");
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').ok_or_else(|| malformed("a parameter has no `=`"))?;
        match (decode(key)?.as_str(), decode(value)?) {
            // JDBC's spelling, which libpq also takes.
            ("ssl", value) if value == "true" => found.set("sslmode", "require".to_owned()),
            (key, value) if parameters::is_known(key) => found.set(key, value),
            _ if may_hold_password => {
                return Err(malformed("it has a parameter that is not known"));
            }
            (key, _) => return Err(parameters::unknown(key)),
        }
    }
    Ok(found)
}

/// Whether an `@` after this text belongs to a parameter, as in `host?user=me@corp`.
fn holds_query(text: &str) -> bool {
    let first_key = text.split_once('?').and_then(|(_, query)| query.split_once('='));
    first_key.is_some_and(|(key, _)| parameters::is_known(key))
}

fn split_port(place: &str) -> Result<(&str, &str)> {
    let (host, port) = match place.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((ipv6, rest)) => (ipv6, rest.strip_prefix(':').unwrap_or(rest)),
        None => place.split_once(':').unwrap_or((place, "")),
    };
    let is_number = port.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then_some((host, port)).ok_or_else(|| malformed("its port is not a number"))
}

fn decode(part: &str) -> Result<String> {
    let starts_with_code = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let decoded = percent_decode_str(part).decode_utf8().ok().filter(|text| !text.contains('\0'));
    match decoded {
        Some(text) if part.split('%').skip(1).all(starts_with_code) => Ok(text.into_owned()),
        _ => Err(malformed("it has a `%` that does not stand for a character")),
    }
}

fn malformed(cause: &str) -> Error {
    Error::usage(format!("cannot read the PostgreSQL address: {cause}"))
        .with_remedy(format!("Write it as {}. {ESCAPES}", crate::EXAMPLE))
}
