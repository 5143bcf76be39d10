//! When an integration is meant to run, and how far back it reads.

use std::{fmt, time::Duration};

use jiff::{
    SignedDuration, Span, SpanRelativeTo, Timestamp,
    civil::DateTime,
    tz::{self, TimeZone},
};
use toml_edit::Value;
use waybill_core::{Error, Result};

use super::{
    reader::{Reader, Section},
    tree::Node,
};

/// When an integration is meant to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// At this interval.
    Every(Duration),
    /// Whenever a cron expression matches.
    Cron {
        /// A valid expression.
        expression: String,
        /// The IANA name of the zone that it is read in. `None` for UTC.
        timezone: Option<String>,
    },
}

impl Schedule {
    pub(super) fn read(reader: &mut Reader, section: &Section, is_whole: bool) -> Option<Self> {
        let every = reader.value(section, "every", interval);
        let cron = reader.value(section, "cron", cron_expression);
        let timezone = reader.value(section, "timezone", zone_name);
        let at = |key| section.tree.get(key).map(|entry| entry.at);
        match (at("every"), at("cron"), at("timezone")) {
            (Some(_), Some(at), _) => {
                reader.report(at, Error::usage("both `every` and `cron` are set").with_remedy("Keep one of them."));
            }
            (_, None, Some(at)) if is_whole => {
                reader.report(at, Error::usage("`timezone` is set without `cron`").with_remedy("Take it out."));
            }
            _ => {}
        }
        every.map(Self::Every).or(cron.map(|expression| Self::Cron { expression, timezone }))
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Every(interval) => {
                write!(f, "every {:#}", SignedDuration::try_from(*interval).unwrap_or_default())
            }
            Self::Cron { expression, timezone } => {
                write!(f, "cron {expression} ({})", timezone.as_deref().unwrap_or("UTC"))
            }
        }
    }
}

fn interval(node: &Node) -> Result<Duration> {
    let remedy = "Write it as \"15m\", \"6h\" or \"1d\".";
    let text = node.text().unwrap_or_default().trim().to_lowercase();
    if text == "continuous" {
        return Err(Error::usage("= \"continuous\" is not supported by this version of Waybill").with_remedy(remedy));
    }
    let length = text.parse().and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let length = length.ok().filter(|length| length.as_secs() >= 1).map(SignedDuration::unsigned_abs);
    length.ok_or_else(|| Error::usage("must be a length of time, from seconds to weeks").with_remedy(remedy))
}

fn cron_expression(node: &Node) -> Result<String> {
    let text = node.text()?;
    text.parse::<croner::Cron>().map(|_| text).map_err(|_| {
        Error::usage("is not a cron expression")
            .with_remedy("Give the minute, hour, day, month and weekday, as in \"0 3 * * *\".")
    })
}

fn zone_name(node: &Node) -> Result<String> {
    let name = node.text()?;
    // A machine with no time zone database cannot tell, and can still sync.
    if TimeZone::get(&name).is_ok() || tz::db().is_definitively_empty() {
        return Ok(name);
    }
    Err(Error::usage("names no time zone").with_remedy("Use an IANA name, such as \"Europe/Paris\"."))
}

/// A date or a time, bare or in quotes. With no offset it is in UTC.
pub(super) fn moment(node: &Node) -> Result<Timestamp> {
    let text = match node.value() {
        Some(Value::Datetime(bare)) => bare.value().to_string(),
        _ => node.text().unwrap_or_default().trim().to_owned(),
    };
    let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
    let wrong = |_| Error::usage("must be a date").with_remedy("Write it as 2024-01-31 or 2024-01-31T08:00:00Z.");
    text.parse::<Timestamp>().or_else(in_utc).map_err(wrong)
}
