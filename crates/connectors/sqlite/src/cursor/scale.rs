//! What a cursor's values are. SQLite has no type for dates, so a declaration does not tell.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use waybill_core::{Error, LogicalType, Result, Shape, settings::TableSettings};
use waybill_relational::Rows;

use super::dialect::INSTANT;
use crate::{
    errors::Explain,
    query::{Query, quote},
    values,
};

/// Lower numbers are taken for a counter's. This is the start of the year 2000.
const EARLIEST_TIME: Timestamp = Timestamp::constant(946_684_800, 0);
const JULIAN_DAY_OF_EPOCH: f64 = 2_440_587.5;
/// How many of the highest values that start with a digit may fail to be dates.
const TEXTS_TRIED: u32 = 100;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    /// Values of one class, in SQLite's own order.
    Plain(Option<Class>),
    /// Dates and times as text, whose order as text is right only from day to day.
    Dates,
    /// Numbers that look like times. A wrong guess only keeps the floor lower than it need be.
    Times(Unit),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Number,
    Text,
    Blob,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    JulianDays,
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl Unit {
    /// Those that give the lowest numbers come first, so that a column with several gets a floor below them all.
    const ALL: [Self; 5] = [Self::JulianDays, Self::Seconds, Self::Milliseconds, Self::Microseconds, Self::Nanoseconds];

    pub fn number(self, moment: Timestamp) -> String {
        match self {
            Self::JulianDays => (moment.as_second() as f64 / 86_400.0 + JULIAN_DAY_OF_EPOCH).to_string(),
            Self::Seconds => moment.as_second().to_string(),
            Self::Milliseconds => moment.as_millisecond().to_string(),
            Self::Microseconds => moment.as_microsecond().to_string(),
            Self::Nanoseconds => moment.as_nanosecond().to_string(),
        }
    }
}

impl Scale {
    /// Each of its questions takes a few steps in the column's index.
    pub fn find(connection: &Connection, query: &Query, settings: &TableSettings, now: Timestamp) -> Result<Self> {
        let probe = Probe { connection, query };
        let is_declared_date = TableSettings::reads_by_date(&query.shape);
        let scale = match probe.class()? {
            Some(Class::Text) if probe.has_dates().explain()? => Self::Dates,
            None if is_declared_date => Self::Dates,
            class @ Some(Class::Number) => probe.unit(now).explain()?.map_or(Self::Plain(class), Self::Times),
            class => Self::Plain(class),
        };
        let refuse = |cause: &str, remedy: &str| Err(problem(query, cause, remedy));
        let (has_since, has_lookback) = (settings.since.is_some(), settings.lookback.is_some());
        match scale {
            Self::Plain(Some(Class::Text)) if is_declared_date => refuse(
                "holds dates that are not spelled like `2024-02-29 04:05:06`, so their order is not known",
                "Choose another cursor",
            ),
            Self::Plain(_) if is_declared_date && (has_since || has_lookback) => refuse(
                "holds nothing that is known to be a time, so `since` and `lookback` cannot apply",
                "Remove them, and choose rows with `where`",
            ),
            Self::Times(_) if has_since => refuse(
                "holds times as numbers, and `since` does not guess their unit",
                "In its place set `where`, such as `updated_at >= unixepoch('2024-01-01')`",
            ),
            _ => Ok(scale),
        }
    }

    /// The shape with the types that the cursor's columns are compared as, whatever they travel as.
    pub fn as_types(self, shape: &Shape) -> Shape {
        let mut shape = shape.clone();
        for column in &mut shape.columns {
            column.ty = match self {
                Self::Plain(_) => LogicalType::Text,
                Self::Dates if values::is_dated(column.ty) => column.ty,
                Self::Dates | Self::Times(Unit::JulianDays) => LogicalType::Timestamp,
                Self::Times(_) => LogicalType::TimestampTz,
            };
        }
        shape
    }
}

fn problem(query: &Query, cause: &str, remedy: &str) -> Error {
    Error::failed(format!("the cursor `{}` {cause}", query.shape.cursor.join("`, `")))
        .with_remedy(format!("{remedy}; or use `method = \"auto\"`, which needs no cursor."))
}

struct Probe<'a> {
    connection: &'a Connection,
    query: &'a Query,
}

impl Probe<'_> {
    /// SQLite sorts all numbers before all text, so a floor of one class would hide or let through all of another.
    /// The filter comes in only if it must, since it can make the index of no use.
    fn class(&self) -> Result<Option<Class>> {
        for rows in [self.query.unfiltered(), self.query.rows()] {
            let mut classes = self.classes(&rows).explain()?;
            if classes.len() <= 1 {
                return Ok(classes.pop_first());
            }
        }
        let cause = "holds more than one of numbers, text and blobs, which have no common order";
        Err(problem(self.query, cause, "Store its values in one way"))
    }

    fn classes(&self, rows: &Rows) -> rusqlite::Result<BTreeSet<Class>> {
        let mut classes = BTreeSet::new();
        for (name, end) in self.query.shape.cursor.iter().flat_map(|name| [(name, "min"), (name, "max")]) {
            let sql = rows.select(&format!("typeof({end}({}))", quote(name)));
            classes.extend(match &*self.connection.query_one(&sql, [], |row| row.get::<_, String>(0))? {
                "null" => None,
                "text" => Some(Class::Text),
                "blob" => Some(Class::Blob),
                _ => Some(Class::Number),
            });
        }
        Ok(classes)
    }

    fn has_dates(&self) -> rusqlite::Result<bool> {
        self.any(|column| {
            let led_by_digit = self.query.unfiltered().and([format!("{column} >= '1000-' AND {column} < ':'")]);
            let values = led_by_digit.select(&format!("{column} AS value"));
            format!("SELECT 1 FROM ({values} ORDER BY 1 DESC LIMIT {TEXTS_TRIED}) WHERE {INSTANT}(value) IS NOT NULL")
        })
    }

    /// The first unit in which some value lies in the recent past. A cursor that is the whole key is an id.
    fn unit(&self, now: Timestamp) -> rusqlite::Result<Option<Unit>> {
        let shape = &self.query.shape;
        if shape.cursor == shape.key && !TableSettings::reads_by_date(shape) {
            return Ok(None);
        }
        for unit in Unit::ALL {
            let (from, to) = (unit.number(EARLIEST_TIME), unit.number(now));
            // Counters do reach the two and a half million of a Julian day, but not as reals.
            let kind = if unit == Unit::JulianDays { "= 'real'" } else { "IS NOT NULL" };
            let within = |column: &str| format!("{column} BETWEEN {from} AND {to} AND typeof({column}) {kind}");
            if self.any(|column| self.query.unfiltered().and([within(column)]).select("1"))? {
                return Ok(Some(unit));
            }
        }
        Ok(None)
    }

    /// Whether the statement for any of the cursor's columns gives a row.
    fn any(&self, statement: impl Fn(&str) -> String) -> rusqlite::Result<bool> {
        for name in &self.query.shape.cursor {
            if self.connection.prepare(&statement(&quote(name)))?.exists([])? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
