//! Finds each column's real type from all of its values.

use rusqlite::{Connection, types::ValueRef};
use waybill_core::{Column, LogicalType, TableKind};

use crate::{
    declared,
    query::{Query, quote},
    values,
};

/// SQLite limits an expression's depth to 1,000.
const CONDITIONS_PER_STATEMENT: usize = 500;

/// How a column's values travel.
#[derive(Clone, Copy)]
pub struct Form {
    pub ty: LogicalType,
    /// Whether text goes in quotes, because it could be mistaken for a value of another kind.
    pub quotes_text: bool,
}

pub struct Survey {
    /// One for each column of the query's shape.
    pub forms: Vec<Form>,
    pub rows: Option<u64>,
}

/// Most columns hold what they declare. SQLite confirms that without handing their values over, so
/// only the rest, and those whose text must be parsed, are looked at here.
pub fn run(connection: &Connection, query: &Query) -> rusqlite::Result<Survey> {
    let columns = &query.shape.columns;
    let mut doubtful: Vec<usize> =
        (0..columns.len()).filter(|at| !query.definition.enforced.contains(&columns[*at].id)).collect();
    let conditions: Vec<String> = doubtful.iter().filter_map(|at| misfit_condition(&columns[*at])).collect();
    // A view's values need not have its columns' affinity.
    let is_stored = query.definition.table.kind == TableKind::Table;
    if is_stored && !any_row_meets(connection, query, &conditions)? {
        doubtful.retain(|at| misfit_condition(&columns[*at]).is_none());
    }

    let mut forms: Vec<Form> = columns.iter().map(|column| Form { ty: column.ty, quotes_text: false }).collect();
    if doubtful.is_empty() {
        let count = |sql: String| connection.query_one(&sql, [], |row| row.get(0).map(i64::cast_unsigned));
        return Ok(Survey { forms, rows: query.quick_count().map(count).transpose()? });
    }
    let watch = |at: &usize| Evidence::new(&columns[*at], query.shape.key.contains(&columns[*at].name));
    let mut evidence: Vec<Evidence> = doubtful.iter().map(watch).collect();
    let mut statement = connection.prepare(&query.select(doubtful.iter().map(|at| &columns[*at])))?;
    let (mut rows, mut count, mut scratch) = (statement.raw_query(), 0, Vec::new());
    while let Some(row) = rows.next()? {
        for (at, column) in evidence.iter_mut().enumerate() {
            column.see(query.encoding.decode(row.get_ref(at)?, &mut scratch));
        }
        count += 1;
    }
    doubtful.iter().zip(&evidence).for_each(|(at, column)| forms[*at] = column.form());
    Ok(Survey { forms, rows: Some(count) })
}

/// True of a stored value that the column's type may not hold, where no parsing is needed to tell.
///
/// Comparing is about twice as fast as `typeof`, and SQLite sorts numbers before text and text before
/// blobs. The `+` keeps the column's affinity out of the comparison. Only `typeof` leaves a large
/// blob unread.
fn misfit_condition(column: &Column) -> Option<String> {
    let name = quote(&column.name);
    let value = format!("+{name} COLLATE BINARY");
    Some(match declared::by_affinity(&column.source_type).filter(|ty| *ty == column.ty)? {
        LogicalType::Int64 => format!("{value} <> ({name} | 0)"),
        LogicalType::Float64 => format!("{value} >= ''"),
        LogicalType::Text => format!("{value} >= x''"),
        _ => format!("typeof({name}) NOT IN ('blob', 'null')"),
    })
}

fn any_row_meets(connection: &Connection, query: &Query, conditions: &[String]) -> rusqlite::Result<bool> {
    for some in conditions.chunks(CONDITIONS_PER_STATEMENT) {
        if connection.prepare(&query.any(&some.join(" OR ")))?.exists([])? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// What one column's values have shown so far.
#[derive(Default)]
struct Evidence {
    /// The types that hold them all, the best first.
    candidates: Vec<LogicalType>,
    is_key: bool,
    has_blob: bool,
    has_number: bool,
    has_text_like_blob: bool,
    has_text_like_number: bool,
}

impl Evidence {
    fn new(column: &Column, is_key: bool) -> Self {
        use LogicalType::{Bytes, Date, Float64, Int64, Timestamp, TimestampTz};
        let mut candidates = vec![column.ty];
        let times: &[_] =
            if matches!(column.ty, Date | Timestamp | TimestampTz) { &[Timestamp, TimestampTz] } else { &[] };
        candidates.extend(times.iter().chain(&[Int64, Float64, Bytes]).filter(|ty| **ty != column.ty));
        Self { candidates, is_key, ..Self::default() }
    }

    fn see(&mut self, value: ValueRef) {
        match value {
            ValueRef::Null => return,
            ValueRef::Integer(_) | ValueRef::Real(_) => self.has_number = true,
            ValueRef::Blob(_) => self.has_blob = true,
            ValueRef::Text(text) => {
                self.has_text_like_blob |= values::reads_as_blob(text);
                self.has_text_like_number |= self.is_key && values::reads_as_number(text);
            }
        }
        self.candidates.retain(|ty| values::fits(value, *ty));
    }

    /// `1` and `'1'` may both arrive as `1`, except in a key, where they are two rows.
    fn form(&self) -> Form {
        let ty = self.candidates.first().copied().unwrap_or(LogicalType::Text);
        let is_ambiguous = (self.has_blob && self.has_text_like_blob) || (self.has_number && self.has_text_like_number);
        Form { ty, quotes_text: is_ambiguous && ty == LogicalType::Text }
    }
}
