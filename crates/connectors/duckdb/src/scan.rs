//! Reads a table back as a source would give it.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, StructArray},
    compute::{cast, concat},
    datatypes::Int64Type,
    error::ArrowError,
};
use waybill_core::{Context, LogicalType, Result, destination::Field, source::Batch};
use waybill_sql::{Dialect, Scan};

use crate::dialect::DuckDialect;

/// DuckDB gives 2,048 rows at a time.
pub(crate) const CHUNKS_PER_BATCH: usize = 8;

pub(crate) fn query(dialect: &DuckDialect, scan: Scan<'_>) -> String {
    let value = |column: &Field| {
        let name = dialect.name(&column.name);
        match column.ty {
            // Arrow's own interval counts nanoseconds, which overflow.
            LogicalType::Interval => format!(
                "CASE WHEN {name} IS NOT NULL THEN {{months: CAST(year({name}) * 12 + month({name}) AS INTEGER), \
                 days: CAST(day({name}) AS INTEGER), \
                 micros: (hour({name}) * 60 + minute({name})) * 60000000 + microsecond({name})}} END"
            ),
            LogicalType::Uuid => format!("CAST({name} AS BLOB)"),
            _ => name,
        }
    };
    let values: Vec<_> = scan.columns.iter().map(value).chain([format!("CAST({} AS BIGINT)", scan.scope)]).collect();
    format!("SELECT {} FROM {} WHERE {}", values.join(", "), dialect.table(scan.table), scan.condition)
}

/// Joins chunks of the query's result.
pub(crate) fn batch(columns: &[Field], chunks: &[StructArray]) -> Result<Batch> {
    let whole = |at: usize| concat(&chunks.iter().map(|chunk| &**chunk.column(at)).collect::<Vec<_>>());
    let batch = || {
        let arrays = columns.iter().enumerate().map(|(at, column)| as_logical(&whole(at)?, column.ty));
        let scopes = whole(columns.len())?.as_primitive::<Int64Type>().clone();
        let (rows, scopes) = (scopes.len(), Some(scopes));
        Ok::<_, ArrowError>(Batch { columns: arrays.collect::<Result<_, _>>()?, rows, scopes, odd_values: Vec::new() })
    };
    batch().context("cannot read the warehouse's rows")
}

fn as_logical(array: &ArrayRef, ty: LogicalType) -> Result<ArrayRef, ArrowError> {
    match array.as_struct_opt() {
        Some(members) => {
            let (fields, nulls) = (LogicalType::interval_fields(), members.nulls().cloned());
            Ok(Arc::new(StructArray::try_new(fields, members.columns().to_vec(), nulls)?))
        }
        None => cast(array, &ty.arrow()),
    }
}
