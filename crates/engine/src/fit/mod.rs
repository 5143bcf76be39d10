//! Fits a package to a destination. It is a function of its input, so it can be repeated.
//!
//! A file passes through untouched unless a column changes type or a value may not fit. A value that
//! no type of the destination holds is loaded as NULL, and recorded as a reject.

mod rejects;
mod spelling;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, Date32Array, RecordBatch, StringArray, TimestampMicrosecondArray},
    compute::{CastOptions, cast_with_options, interleave, nullif},
    datatypes::Schema,
    error::ArrowError,
};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use waybill_core::{
    Context, LogicalType, Result, Shape, TableName,
    destination::{Capabilities, Cargo, Layout},
    source::{BATCH_BYTES, OddValue, Oddity},
    text::fingerprint,
};
use waybill_package::{Manifest, PackageStore, Part, parquet_writer, read_odd_values, value_widths};

use self::{
    rejects::{Misfit, RejectWriter},
    spelling::spell,
};

const BULKY_BYTES: u64 = 1 << 20;

/// One copy's way into one destination.
pub(crate) struct Fitting {
    pub lane: String,
    pub table: TableName,
    pub shape: Shape,
    pub layout: Layout,
    pub capabilities: Capabilities,
}

impl Fitting {
    /// The files to load for some packages of the copy, and how many rejects they hold. Those that had
    /// to be written are in `scratch`.
    pub fn fit(&self, packages: &[Manifest], store: &PackageStore, scratch: &Path) -> Result<(Cargo, u64)> {
        let Some(first) = packages.first() else { return Ok(Default::default()) };
        let (copy, parts) = (first.id().copy, || packages.iter().flat_map(|package| &package.parts));
        let is_bulky = |at: &usize| {
            let varied = parts().filter(|part| part.varied_text.contains(at)).map(Part::bytes);
            varied.chain(parts().filter_map(|part| part.long_value_bytes.get(at).copied())).sum::<u64>() >= BULKY_BYTES
        };
        let mut cargo = Cargo {
            is_first: first.sequence == 1,
            source: first.source.address.clone(),
            bulky_columns: (0..self.shape.columns.len()).filter(is_bulky).collect(),
            ..Cargo::default()
        };
        let mut rejects = 0;
        let same_types = self.shape.columns.iter().zip(&self.layout.columns).all(|(from, (_, to))| from.ty == *to);
        for part in parts() {
            cargo.origins.push(part.origin.clone());
            let input = store.path(&copy, &part.data);
            if same_types && part.odd_values.is_none() && part.widest_value <= self.capabilities.max_value_bytes {
                cargo.files.push(input);
                continue;
            }
            let odd_values = part.odd_values.as_ref().map(|file| read_odd_values(&store.path(&copy, file)));
            let output = scratch.join(&part.data.name);
            let rewritten = self.rewrite(part, &input, odd_values.transpose()?.unwrap_or_default(), &output);
            if let Some((file, count)) = rewritten.context(format_args!("cannot write in {}", scratch.display()))? {
                cargo.rejects.push(file);
                rejects += count;
            }
            cargo.files.push(output);
        }
        Ok((cargo, rejects))
    }

    fn rewrite(
        &self,
        part: &Part,
        input: &Path,
        odd_values: Vec<OddValue>,
        output: &Path,
    ) -> parquet::errors::Result<Option<(PathBuf, u64)>> {
        let batch_rows = (BATCH_BYTES / part.widest_value.max(self.layout.columns.len() * 16)).max(1);
        let batches = ParquetRecordBatchReaderBuilder::try_new(File::open(input)?)?.with_batch_size(batch_rows);
        let fields: Vec<_> = self.layout.columns.iter().map(|(name, ty)| ty.field(name)).collect();
        let schema = Arc::new(Schema::new(fields));
        let mut writer = parquet_writer(File::create(output)?, schema.clone())?;
        let mut rejects = RejectWriter::new(self, &part.origin, &output.with_extension("rejects.parquet"));

        let (mut odd_values, mut first_row) = (odd_values.into_iter().peekable(), 0);
        for batch in batches.build()? {
            let batch = batch?;
            let end_row = first_row + batch.num_rows();
            let mut by_column = vec![Vec::new(); self.shape.columns.len()];
            while let Some(odd) = odd_values.next_if(|odd| odd.row < end_row) {
                by_column[odd.column].push(OddValue { row: odd.row - first_row, ..odd });
            }
            let rows = Rows { fitting: self, batch: &batch, odd_values: &by_column };
            let (mut columns, mut misfits) = (batch.columns().to_vec(), Vec::new());
            for (at, column) in columns.iter_mut().enumerate().take(self.shape.columns.len()) {
                *column = rows.fit_column(at, &mut misfits)?;
            }
            writer.write(&RecordBatch::try_new(schema.clone(), columns)?)?;
            rejects.write(&misfits)?;
            first_row = end_row;
        }
        writer.close()?;
        rejects.finish()
    }
}

/// A batch as the package has it.
struct Rows<'a> {
    fitting: &'a Fitting,
    batch: &'a RecordBatch,
    /// For each column, in order of row.
    odd_values: &'a [Vec<OddValue>],
}

