//! The record of values that did not fit, as a file that the destination loads like any other.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow::{
    array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray},
    datatypes::{Schema, SchemaRef},
};
use parquet::{arrow::ArrowWriter, errors::Result};
use waybill_core::{LogicalType, Origin, destination::REJECT_COLUMNS, text::fingerprint};
use waybill_package::parquet_writer;

use super::Fitting;

/// A value that is loaded as NULL.
pub(super) struct Misfit {
    pub key: Option<String>,
    /// What tells its row from others: the key, or else all the values.
    pub row: String,
    pub column: usize,
    pub reason: String,
    pub value: String,
}

/// Writes one part's rejects. The file exists only if there are any.
pub(super) struct RejectWriter<'a> {
    fitting: &'a Fitting,
    origin: &'a Origin,
    path: PathBuf,
    schema: SchemaRef,
    writer: Option<ArrowWriter<File>>,
    count: u64,
}

impl<'a> RejectWriter<'a> {
    pub fn new(fitting: &'a Fitting, origin: &'a Origin, path: &Path) -> Self {
        let schema = Arc::new(Schema::new(REJECT_COLUMNS.map(|(name, ty)| ty.field(name)).to_vec()));
        Self { fitting, origin, path: path.to_owned(), schema, writer: None, count: 0 }
    }

    pub fn write(&mut self, misfits: &[Misfit]) -> Result<()> {
        if misfits.is_empty() {
            return Ok(());
        }
        let Fitting { lane, table, layout, capabilities, .. } = self.fitting;
        let column = |misfit: &Misfit| layout.columns[misfit.column].0.clone();
        // The record of a value that is too long must fit, too.
        let texts = |of: &dyn Fn(&Misfit) -> Option<String>| -> ArrayRef {
            let cut = |mut text: String| {
                text.truncate(text.floor_char_boundary(capabilities.max_value_bytes));
                text
            };
            Arc::new(misfits.iter().map(|misfit| of(misfit).map(cut)).collect::<StringArray>())
        };
        let id = |misfit: &Misfit| fingerprint(&[lane, &misfit.row, &column(misfit), &misfit.value], 16);
        let read_at = TimestampMicrosecondArray::from_value(self.origin.read_at.as_microsecond(), misfits.len());
        let columns = vec![
            texts(&|misfit| Some(id(misfit))),
            texts(&|_| Some(lane.clone())),
            texts(&|_| Some(table.to_string())),
            texts(&|misfit| misfit.key.clone()),
            texts(&|misfit| Some(column(misfit))),
            texts(&|misfit| Some(misfit.reason.clone())),
            texts(&|misfit| Some(misfit.value.clone())),
            Arc::new(BooleanArray::from(vec![false; misfits.len()])),
            Arc::new(read_at.with_data_type(LogicalType::TimestampTz.arrow())),
            Arc::new(Int64Array::from_value(self.origin.id, misfits.len())),
        ];
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(parquet_writer(File::create(&self.path)?, self.schema.clone())?),
        };
        self.count += misfits.len() as u64;
        writer.write(&RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    /// The file and how many rejects it holds, if there is one.
    pub fn finish(self) -> Result<Option<(PathBuf, u64)>> {
        self.writer.map(|writer| writer.close().map(|_| (self.path, self.count))).transpose()
    }
}
