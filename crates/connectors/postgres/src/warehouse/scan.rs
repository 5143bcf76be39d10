//! Reads rows back with the source's own decoder, so that equal values come out equal.

use arrow::{array::AsArray, datatypes::Int64Type};
use async_trait::async_trait;
use waybill_core::{
    Column, LogicalType, Result, SCOPE_COLUMN,
    destination::Field,
    source::{Batch, Sink},
};
use waybill_sql::{Dialect, Scan};

use super::{errors::Answer, line::Line, setup::Setup};
use crate::{
    decode::Decoder,
    sql::{identifier, list},
};

/// A transaction must be open.
pub async fn run(line: &mut Line, setup: &Setup, scan: Scan<'_>, sink: &mut dyn Sink) -> Answer<()> {
    let (dialect, scope) = (&setup.dialect, Field::new(SCOPE_COLUMN, LogicalType::Int64));
    let named = scan.columns.iter().map(|field| (field, identifier(&field.name)));
    let (mut columns, mut codecs, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for (id, (field, value)) in (0..).zip(named.chain([(&scope, scan.scope.to_owned())])) {
        let source_type = dialect.column_type(field);
        let codec = dialect.stored_type(field).codec(field.ty, setup.has_infinite_intervals);
        // The cast costs nothing, unless somebody has changed the type. Its bytes would then be misread.
        values.push(codec.select(&format!("CAST({value} AS {source_type})")));
        codecs.push(codec);
        columns.push(Column { id, name: field.name.clone(), ty: field.ty, source_type, native: None });
    }
    let query = format!("SELECT {} FROM {} WHERE {}", list(values), dialect.table(scan.table), scan.condition);
    sink.origin(query.clone());
    // Workers would only pass the rows through a queue, to the one process that sends them.
    line.run("SET LOCAL max_parallel_workers_per_gather = 0").await?;

    let mut sink = Scoped(sink);
    line.copy_out(&query, async |copy| Ok(Decoder::new(&columns, &codecs).pour(copy, &mut sink).await?)).await
}

/// Makes each batch's last column its scopes.
struct Scoped<'a>(&'a mut dyn Sink);

#[async_trait]
impl Sink for Scoped<'_> {
    fn origin(&mut self, request: String) {
        self.0.origin(request);
    }

    async fn write(&mut self, mut batch: Batch) -> Result<()> {
        batch.scopes = batch.columns.pop().and_then(|scopes| scopes.as_primitive_opt::<Int64Type>().cloned());
        self.0.write(batch).await
    }
}
