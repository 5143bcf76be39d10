//! The side file of a part's values that Arrow cannot hold.
//!
//! It is Parquet because "rare" values can fill a column: think of `valid_to = 'infinity'`.

use std::{fs::File, path::Path, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray},
    datatypes::Int64Type,
};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use waybill_core::{
    Context, Error, Result,
    source::{OddValue, Oddity},
};

use crate::part::parquet_writer;

const NAMES: [(Oddity, &str); 4] = [
    (Oddity::Infinity, "infinity"),
    (Oddity::NegativeInfinity, "negative_infinity"),
    (Oddity::OutOfRange, "out_of_range"),
    (Oddity::Malformed, "malformed"),
];

pub(crate) fn encode(mut values: Vec<OddValue>) -> parquet::errors::Result<Vec<u8>> {
    values.sort_unstable_by_key(|value| (value.row, value.column));
    let numbers = |of: fn(&OddValue) -> usize| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(values.iter().map(|value| of(value) as i64)))
    };
    let name = |value: &OddValue| NAMES.iter().find(|(oddity, _)| *oddity == value.oddity).map(|(_, name)| *name);
    let batch = RecordBatch::try_from_iter([
        ("row", numbers(|value| value.row)),
        ("column", numbers(|value| value.column)),
        ("oddity", Arc::new(values.iter().map(name).collect::<StringArray>())),
        ("text", Arc::new(StringArray::from_iter_values(values.iter().map(|value| &value.text)))),
    ])?;
    let mut writer = parquet_writer(Vec::new(), batch.schema())?;
    writer.write(&batch)?;
    writer.into_inner()
}

/// Reads a side file, in order of row.
pub(crate) fn read_odd_values(path: &Path) -> Result<Vec<OddValue>> {
    let subject = format!("cannot read {}", path.display());
    let file = File::open(path).context(&subject)?;
    let mut values = Vec::new();
    for batch in ParquetRecordBatchReaderBuilder::try_new(file).and_then(|file| file.build()).context(&subject)? {
        let decoded = decode(&batch.context(&subject)?);
        values.extend(decoded.ok_or_else(|| Error::failed("it is not a file of odd values").about(&subject))?);
    }
    Ok(values)
}

fn decode(batch: &RecordBatch) -> Option<Vec<OddValue>> {
    let numbers = |name| batch.column_by_name(name)?.as_primitive_opt::<Int64Type>();
    let texts = |name| batch.column_by_name(name)?.as_string_opt::<i32>();
    let (rows, columns, oddities, texts) = (numbers("row")?, numbers("column")?, texts("oddity")?, texts("text")?);
    let value = |at| {
        Some(OddValue {
            row: rows.value(at).try_into().ok()?,
            column: columns.value(at).try_into().ok()?,
            oddity: NAMES.iter().find(|(_, name)| *name == oddities.value(at))?.0,
            text: texts.value(at).to_owned().into(),
        })
    };
    (0..batch.num_rows()).map(value).collect()
}
