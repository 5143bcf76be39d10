//! A cursor's conditions in SQLite's SQL.

use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, Row, functions::FunctionFlags, types::ValueRef};
use waybill_relational::{Dialect, Mark};

use super::scale::Scale;
use crate::{
    encoding::Encoding,
    query::{Query, quote},
    values,
};

/// The SQL function for [`values::instant`]. SQLite's own round to milliseconds, know fewer spellings of a zone, and
/// make a time of `now`.
pub const INSTANT: &str = "wb_instant";

pub fn register_functions(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function(INSTANT, 1, flags, |call| Ok(values::instant(call.get_raw(0))))
}

#[derive(Clone)]
pub struct Sqlite {
    scale: Scale,
    encoding: Encoding,
    /// The cursor's quoted columns.
    columns: Vec<String>,
}

impl Sqlite {
    pub fn new(scale: Scale, query: &Query) -> Self {
        Self { scale, encoding: query.encoding, columns: query.shape.cursor.iter().map(|name| quote(name)).collect() }
    }

    /// The spelling of a row's first value, which [`Dialect::spell`] selected: its class's letter, and the value.
    ///
    /// Text ends before anything that SQL cannot quote. That only lowers it, which is safe for a floor.
    pub fn spelling(&self, row: &Row) -> rusqlite::Result<String> {
        Ok(match self.encoding.decode(row.get_ref(0)?, &mut Vec::new()) {
            ValueRef::Null => String::new(),
            ValueRef::Integer(number) => format!("i{number}"),
            ValueRef::Real(number) => format!("r{number:e}"),
            ValueRef::Blob(bytes) => format!("b{}", hex::encode(bytes)),
            ValueRef::Text(bytes) => {
                let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
                format!("t{}", valid.split('\0').next().unwrap_or_default())
            }
        })
    }

    /// A condition that the columns' indexes can answer, and that all rows from the mark's floor on meet. Only dates
    /// as text need one, since they are compared through a function.
    ///
    /// Whatever its zone, such a date starts with the floor's day, the one before, or a later one. Text that is no
    /// date counts as NULL, and sorts after the dates or before those of this century.
    pub fn index_range(&self, mark: &Mark) -> Option<String> {
        let micros = mark.floor().filter(|_| self.scale == Scale::Dates)?.strip_prefix('i')?.parse().ok()?;
        let day_before = Timestamp::from_microsecond(micros).ok()?.checked_sub(SignedDuration::from_hours(24)).ok()?;
        let day = day_before.strftime("%F").to_string();
        let each = |condition: &str| self.columns.iter().map(|column| format!("{column} {condition}")).collect();
        let [later, odd, nulls]: [Vec<_>; 3] = [&*format!(">= '{day}'"), "< '2000-'", "IS NULL"].map(each);
        // Without the hints, SQLite takes each open range for a quarter of the table, and prefers a scan.
        let ranges: Vec<_> = later.iter().chain(&odd).map(|range| format!("likelihood({range}, 0.0001)")).collect();
        Some(format!("({} OR {})", ranges.join(" OR "), nulls.join(" AND ")))
    }
}

impl Dialect for Sqlite {
    /// A single column keeps its collation, as its index does. Several need one in common.
    fn column(&self, name: &str) -> String {
        match self.scale {
            Scale::Dates => format!("{INSTANT}({})", quote(name)),
            _ if self.columns.len() > 1 => format!("{} COLLATE BINARY", quote(name)),
            _ => quote(name),
        }
    }

    fn spell(&self, expression: &str) -> String {
        self.encoding.expression(expression.to_owned())
    }

    /// What cannot be read gives a value below all others. A real is lowered by its last bit, since SQLite does not
    /// promise to parse one exactly.
    fn value(&self, spelling: &str) -> String {
        let literal = || match spelling.split_at_checked(1)? {
            ("i", digits) => digits.parse::<i64>().ok().map(|number| number.to_string()),
            ("r", digits) => {
                let lowered = digits.parse().map(f64::next_down).ok()?;
                lowered.is_finite().then(|| format!("{lowered:e}"))
            }
            ("b", digits) => hex::decode(digits).ok().map(|_| format!("x'{digits}'")),
            ("t", text) => Some(format!("'{}'", text.replace('\'', "''"))),
            _ => None,
        };
        literal().unwrap_or_else(|| "-9e999".to_owned())
    }

    fn instant(&self, moment: Timestamp) -> String {
        match self.scale {
            Scale::Times(unit) => unit.number(moment),
            _ => moment.as_microsecond().to_string(),
        }
    }
}
