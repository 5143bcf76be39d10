//! Columns of text or bytes.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BinaryArray, StringArray},
    buffer::{NullBuffer, OffsetBuffer},
};
use waybill_core::{source::Oddity, text};

use super::{Odd, Unfit, Values, shared, take};

pub struct Variable<F> {
    bytes: Vec<u8>,
    /// Where each value starts, and where the last ends.
    offsets: Vec<i32>,
    is_text: bool,
    /// Appends a field's value to the bytes. It appends nothing for an odd one.
    write: F,
}

impl<F: Fn(&[u8], &mut Vec<u8>) -> Result<(), Unfit>> Variable<F> {
    pub fn bytes(write: F) -> Self {
        Self { bytes: Vec::new(), offsets: vec![0], is_text: false, write }
    }

    pub fn text(write: F) -> Self {
        Self { is_text: true, ..Self::bytes(write) }
    }
}

#[inline]
pub fn copy(field: &[u8], out: &mut Vec<u8>) -> Result<(), Unfit> {
    out.extend_from_slice(field);
    Ok(())
}

impl<F: Fn(&[u8], &mut Vec<u8>) -> Result<(), Unfit> + Send> Values for Variable<F> {
    #[inline]
    fn push(&mut self, field: &[u8]) -> Result<(), Unfit> {
        (self.write)(field, &mut self.bytes)?;
        i32::try_from(self.bytes.len()).map(|end| self.offsets.push(end)).map_err(|_| Unfit::TooLong)
    }

    fn push_blank(&mut self) {
        self.offsets.push(self.bytes.len() as i32);
    }

    fn finish(&mut self, nulls: Option<NullBuffer>, odd: &mut Vec<Odd>) -> Result<ArrayRef, Unfit> {
        let offsets = OffsetBuffer::new(take(&mut self.offsets).into());
        self.offsets.push(0);
        let values = BinaryArray::try_new(offsets, take(&mut self.bytes).into(), nulls).map_err(|_| Unfit::Garbled)?;
        match self.is_text {
            // One check covers the whole batch. Only a database that has no encoding can fail it.
            true => shared(StringArray::try_from_binary(values.clone())).or_else(|_| Ok(Arc::new(sift(&values, odd)))),
            false => Ok(Arc::new(values)),
        }
    }
}

/// Takes out the values that are not UTF-8.
fn sift(values: &BinaryArray, odd: &mut Vec<Odd>) -> StringArray {
    let texts = values.iter().enumerate().map(|(row, value)| {
        let value = value?;
        str::from_utf8(value).map_err(|_| odd.push((row, Oddity::Malformed, text::malformed(value).into()))).ok()
    });
    texts.collect()
}
