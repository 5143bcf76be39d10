//! The SQL of the method `cursor`.

use std::time::Duration;

use jiff::Timestamp;
use waybill_core::{LogicalType, Shape, settings::TableSettings};

use crate::{Mark, Rows};

/// How much older than its commit a date or time may be, unless the user or the source knows better. It covers an
/// application that reads its own clock before it starts the transaction.
pub const DEFAULT_LOOKBACK: Duration = Duration::from_secs(60);

/// A value with no time zone may be from any clock, and none is further behind UTC than this. That also covers the
/// hour that comes twice in autumn.
const FURTHEST_ZONE_BEHIND: Duration = Duration::from_secs(12 * 60 * 60);

/// How one database spells the pieces of a cursor's conditions.
pub trait Dialect {
    /// The expression that a cursor's column is compared and ordered by. As a rule that is its quoted name.
    fn column(&self, name: &str) -> String;

    /// An expression for the text of a cursor's value, from which [`value`](Self::value) gets it back exactly.
    fn spell(&self, expression: &str) -> String;

    /// The cursor's value that has this text.
    fn value(&self, spelling: &str) -> String;

    /// A moment, to be compared with a cursor of dates or times. Those with no time zone count as UTC.
    fn instant(&self, moment: Timestamp) -> String;
}

/// A table's cursor: the first of some columns that is not NULL.
///
/// A reading [resumes](Self::resume) its [`Mark`], asks for the [highest](Self::highest) value, and then reads the
/// [recent](Self::recent) rows or the [whole](Self::whole).
#[derive(Clone, Debug)]
pub struct Cursor<D> {
    dialect: D,
    /// The columns' names and types.
    columns: Vec<(String, String)>,
    since: Option<Timestamp>,
    /// `None` unless it is of dates or times.
    lookback: Option<Duration>,
}

impl<D: Dialect> Cursor<D> {
    /// The shape's cursor, if it has one.
    pub fn new(dialect: D, shape: &Shape, settings: &TableSettings, default_lookback: Duration) -> Option<Self> {
        let named = |name: &String| shape.columns.iter().find(|column| column.name == *name);
        let columns: Vec<_> = shape.cursor.iter().filter_map(named).collect();
        let has_zone = columns.iter().all(|column| column.ty == LogicalType::TimestampTz);
        let slack = if has_zone { Duration::ZERO } else { FURTHEST_ZONE_BEHIND };
        let is_dated = TableSettings::reads_by_date(shape);
        (!columns.is_empty()).then(|| Self {
            dialect,
            columns: columns.iter().map(|column| (column.name.clone(), column.source_type.clone())).collect(),
            since: settings.since.filter(|_| is_dated),
            lookback: is_dated.then(|| settings.lookback.unwrap_or(default_lookback).saturating_add(slack)),
        })
    }

    /// The mark of a table that has not been read.
    pub fn start(&self) -> Mark {
        let lookback_seconds = self.lookback.unwrap_or_default().as_secs();
        Mark { columns: self.columns.clone(), lookback_seconds, floor: None, candidate: None }
    }

    /// The last reading's mark, unless it is of another cursor or looked back less far. Without it, the source
    /// cannot give the recent rows.
    pub fn resume(&self, last: &Mark) -> Option<Mark> {
        let start = self.start();
        (last.columns == start.columns && last.lookback_seconds >= start.lookback_seconds)
            .then(|| Mark { lookback_seconds: start.lookback_seconds, ..last.clone() })
    }

    /// Whether a floor was too high if [`highest`](Self::highest) finds nothing from there on. The cursor may then
    /// have started again, as the ids of an emptied table do, and the reading goes on from [`start`](Self::start).
    pub fn can_start_again(&self) -> bool {
        self.lookback.is_none()
    }

    /// A row's cursor.
    pub fn expression(&self) -> String {
        match &self.expressions()[..] {
            [only] => only.clone(),
            several => format!("coalesce({})", several.join(", ")),
        }
    }

    /// The rows of a whole read: those that `since` lets through, and those with no cursor.
    pub fn whole(&self, rows: &Rows) -> Rows {
        rows.and(self.since.map(|since| self.at_least_or_null(&self.dialect.instant(since))))
    }

    /// Those of the [whole](Self::whole) that may have changed since the reading that left `mark`: all from its floor
    /// on, ties too, and all with no cursor.
    pub fn recent(&self, rows: &Rows, mark: &Mark) -> Rows {
        self.whole(rows).and(mark.floor().map(|floor| self.at_least_or_null(&self.dialect.value(floor))))
    }

    /// A query that gives the spelling of the next [`Candidate`](crate::Candidate), or no row.
    ///
    /// Dates and times within the look-back of `now` are passed over, and so are those in the future.
    pub fn highest(&self, rows: &Rows, mark: &Mark, now: Timestamp) -> String {
        let cursor = self.expression();
        let ceiling = self.lookback.map(|lookback| match now.checked_sub(lookback) {
            Ok(ceiling) if ceiling >= Timestamp::UNIX_EPOCH => format!("{cursor} <= {}", self.dialect.instant(ceiling)),
            _ => "0 = 1".to_owned(),
        });
        let floor = mark.floor().map(|floor| self.dialect.value(floor));
        // For one column, a plain bound is what makes an index scan start and stop in the right places.
        let floor = floor.map(|floor| match self.columns.len() {
            1 => format!("{cursor} >= {floor}"),
            _ => self.at_least_or_null(&floor),
        });
        let rows = rows.and([format!("{cursor} IS NOT NULL")]).and(floor).and(ceiling);
        let top = rows.select(&format!("{cursor} AS highest"));
        format!("SELECT {} FROM ({top} ORDER BY 1 DESC LIMIT 1) AS candidate", self.dialect.spell("highest"))
    }

