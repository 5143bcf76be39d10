//! The method `cursor`, in PostgreSQL's terms.

use std::{ops::Deref, time::Duration};

use jiff::Timestamp;
use waybill_core::{LogicalType, Shape, settings::TableSettings};
use waybill_relational::{Cursor, DEFAULT_LOOKBACK, Dialect, Mark, Rows, repeated_key, repeated_key_query};

use super::{
    hold::first,
    plan::{Plan, bad_setting},
    record::Inheritance,
    scopes::Scheme,
};
use crate::{
    connection::Wire,
    failure::Outcome,
    sql::{identifier, list, literal},
};

/// A standby learns of a transaction only once that has written, which may be long after it read the clock.
const STANDBY_LOOKBACK: Duration = Duration::from_secs(60 * 60);
/// These have values above every number, which would be a floor that nothing passes.
const TYPES_WITH_NAN: [&str; 3] = ["real", "double precision", "numeric"];

/// The type of a cursor's values.
pub struct Typed(String);

impl Dialect for Typed {
    fn column(&self, name: &str) -> String {
        identifier(name)
    }

    fn spell(&self, expression: &str) -> String {
        format!("pg_catalog.concat({expression})")
    }

    fn value(&self, spelling: &str) -> String {
        format!("CAST({} AS {})", literal(spelling), self.0)
    }

    fn instant(&self, moment: Timestamp) -> String {
        format!("timestamp with time zone '{moment}'")
    }
}

/// A cursor that the server has agreed to order by.
pub struct TableCursor {
    cursor: Cursor<Typed>,
    has_nan: bool,
}

impl Deref for TableCursor {
    type Target = Cursor<Typed>;

    fn deref(&self) -> &Self::Target {
        &self.cursor
    }
}

impl TableCursor {
    /// The shape's cursor, if it has one.
    pub async fn new(
        wire: &mut Wire,
        shape: &Shape,
        settings: &TableSettings,
        rows: &Rows,
        is_standby: bool,
    ) -> Outcome<Option<Self>> {
        if shape.cursor.is_empty() {
            return Ok(None);
        }
        // Beside a NULL, a domain becomes its base type. That has no length or precision to cut a value to.
        let value = format!("coalesce({}, NULL)", list(shape.cursor.iter().map(|name| identifier(name))));
        let none = rows.and([format!("{value} >= {value}"), "false".to_owned()]).select(&value);
        let sql = format!("SELECT pg_catalog.format_type(pg_catalog.pg_typeof(({none} ORDER BY 1)), -1)");
        let [types] = wire.query(&sql).await.map_err(|failure| {
            let complaint = format!("the cursor ({}) has no order", shape.cursor.join(", "));
            bad_setting(failure, &complaint, "Choose columns of one ordered type, such as a timestamp or an integer.")
        })?;
        let type_name: String = first(&types)?.get(0)?;
        let (has_nan, lookback) =
            (TYPES_WITH_NAN.contains(&&*type_name), if is_standby { STANDBY_LOOKBACK } else { DEFAULT_LOOKBACK });
        Ok(Cursor::new(Typed(type_name), shape, settings, lookback).map(|cursor| Self { cursor, has_nan }))
    }

    /// The value that may become the floor. It lowers `mark` if the cursor has started again.
    pub async fn highest(&self, wire: &mut Wire, plan: &Plan, mark: &mut Option<Mark>) -> Outcome<Option<String>> {
        let is_number = format!("CAST({} AS text) NOT IN ('NaN', 'Infinity')", self.expression());
        let rows = plan.rows.and(self.has_nan.then_some(is_number));
        loop {
            let from = mark.clone().unwrap_or_else(|| self.start());
            let found = wire.query_table(&self.cursor.highest(&rows, &from, plan.moment.time)).await?;
            if !found.is_empty() || from.floor().is_none() || !self.can_start_again() {
                // Text that is not UTF-8 cannot be remembered, so the floor stays where it is.
                return Ok(found.first().and_then(|row| row.get(0).ok()));
            }
            *mark = Some(self.start());
        }
    }

    /// The rows that may have changed. It checks their keys, and readies the transaction to read them.
    pub async fn prepare_recent(&self, wire: &mut Wire, plan: &Plan, inherited: &Inheritance) -> Outcome<Rows> {
        let (shape, mark) = (&plan.shape, inherited.mark.clone().unwrap_or_else(|| self.start()));
        let window = self.recent(&plan.rows, &mark);
        let unseen = window.and(inherited.unseen.clone());
        let rows = match shape.key.is_empty() && inherited.unseen.is_some() {
            // Equal rows can only be counted if all of a cursor value's come together.
            true => {
                let cursor = self.expression();
                // The offset keeps the planner from walking the index from its start, in the hope of an early match.
                let lowest =
                    format!("SELECT * FROM ({} OFFSET 0) AS unseen ORDER BY 1 LIMIT 1", unseen.select(&cursor));
                window.and([format!("({cursor} >= ({lowest}) OR {cursor} IS NULL)")])
            }
            false => unseen,
        };

        if !shape.key.is_empty() && !shape.is_key_enforced {
            let query = repeated_key_query(&key_as_it_travels(plan), &plan.whole(), &rows);
            if !wire.query_table(&query).await?.is_empty() {
                return Err(repeated_key(shape).into());
            }
        }
        // Without statistics, the planner takes a third of the table to be above the floor, and passes the index by.
        if mark.floor().is_some() && !plan.is_filtered && matches!(plan.scheme, Scheme::Pages(_)) {
            wire.execute("SET LOCAL enable_seqscan = off").await?;
        }
        Ok(rows)
    }
}

fn key_as_it_travels(plan: &Plan) -> Vec<String> {
    let key = plan.shape.columns.iter().zip(&plan.codecs).filter(|(column, _)| plan.shape.key.contains(&column.name));
    key.map(|(column, codec)| match (codec.select(&identifier(&column.name)), column.ty) {
        (field, LogicalType::Json) => format!("CAST({field} AS text)"),
        (field, _) => field,
    })
    .collect()
}
