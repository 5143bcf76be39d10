//! COPY's text format: a line a row, with tabs between its fields.
//!
//! Values are spelled in the ways that are cheapest to write and that no setting affects, such as Julian days.

use std::{
    fmt,
    io::{self, Write},
    ops::Range,
};

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    buffer::NullBuffer,
    datatypes::{ArrowNativeType, DataType},
};
use waybill_core::{Error, Result};

use super::{BUFFER_BYTES, Target, array, byte_strings, interval_members, values};
use crate::warehouse::types::SqlType;

const JULIAN_DAY_OF_1970: i64 = 2_440_588;
const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_HOUR: i64 = 3600 * MICROS_PER_SECOND;
const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

/// Appends a row's value.
type Speller = Box<dyn Fn(usize, &mut Vec<u8>) -> io::Result<()> + Send>;

pub struct Rows {
    columns: Vec<(String, Option<NullBuffer>, Speller)>,
}

impl Rows {
    pub fn new(batch: &RecordBatch, targets: &[Target]) -> Self {
        let column = |(array, (field, ty)): (&ArrayRef, &Target)| {
            (field.name.clone(), array.nulls().cloned(), speller(array, ty))
        };
        Self { columns: batch.columns().iter().zip(targets).map(column).collect() }
    }

    /// Makes the first of these rows the buffer's contents, and says how many.
    pub fn write(&self, rows: Range<usize>, buffer: &mut Vec<u8>) -> Result<usize> {
        buffer.clear();
        for (written, row) in rows.clone().enumerate() {
            if buffer.len() >= BUFFER_BYTES {
                return Ok(written);
            }
            for (name, nulls, spell) in &self.columns {
                match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    true => buffer.extend_from_slice(br"\N"),
                    false => spell(row, buffer).map_err(|_| not_an_array(name))?,
                }
                buffer.push(b'\t');
            }
            buffer.pop();
            buffer.push(b'\n');
        }
        Ok(rows.len())
    }
}

fn not_an_array(column: &str) -> Error {
    Error::failed(format!("the column `{column}` holds arrays, and the package has other JSON in it"))
        .with_remedy("Copy the table again with `waybill resync`.")
}

fn speller(array: &ArrayRef, ty: &SqlType) -> Speller {
    match *array.data_type() {
        DataType::Boolean => {
            let flags = array.as_boolean().values().clone();
            Box::new(move |row, out| out.write_all(if flags.value(row) { b"t" } else { b"f" }))
        }
        DataType::Int16 => primitive(array, |number: i16, out| write!(out, "{number}")),
        DataType::Int32 => primitive(array, |number: i32, out| write!(out, "{number}")),
        DataType::Int64 => primitive(array, |number: i64, out| write!(out, "{number}")),
        DataType::Float32 => primitive(array, |number: f32, out| write!(out, "{number:e}")),
        DataType::Float64 => primitive(array, |number: f64, out| write!(out, "{number:e}")),
        DataType::Decimal64(_, scale) => primitive(array, move |units: i64, out| write!(out, "{units}e-{scale}")),
        DataType::Decimal128(_, scale) => primitive(array, move |units: i128, out| write!(out, "{units}e-{scale}")),
        DataType::Date32 => primitive(array, |days: i32, out| match days.saturating_abs() {
            i32::MAX => infinity(days < 0, out),
            _ => write!(out, "J{}", i64::from(days) + JULIAN_DAY_OF_1970),
        }),
        DataType::Time64(_) => primitive(array, |micros, out| write!(out, "{}", Clock(micros))),
        DataType::Timestamp(..) => primitive(array, |micros: i64, out| match micros.saturating_abs() {
            i64::MAX => infinity(micros < 0, out),
            _ => {
                let day = micros.div_euclid(MICROS_PER_DAY) + JULIAN_DAY_OF_1970;
                write!(out, "J{day} {}+00", Clock(micros.rem_euclid(MICROS_PER_DAY)))
            }
        }),
        DataType::Struct(_) => {
            let (months, days, micros) = interval_members(array);
            Box::new(move |row, out| {
                // Before version 15, each number must fit in 32 bits.
                let (hours, rest) = (micros[row] / MICROS_PER_HOUR, micros[row] % MICROS_PER_HOUR);
                let (seconds, fraction) = (rest / MICROS_PER_SECOND, rest % MICROS_PER_SECOND);
                write!(out, "{} mons {} days {hours} hours {seconds} secs {fraction} us", months[row], days[row])
            })
        }
        DataType::FixedSizeBinary(_) => {
            let uuids = array.as_fixed_size_binary().clone();
            Box::new(move |row, out| hexadecimal(uuids.value(row), out))
        }
        DataType::BinaryView => {
            let values = byte_strings(array);
            Box::new(move |row, out| out.write_all(br"\\x").and_then(|()| hexadecimal(values.value(row), out)))
        }
        _ if ty.is_array => {
            let (values, delimiter) = (byte_strings(array), ty.delimiter());
            Box::new(move |row, out| array::from_json(values.value(row), delimiter, out))
        }
        _ => {
            let values = byte_strings(array);
            Box::new(move |row, out| {
                escape(values.value(row), out);
                Ok(())
            })
        }
    }
}

fn primitive<T: ArrowNativeType>(
    array: &ArrayRef,
    spell: impl Fn(T, &mut Vec<u8>) -> io::Result<()> + Send + 'static,
) -> Speller {
    let values = values::<T>(array);
    Box::new(move |row, out| spell(values[row], out))
}

fn infinity(is_negative: bool, out: &mut Vec<u8>) -> io::Result<()> {
    out.write_all(if is_negative { b"-infinity" } else { b"infinity" })
}

fn hexadecimal(bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).map_err(io::Error::other)
}

/// Appends text so that it cannot end its field or its line.
pub(super) fn escape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = text.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(match text[at] {
            b'\t' => br"\t",
            b'\n' => br"\n",
            b'\r' => br"\r",
            _ => br"\\",
        });
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

/// Microseconds since midnight.
struct Clock(i64);

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, fraction) = (self.0 / MICROS_PER_SECOND, self.0 % MICROS_PER_SECOND);
        write!(f, "{}:{}:{}.{fraction:06}", seconds / 3600, seconds / 60 % 60, seconds % 60)
    }
}