    fn expressions(&self) -> Vec<String> {
        self.columns.iter().map(|(name, _)| self.dialect.column(name)).collect()
    }

    /// With several columns it says the same thing twice: for an index on their `coalesce`, and for one on each.
    fn at_least_or_null(&self, bound: &str) -> String {
        let whole = format!("({0} >= {bound} OR {0} IS NULL)", self.expression());
        let columns = self.expressions();
        if columns.len() == 1 {
            return whole;
        }
        let (mut nulls, mut cases) = (Vec::new(), Vec::new());
        for column in columns {
            cases.push([&nulls[..], &[format!("{column} >= {bound}")]].concat().join(" AND "));
            nulls.push(format!("{column} IS NULL"));
        }
        format!("{whole} AND ({} OR {})", cases.join(" OR "), nulls.join(" AND "))
    }
}

#[cfg(test)]
mod tests {
    use waybill_core::{Column, Table, TableId, TableKind, settings::Method};

    use super::*;
    use crate::Candidate;

    struct Plain;

    impl Dialect for Plain {
        fn column(&self, name: &str) -> String {
            name.to_owned()
        }

        fn spell(&self, expression: &str) -> String {
            format!("text({expression})")
        }

        fn value(&self, spelling: &str) -> String {
            spelling.to_owned()
        }

        fn instant(&self, moment: Timestamp) -> String {
            moment.to_string()
        }
    }

    fn cursor(names: &[&str], settings: TableSettings) -> Cursor<Plain> {
        let types = [("id", LogicalType::Int64), ("at", LogicalType::TimestampTz), ("local", LogicalType::Timestamp)];
        let columns =
            types.map(|(name, ty)| Column { id: 0, name: name.into(), ty, source_type: ty.to_string(), native: None });
        let table = Table {
            id: TableId::new("t"),
            kind: TableKind::Table,
            incarnation: None,
            columns: columns.into(),
            key: vec!["id".into()],
            estimated_rows: None,
        };
        let cursor = names.iter().map(ToString::to_string).collect();
        let settings = TableSettings { method: Method::Cursor, cursor, ..settings };
        Cursor::new(Plain, &settings.shape(&table).unwrap(), &settings, DEFAULT_LOOKBACK).unwrap()
    }

    fn at_floor(cursor: &Cursor<Plain>, floor: &str) -> Mark {
        cursor.start().advanced(Some(Candidate { value: floor.to_owned(), awaited: Vec::new() }), |_| true)
    }

    #[test]
    fn recent_rows_include_ties_and_nulls_and_fall_back() {
        let recent = |names| {
            let cursor = cursor(names, TableSettings::default());
            cursor.recent(&Rows::of("t"), &at_floor(&cursor, "F")).select("*")
        };
        assert_eq!(recent(&["id"]), "SELECT * FROM t WHERE (id >= F OR id IS NULL)");
        assert_eq!(
            recent(&["at", "local"]),
            "SELECT * FROM t WHERE (coalesce(at, local) >= F OR coalesce(at, local) IS NULL) \
             AND (at >= F OR at IS NULL AND local >= F OR at IS NULL AND local IS NULL)"
        );
    }

    #[test]
    fn since_applies_to_dates_only() {
        let settings = TableSettings { since: Some(Timestamp::UNIX_EPOCH), ..TableSettings::default() };
        let whole = |name| cursor(&[name], settings.clone()).whole(&Rows::of("t")).select("*");
        assert_eq!(whole("at"), "SELECT * FROM t WHERE (at >= 1970-01-01T00:00:00Z OR at IS NULL)");
        assert_eq!(whole("id"), "SELECT * FROM t");
    }

    #[test]
    fn a_candidate_stays_behind_the_clock() {
        let highest = |name, lookback| {
            let cursor = cursor(&[name], TableSettings { lookback, ..TableSettings::default() });
            cursor.highest(&Rows::of("t"), &cursor.start(), "2024-05-01T13:00:00Z".parse().unwrap())
        };
        assert!(highest("at", None).contains("at <= 2024-05-01T12:59:00Z"));
        assert!(highest("local", None).contains("local <= 2024-05-01T00:59:00Z"));
        assert!(highest("at", Some(Duration::MAX)).contains("0 = 1"));
        assert!(!highest("id", None).contains("<="));
    }

    #[test]
    fn a_mark_holds_for_the_same_cursor_and_no_longer_a_lookback() {
        let looking = |name, seconds| {
            cursor(&[name], TableSettings { lookback: Some(Duration::from_secs(seconds)), ..TableSettings::default() })
        };
        let mark = at_floor(&looking("at", 60), "F");
        assert_eq!(looking("at", 30).resume(&mark).unwrap().floor(), Some("F"));
        assert_eq!(looking("at", 90).resume(&mark), None);
        assert_eq!(looking("id", 60).resume(&mark), None);
    }
}