impl Rows<'_> {
    fn fit_column(&self, column: usize, misfits: &mut Vec<Misfit>) -> Result<ArrayRef, ArrowError> {
        let (from, to) = (self.fitting.shape.columns[column].ty, self.fitting.layout.columns[column].1);
        let original = self.batch.column(column);
        let mut array = match to {
            _ if from == to => original.clone(),
            LogicalType::Text => spell(original, from)?,
            _ => cast_with_options(original, &to.arrow(), &CastOptions { safe: false, ..CastOptions::default() })?,
        };
        let mut reject = |row, reason, value| {
            let key = self.key_of(row)?;
            let row = key.clone().map_or_else(|| self.digest_of(row), Ok)?;
            misfits.push(Misfit { key, row, column, reason, value });
            Ok::<_, ArrowError>(())
        };

        let (placeable, lost): (Vec<_>, Vec<_>) = self.odd_values[column].iter().partition(|odd| self.holds(to, odd));
        if !placeable.is_empty() {
            array = put_back(&array, to, &placeable)?;
        }
        for odd in lost {
            let reason = match odd.oddity {
                Oddity::Malformed => "it is not valid Unicode".to_owned(),
                _ => format!("the warehouse's {to} cannot hold it"),
            };
            reject(odd.row, reason, odd.text.to_string())?;
        }

        let limit = self.fitting.capabilities.max_value_bytes;
        let too_long: Vec<_> = value_widths(&array).enumerate().filter(|(_, width)| *width > limit).collect();
        if too_long.is_empty() {
            return Ok(array);
        }
        for (row, width) in too_long {
            let reason = format!("{width} bytes, over the warehouse's limit of {limit}");
            reject(row, reason, self.text_of(column, row)?.unwrap_or_default())?;
        }
        nullif(&array, &value_widths(&array).map(|width| Some(width > limit)).collect::<BooleanArray>())
    }

    /// Whether the destination's `ty` holds a value that Arrow's did not.
    fn holds(&self, ty: LogicalType, odd: &OddValue) -> bool {
        match (ty, odd.oddity) {
            (_, Oddity::Malformed) => false,
            (LogicalType::Text, _) => true,
            (
                LogicalType::Date | LogicalType::Timestamp | LogicalType::TimestampTz,
                Oddity::Infinity | Oddity::NegativeInfinity,
            ) => self.fitting.capabilities.infinite_times,
            _ => false,
        }
    }

    fn text_of(&self, column: usize, row: usize) -> Result<Option<String>, ArrowError> {
        let odd_values = &self.odd_values[column];
        if let Ok(at) = odd_values.binary_search_by_key(&row, |odd| odd.row) {
            return Ok(Some(odd_values[at].text.to_string()));
        }
        let text = spell(&self.batch.column(column).slice(row, 1), self.fitting.shape.columns[column].ty)?;
        Ok(text.is_valid(0).then(|| text.as_string::<i32>().value(0).to_owned()))
    }

    fn digest_of(&self, row: usize) -> Result<String, ArrowError> {
        let values = (0..self.odd_values.len()).map(|column| self.text_of(column, row));
        Ok(fingerprint(&[&serde_json::json!(values.collect::<Result<Vec<_>, _>>()?).to_string()], 32))
    }

    /// A row's key as a JSON object.
    fn key_of(&self, row: usize) -> Result<Option<String>, ArrowError> {
        let Fitting { shape, layout, .. } = self.fitting;
        let mut members = Vec::new();
        for (column, (name, _)) in layout.columns.iter().enumerate().filter(|(_, (name, _))| layout.key.contains(name))
        {
            let value = match self.text_of(column, row)? {
                Some(digits) if LogicalType::Int64.holds(shape.columns[column].ty) => digits,
                text => serde_json::json!(text).to_string(),
            };
            members.push(format!("{}:{value}", serde_json::json!(name)));
        }
        Ok((!members.is_empty()).then(|| format!("{{{}}}", members.join(","))))
    }
}

/// Puts odd values in the place of their NULLs: as text, or as a time type's extremes.
fn put_back(array: &ArrayRef, ty: LogicalType, odd_values: &[&OddValue]) -> Result<ArrayRef, ArrowError> {
    let signs = odd_values.iter().map(|odd| if odd.oddity == Oddity::Infinity { 1 } else { -1 });
    let values: ArrayRef = match ty {
        LogicalType::Text => Arc::new(StringArray::from_iter_values(odd_values.iter().map(|odd| &odd.text))),
        LogicalType::Date => Arc::new(Date32Array::from_iter_values(signs.map(|sign| sign * i32::MAX))),
        _ => {
            let extremes = TimestampMicrosecondArray::from_iter_values(signs.map(|sign| i64::from(sign) * i64::MAX));
            Arc::new(extremes.with_data_type(ty.arrow()))
        }
    };
    let mut picks: Vec<(usize, usize)> = (0..array.len()).map(|row| (0, row)).collect();
    odd_values.iter().enumerate().for_each(|(at, odd)| picks[odd.row] = (1, at));
    interleave(&[array, &values], &picks)
}
