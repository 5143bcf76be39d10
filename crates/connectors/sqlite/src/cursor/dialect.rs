//! A cursor's conditions in SQLite's SQL.

use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, Row, functions::FunctionFlags, types::ValueRef};
use waybill_relational::{Dialect, Mark};

use super::scale::{Class, Scale};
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

    /// A condition that all rows from the mark's floor on meet, and that SQLite answers from the columns' indexes.
    pub fn index_range(&self, mark: &Mark) -> Option<String> {
        let bounds = match self.scale {
            // Whatever its zone, a date starts with the floor's day, the one before, or a later one. Text that is no
            // date counts as NULL, and sorts after the dates or before those of this century.
            Scale::Dates => vec![format!(">= '{}'", day_before(mark.floor()?)?), "< '2000-'".to_owned()],
            _ if self.overrides_collations() => return None,
            _ => vec![format!(">= {}", self.value(mark.floor()?))],
        };
        let of_each = |bound| self.columns.iter().map(move |column| format!("{column} {bound}"));
        // For a column that cannot be NULL, SQLite turns `IS NULL` into a constant, which no index answers.
        let no_cursor = self.columns.last().map(|last| format!("{last} IS nullif(0, 0)"));
        let cases = bounds.iter().flat_map(of_each).chain(no_cursor);
        // Without the hints, SQLite takes each open range for a quarter of the table, and prefers a scan.
        Some(format!("({})", cases.map(|case| format!("likelihood({case}, 0.0001)")).collect::<Vec<_>>().join(" OR ")))
    }

    /// Several columns of text need one collation in common, and SQLite then uses no index.
    fn overrides_collations(&self) -> bool {
        self.scale == Scale::Plain(Some(Class::Text)) && self.columns.len() > 1
    }
}

fn day_before(floor: &str) -> Option<String> {
    let moment = Timestamp::from_microsecond(floor.strip_prefix('i')?.parse().ok()?).ok()?;
    Some(moment.checked_sub(SignedDuration::from_hours(24)).ok()?.strftime("%F").to_string())
}

impl Dialect for Sqlite {
    fn column(&self, name: &str) -> String {
        match self.scale {
            Scale::Dates => format!("{INSTANT}({})", quote(name)),
            _ if self.overrides_collations() => format!("{} COLLATE BINARY", quote(name)),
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
