//! COPY's binary format: for each row its count of fields, and for each field its length and its bytes.
//!
//! Every row is measured first. A few hundred are then written one column after another, each field straight to its
//! place, so a column's loop is compiled for its type alone.

use std::ops::Range;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    buffer::NullBuffer,
    datatypes::{ArrowNativeType, DataType},
};

use super::{BUFFER_BYTES, Target, byte_strings, interval_members, numeric, values};
use crate::{
    decode::{DAYS_FROM_1970_TO_2000, JSONB_VERSION, MICROS_FROM_1970_TO_2000},
    warehouse::types::SqlType,
};

/// So many rows stay in the processor's cache from the first column to the last.
const ROWS_AT_A_TIME: usize = 128;
const COUNT_BYTES: usize = 2;
const LENGTH_BYTES: usize = 4;
const NULL: [u8; LENGTH_BYTES] = (-1_i32).to_be_bytes();

pub struct Rows {
    columns: Vec<Box<dyn Column>>,
    sizes: Vec<usize>,
}

impl Rows {
    /// `None` if a column has no binary form here.
    pub fn new(batch: &RecordBatch, targets: &[Target]) -> Option<Self> {
        let columns = batch.columns().iter().zip(targets).map(|(array, (_, ty))| column(array, ty));
        let columns: Vec<_> = columns.collect::<Option<_>>()?;
        let mut sizes = vec![COUNT_BYTES + columns.len() * LENGTH_BYTES; batch.num_rows()];
        columns.iter().for_each(|column| column.measure(&mut sizes));
        Some(Self { columns, sizes })
    }

    /// Makes the first of these rows the buffer's contents, and says how many.
    pub fn write(&self, rows: Range<usize>, buffer: &mut Vec<u8>) -> usize {
        let (mut places, mut end) = (Vec::with_capacity(rows.len()), 0);
        for size in &self.sizes[rows.clone()] {
            places.push(end + COUNT_BYTES);
            end += size;
            if end >= BUFFER_BYTES {
                break;
            }
        }
        // Every byte is about to be written, so the old ones need no clearing.
        buffer.resize(end, 0);
        let count = (self.columns.len() as u16).to_be_bytes();
        for (first, places) in rows.step_by(ROWS_AT_A_TIME).zip(places.chunks_mut(ROWS_AT_A_TIME)) {
            places.iter().for_each(|place| buffer[place - COUNT_BYTES..*place].copy_from_slice(&count));
            self.columns.iter().for_each(|column| column.write(first, places, buffer));
        }
        places.len()
    }
}

pub(super) trait Column: Send {
    /// Adds the size of each row's value.
    fn measure(&self, sizes: &mut [usize]);

    /// Writes a field of each row from `first` on at that row's place, and moves the place past it.
    fn write(&self, first: usize, places: &mut [usize], buffer: &mut [u8]);
}

/// A column as the size of a row's value, and the way to fill that many bytes with it.
struct Fields<S, P> {
    nulls: Option<NullBuffer>,
    size: S,
    put: P,
}

impl<S: Fn(usize) -> usize + Send, P: Fn(usize, &mut [u8]) + Send> Column for Fields<S, P> {
    fn measure(&self, sizes: &mut [usize]) {
        match &self.nulls {
            None => sizes.iter_mut().enumerate().for_each(|(row, size)| *size += (self.size)(row)),
            Some(nulls) => nulls.valid_indices().for_each(|row| sizes[row] += (self.size)(row)),
        }
    }

    fn write(&self, first: usize, places: &mut [usize], buffer: &mut [u8]) {
        for (row, place) in (first..).zip(places) {
            if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                buffer[*place..][..LENGTH_BYTES].copy_from_slice(&NULL);
                *place += LENGTH_BYTES;
                continue;
            }
            let size = (self.size)(row);
            let (length, value) = buffer[*place..][..LENGTH_BYTES + size].split_at_mut(LENGTH_BYTES);
            length.copy_from_slice(&(size as u32).to_be_bytes());
            (self.put)(row, value);
            *place += LENGTH_BYTES + size;
        }
    }
}

