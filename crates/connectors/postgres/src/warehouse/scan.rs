//! Reads rows back with the source's own decoder, so that equal values come out equal.

use arrow::{array::AsArray, datatypes::Int64Type};
use waybill_core::{
    Column, LogicalType, SCOPE_COLUMN,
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

    let mut decoder = Decoder::new(&columns, &codecs);
    line.copy_out(&query, async |mut copy| {
        while let Some(mut rows) = copy.rows().await? {
            let mut rest = &mut rows[..];
            while !rest.is_empty() {
                let taken = decoder.decode(rest)?;
                rest = &mut rest[taken..];
                if decoder.is_full() {
                    sink.write(with_scopes(decoder.finish()?)).await?;
                }
            }
        }
        if !decoder.is_empty() {
            sink.write(with_scopes(decoder.finish()?)).await?;
        }
        Ok(())
    })
    .await
}

fn with_scopes(mut batch: Batch) -> Batch {
    batch.scopes = batch.columns.pop().and_then(|scopes| scopes.as_primitive_opt::<Int64Type>().cloned());
    batch
}
