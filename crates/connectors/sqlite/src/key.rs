//! Whether a key is unique as its values travel.
//!
//! SQLite's word is not enough. It lets a primary key hold any number of NULLs, and tells `2024-02-29` from
//! `2024-02-29 00:00`.

use rusqlite::{
    Connection,
    functions::FunctionFlags,
    types::{Value, ValueRef},
};
use waybill_core::LogicalType;
use waybill_relational::{Rows, repeated_key_query};

use crate::{
    query::{Query, quote},
    survey::ColumnSurvey,
    values,
};

pub struct Key<'a> {
    query: &'a Query,
    /// Its columns' places in the shape, and what is known of each.
    columns: Vec<(usize, &'a ColumnSurvey)>,
}

impl<'a> Key<'a> {
    pub fn new(query: &'a Query, surveys: &'a [ColumnSurvey]) -> Self {
        let is_key = |at: usize| query.shape.key.contains(&query.shape.columns[at].name);
        Self { query, columns: surveys.iter().enumerate().filter(|(at, _)| is_key(*at)).collect() }
    }

    pub fn has_nulls(&self) -> bool {
        self.columns.iter().any(|(_, survey)| survey.has_nulls())
    }

    /// Whether it might repeat even if SQLite keeps it unique.
    pub fn is_in_doubt(&self) -> bool {
        self.columns.iter().any(|(_, survey)| survey.may_merge_values())
    }

    /// Whether any two of `rows` have one key.
    pub fn repeats(&self, connection: &Connection, rows: &Rows) -> rusqlite::Result<bool> {
        let key = self.expressions(connection)?.join(", ");
        connection.prepare(&format!("{} GROUP BY {key} HAVING count(*) > 1", rows.select("1")))?.exists([])
    }

    /// Whether one of `recent` has the key of another of `rows`.
    pub fn repeats_one_of(&self, connection: &Connection, rows: &Rows, recent: &Rows) -> rusqlite::Result<bool> {
        // SQLite looks several columns up in an index only if they stand bare.
        let plain = self.columns.iter().filter(|(_, survey)| !survey.may_merge_values());
        let plain = plain.map(|(at, _)| self.name(*at)).collect::<Vec<_>>().join(", ");
        let needs_help = self.columns.len() > 1 && !plain.is_empty();
        let rows = rows.and(needs_help.then(|| format!("({plain}) IN ({})", recent.select(&plain))));
        connection.prepare(&repeated_key_query(&self.expressions(connection)?, &rows, recent))?.exists([])
    }

    fn name(&self, at: usize) -> String {
        quote(&self.query.shape.columns[at].name)
    }

    /// A column stands for itself wherever it can, so that its index serves.
    fn expressions(&self, connection: &Connection) -> rusqlite::Result<Vec<String>> {
        let encoding = self.query.encoding;
        let expression = |(at, survey): &(usize, &ColumnSurvey)| {
            let column = self.name(*at);
            if !survey.may_merge_values() {
                return Ok(format!("{column} COLLATE BINARY"));
            }
            let (function, ty) = (format!("wb_key_{at}"), survey.form().ty);
            connection.create_scalar_function(&*function, 1, FunctionFlags::SQLITE_DETERMINISTIC, move |call| {
                Ok(comparable(encoding.decode(call.get_raw(0), &mut Vec::new()), ty))
            })?;
            Ok(format!("{function}({})", encoding.expression(column)))
        };
        self.columns.iter().map(expression).collect()
    }
}

/// Equal for values that travel as one. It is never NULL, which would equal nothing.
fn comparable(value: ValueRef, ty: LogicalType) -> Value {
    let travelled = match (value, ty) {
        (_, LogicalType::Timestamp | LogicalType::TimestampTz) => {
            values::timestamp(value, ty == LogicalType::TimestampTz).map(Value::Integer)
        }
        (_, LogicalType::Decimal { precision, scale }) => {
            values::decimal(value, precision, scale).map(|units| Value::Text(units.to_string()))
        }
        (ValueRef::Null, _) => None,
        (ValueRef::Integer(number), _) => Some(Value::Integer(number)),
        (ValueRef::Real(number), _) => Some(Value::Real(number)),
        (ValueRef::Text(bytes), _) => String::from_utf8(bytes.to_vec()).ok().map(Value::Text),
        (ValueRef::Blob(bytes), _) => Some(Value::Blob([&[0], bytes].concat())),
    };
    travelled.unwrap_or(Value::Blob(Vec::new()))
}