pub(super) fn fields(
    array: &ArrayRef,
    size: impl Fn(usize) -> usize + Send + 'static,
    put: impl Fn(usize, &mut [u8]) + Send + 'static,
) -> Box<dyn Column> {
    Box::new(Fields { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(), size, put })
}

fn fixed<const N: usize>(array: &ArrayRef, bytes: impl Fn(usize) -> [u8; N] + Send + 'static) -> Box<dyn Column> {
    fields(array, |_| N, move |row, out| out.copy_from_slice(&bytes(row)))
}

fn primitive<T: ArrowNativeType, const N: usize>(
    array: &ArrayRef,
    bytes: impl Fn(T) -> [u8; N] + Send + 'static,
) -> Box<dyn Column> {
    let values = values::<T>(array);
    fixed(array, move |row| bytes(values[row]))
}

fn variable<const N: usize>(array: &ArrayRef, prefix: [u8; N]) -> Box<dyn Column> {
    let values = byte_strings(array);
    let views = values.views().clone();
    // A view starts with its value's length.
    fields(
        array,
        move |row| N + views[row] as u32 as usize,
        move |row, out| {
            out[..N].copy_from_slice(&prefix);
            out[N..].copy_from_slice(values.value(row));
        },
    )
}

fn column(array: &ArrayRef, ty: &SqlType) -> Option<Box<dyn Column>> {
    Some(match *array.data_type() {
        DataType::Boolean => {
            let flags = array.as_boolean().values().clone();
            fixed(array, move |row| [u8::from(flags.value(row))])
        }
        DataType::Int16 => primitive(array, i16::to_be_bytes),
        DataType::Int32 => primitive(array, i32::to_be_bytes),
        DataType::Int64 if ty.is("oid") => primitive(array, |oid: i64| (oid as u32).to_be_bytes()),
        DataType::Int64 | DataType::Time64(_) => primitive(array, i64::to_be_bytes),
        DataType::Float32 => primitive(array, f32::to_be_bytes),
        DataType::Float64 => primitive(array, f64::to_be_bytes),
        DataType::Decimal64(_, scale) => numeric::from_units::<i64>(array, scale.unsigned_abs()),
        DataType::Decimal128(_, scale) => numeric::from_units::<i128>(array, scale.unsigned_abs()),
        // Parquet's negative infinity is one above the server's, so it saturates into that.
        DataType::Date32 => primitive(array, |days: i32| match days {
            i32::MAX => days.to_be_bytes(),
            _ => days.saturating_sub(DAYS_FROM_1970_TO_2000).to_be_bytes(),
        }),
        DataType::Timestamp(..) => primitive(array, |micros: i64| match micros {
            i64::MAX => micros.to_be_bytes(),
            _ => micros.saturating_sub(MICROS_FROM_1970_TO_2000).to_be_bytes(),
        }),
        DataType::Struct(_) => {
            let (months, days, micros) = interval_members(array);
            fixed(array, move |row| {
                let days_and_months =
                    (u64::from(days[row].cast_unsigned()) << 32) | u64::from(months[row].cast_unsigned());
                ((i128::from(micros[row]) << 64) | i128::from(days_and_months)).to_be_bytes()
            })
        }
        DataType::FixedSizeBinary(size) => {
            let uuids = array.as_fixed_size_binary().clone();
            fields(array, move |_| size as usize, move |row, out| out.copy_from_slice(uuids.value(row)))
        }
        DataType::BinaryView => variable(array, []),
        DataType::Utf8View if ty.is_text() || ty.is("json") => variable(array, []),
        DataType::Utf8View if ty.is("jsonb") => variable(array, [JSONB_VERSION]),
        DataType::Utf8View if ty.is("numeric") => numeric::from_text(array)?,
        _ => return None,
    })
}
