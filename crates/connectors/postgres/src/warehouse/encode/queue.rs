//! The row groups of some Parquet files, for several encoders to share.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, FieldRef, Schema},
};
use parquet::{
    arrow::arrow_reader::{
        ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
    },
    errors::ParquetError,
};
use waybill_core::{Context, Result, source::BATCH_BYTES};

use super::Target;

const MAX_BATCH_ROWS: usize = 8192;
/// What a value of text takes in a batch, however short it is.
const VIEW_BYTES: usize = 16;
/// Less than this, as Parquet holds it, is loaded sooner than another connection is made.
const MIN_SHARE_BYTES: i64 = 1 << 20;

pub struct Queue {
    pub(super) targets: Vec<Target>,
    files: Vec<(PathBuf, ArrowReaderMetadata)>,
    /// Each row group's file, and its place there.
    groups: Vec<(usize, usize)>,
    taken: AtomicUsize,
}

pub(super) struct RowGroup {
    file: PathBuf,
    batches: ParquetRecordBatchReader,
}

impl Queue {
    /// Reads the files' footers. It blocks.
    pub fn new(targets: Vec<Target>, files: Vec<PathBuf>) -> Result<Self> {
        let describe = |file: PathBuf| footer(&file, &targets).context(cannot_read(&file)).map(|footer| (file, footer));
        let files: Vec<_> = files.into_iter().map(describe).collect::<Result<_>>()?;
        let counts = files.iter().map(|(_, footer)| footer.metadata().num_row_groups());
        let groups = counts.enumerate().flat_map(|(file, count)| (0..count).map(move |group| (file, group))).collect();
        Ok(Self { targets, files, groups, taken: AtomicUsize::new(0) })
    }

    /// How many connections it is worth.
    pub fn shares(&self) -> usize {
        let groups = self.files.iter().flat_map(|(_, footer)| footer.metadata().row_groups());
        let bytes: i64 = groups.map(|group| group.total_byte_size()).sum();
        self.groups.len().min((bytes / MIN_SHARE_BYTES) as usize)
    }

    pub(super) fn take(&self) -> Result<Option<RowGroup>> {
        let Some(&(file, at)) = self.groups.get(self.taken.fetch_add(1, Ordering::Relaxed)) else { return Ok(None) };
        let (file, footer) = &self.files[file];
        let group = footer.metadata().row_group(at);
        let row_bytes = (group.total_byte_size() / group.num_rows().max(1)) as usize + self.targets.len() * VIEW_BYTES;
        let input = File::open(file).context(cannot_read(file))?;
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(input, footer.clone())
            .with_row_groups(vec![at])
            .with_batch_size((BATCH_BYTES / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS))
            .build();
        Ok(Some(RowGroup { file: file.clone(), batches: batches.context(cannot_read(file))? }))
    }
}

impl RowGroup {
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.batches
            .next()
            .transpose()
            .map_err(|cause| waybill_core::Error::from_cause(&cause).about(cannot_read(&self.file)))
    }
}

/// Has text read as views into Parquet's pages, so that a long value is held once however often it repeats. Any other
/// column must be of its target's type.
fn footer(file: &Path, targets: &[Target]) -> Result<ArrowReaderMetadata, ParquetError> {
    let found = ArrowReaderMetadata::load(&File::open(file)?, ArrowReaderOptions::new())?;
    if found.schema().fields().len() != targets.len() {
        return Err(ParquetError::General("it does not have the table's columns".to_owned()));
    }
    let wanted = |(field, (column, _)): (&FieldRef, &Target)| {
        field.as_ref().clone().with_data_type(match (field.data_type(), column.ty.arrow()) {
            (DataType::Utf8, _) | (_, DataType::Utf8) => DataType::Utf8View,
            (_, DataType::Binary) => DataType::BinaryView,
            (_, data_type) => data_type,
        })
    };
    let schema = Schema::new(found.schema().fields().iter().zip(targets).map(wanted).collect::<Vec<_>>());
    ArrowReaderMetadata::try_new(found.metadata().clone(), ArrowReaderOptions::new().with_schema(Arc::new(schema)))
}

fn cannot_read(file: &Path) -> String {
    format!("cannot read {}", file.display())
}
