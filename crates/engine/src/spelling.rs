//! Any value as text, spelled as PostgreSQL and DuckDB would read it back.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, StringArray},
    compute::cast,
    datatypes::{DataType, Date32Type, Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType},
    error::ArrowError,
};
use waybill_core::{LogicalType, source::Batch, text};

/// Spells an array of type `ty`. NULL stays NULL.
pub(crate) fn spell(array: &ArrayRef, ty: LogicalType) -> Result<ArrayRef, ArrowError> {
    let each = |spell: &dyn Fn(usize) -> String| -> Result<ArrayRef, ArrowError> {
        Ok(Arc::new((0..array.len()).map(|at| array.is_valid(at).then(|| spell(at))).collect::<StringArray>()))
    };
    // A destination gives its infinite times back as the type's extremes.
    let endless = |value: i64, most: i64| {
        (value.unsigned_abs() == most.unsigned_abs())
            .then(|| if value < 0 { "-infinity" } else { "infinity" }.to_owned())
    };
    let timestamp = |at, zone| {
        let micros = array.as_primitive::<TimestampMicrosecondType>().value(at);
        endless(micros, i64::MAX).unwrap_or_else(|| text::timestamp(micros.into(), zone))
    };
    match ty {
        LogicalType::Bytes => each(&|at| text::bytes(array.as_binary::<i32>().value(at))),
        LogicalType::Date => each(&|at| {
            let days = array.as_primitive::<Date32Type>().value(at).into();
            endless(days, i32::MAX.into()).unwrap_or_else(|| text::date(days))
        }),
        LogicalType::Time => each(&|at| text::time(array.as_primitive::<Time64MicrosecondType>().value(at) as u64)),
        LogicalType::Timestamp => each(&|at| timestamp(at, "")),
        LogicalType::TimestampTz => each(&|at| timestamp(at, "+00")),
        LogicalType::Uuid => each(&|at| {
            let hex = text::bytes(array.as_fixed_size_binary().value(at));
            [&hex[2..10], &hex[10..14], &hex[14..18], &hex[18..22], &hex[22..]].join("-")
        }),
        LogicalType::Interval => each(&|at| {
            let members = array.as_struct().columns();
            let [months, days] = [0, 1].map(|member| members[member].as_primitive::<Int32Type>().value(at));
            let micros = members[2].as_primitive::<Int64Type>().value(at);
            let sign = if micros < 0 { "-" } else { "" };
            format!("{months} mons {days} days {sign}{}", text::time(micros.unsigned_abs()))
        }),
        _ => cast(array, &DataType::Utf8),
    }
}

/// One value of a batch whose odd values are in order of row.
pub(crate) fn spell_value(
    batch: &Batch,
    row: usize,
    column: usize,
    ty: LogicalType,
) -> Result<Option<String>, ArrowError> {
    let of_row = &batch.odd_values[batch.odd_values.partition_point(|odd| odd.row < row)..];
    if let Some(odd) = of_row.iter().take_while(|odd| odd.row == row).find(|odd| odd.column == column) {
        return Ok(Some(odd.text.to_string()));
    }
    let text = spell(&batch.columns[column].slice(row, 1), ty)?;
    Ok(text.is_valid(0).then(|| text.as_string::<i32>().value(0).to_owned()))
}
