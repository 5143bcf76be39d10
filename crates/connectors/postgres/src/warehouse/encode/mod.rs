//! Parquet into the data of `COPY ... FROM`.
//!
//! Rows go in the binary format, which costs the server least. Many of PostgreSQL's own types travel as their text,
//! which only the server can parse, so rows with one of those go in the text format.

mod array;
mod binary;
mod numeric;
mod queue;
mod text;

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, BinaryViewArray},
    buffer::ScalarBuffer,
    datatypes::{ArrowNativeType, DataType},
};
pub use queue::Queue;
use queue::RowGroup;
use waybill_core::{Result, destination::Field};

use super::types::SqlType;

/// A buffer is sent once it has this many bytes, or a batch ends.
const BUFFER_BYTES: usize = 2 << 20;

/// A column, and the type that it is stored as.
pub type Target = (Field, SqlType);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Binary,
    Text,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Binary => "binary",
            Self::Text => "text",
        }
    }

    pub fn header(self) -> &'static [u8] {
        match self {
            Self::Binary => crate::connection::FILE_HEADER,
            Self::Text => b"",
        }
    }

    pub fn trailer(self) -> &'static [u8] {
        match self {
            Self::Binary => crate::connection::FILE_TRAILER,
            Self::Text => b"",
        }
    }
}

/// A batch that is ready to be written.
enum Rows {
    Binary(binary::Rows),
    Text(text::Rows),
}

/// Encodes what it takes from a queue.
pub struct Encoder {
    queue: Arc<Queue>,
    group: Option<RowGroup>,
    /// A batch, and those of its rows that are still to be written.
    pending: Option<(Rows, std::ops::Range<usize>)>,
}

impl Encoder {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self { queue, group: None, pending: None }
    }

    /// Makes some whole rows the buffer's contents, and gives their format. `None` after the last. It blocks.
    pub fn fill(&mut self, buffer: &mut Vec<u8>) -> Result<Option<Format>> {
        let (rows, mut range) = loop {
            if let Some(pending) = self.pending.take() {
                break pending;
            }
            let Some(batch) = self.group.as_mut().map(RowGroup::next_batch).transpose()?.flatten() else {
                self.group = self.queue.take()?;
                match self.group {
                    Some(_) => continue,
                    None => return Ok(None),
                }
            };
            let rows = match binary::Rows::new(&batch, &self.queue.targets) {
                Some(rows) => Rows::Binary(rows),
                None => Rows::Text(text::Rows::new(&batch, &self.queue.targets)),
            };
            self.pending = Some((rows, 0..batch.num_rows()));
        };
        let (format, written) = match &rows {
            Rows::Binary(rows) => (Format::Binary, rows.write(range.clone(), buffer)),
            Rows::Text(rows) => (Format::Text, rows.write(range.clone(), buffer)?),
        };
        range.start += written;
        self.pending = (!range.is_empty()).then_some((rows, range));
        // Room for one long row is not kept.
        buffer.shrink_to(2 * BUFFER_BYTES);
        Ok(Some(format))
    }
}

/// The values of an array whose own are `T`s, whatever they stand for.
fn values<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// The months, days and microseconds of an array of intervals.
fn interval_members(array: &ArrayRef) -> (ScalarBuffer<i32>, ScalarBuffer<i32>, ScalarBuffer<i64>) {
    let members = array.as_struct().columns();
    (values(&members[0]), values(&members[1]), values(&members[2]))
}

/// The values of an array of text or bytes.
fn byte_strings(array: &ArrayRef) -> BinaryViewArray {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().clone().to_binary_view(),
        _ => array.as_binary_view().clone(),
    }
}
