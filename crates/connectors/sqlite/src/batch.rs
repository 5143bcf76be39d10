//! Gathers rows into Arrow arrays.

use std::{fmt::Write, mem, sync::Arc};

use arrow::{
    array::{
        ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal64Builder, Decimal128Builder, Float64Builder,
        Int64Builder, StringBuilder, TimestampMicrosecondBuilder,
    },
    datatypes::DataType,
};
use rusqlite::types::ValueRef;
use waybill_core::{
    LogicalType,
    source::{Batch, OddValue, Oddity, Scope},
};

use crate::{survey::Form, values};

/// What a number takes, or the offset and validity of anything else, rounded up.
const BYTES_PER_VALUE: usize = 8;

pub struct BatchBuilder {
    columns: Vec<ColumnBuilder>,
    scopes: Vec<Scope>,
    odd_values: Vec<OddValue>,
    bytes: usize,
}

impl BatchBuilder {
    pub fn new(forms: &[Form]) -> Self {
        Self {
            columns: forms.iter().map(ColumnBuilder::new).collect(),
            scopes: Vec::new(),
            odd_values: Vec::new(),
            bytes: 0,
        }
    }

    /// About how much memory the rows take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn append<'a>(&mut self, values: impl Iterator<Item = ValueRef<'a>>, scope: Scope) {
        for (column, (builder, value)) in self.columns.iter_mut().zip(values).enumerate() {
            if let Some(bytes) = builder.append(value) {
                self.bytes += BYTES_PER_VALUE + bytes;
                continue;
            }
            builder.append_null();
            self.bytes += BYTES_PER_VALUE;
            if !matches!(value, ValueRef::Null) {
                let odd = odd_value(value, self.scopes.len(), column);
                self.bytes += size_of::<OddValue>() + odd.text.len();
                self.odd_values.push(odd);
            }
        }
        self.scopes.push(scope);
        self.bytes += size_of::<Scope>();
    }

    /// Takes the rows out.
    pub fn finish(&mut self) -> Batch {
        self.bytes = 0;
        let columns = self.columns.iter_mut().map(ColumnBuilder::finish).collect();
        let scopes = mem::take(&mut self.scopes);
        Batch { columns, rows: scopes.len(), scopes: Some(scopes.into()), odd_values: mem::take(&mut self.odd_values) }
    }
}

/// Apart from malformed text, a value misses the surveyed type only if its query gives other rows
/// each time, as with `random()`.
fn odd_value(value: ValueRef, row: usize, column: usize) -> OddValue {
    let is_malformed = matches!(value, ValueRef::Text(bytes) if str::from_utf8(bytes).is_err());
    let mut text = String::new();
    let _ = values::spell(value, &mut text);
    OddValue {
        row,
        column,
        oddity: if is_malformed { Oddity::Malformed } else { Oddity::OutOfRange },
        text: text.into(),
    }
}

enum ColumnBuilder {
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Float(Float64Builder),
    NarrowDecimal { builder: Decimal64Builder, precision: u8, scale: u8 },
    WideDecimal { builder: Decimal128Builder, precision: u8, scale: u8 },
    Date(Date32Builder),
    Timestamp { builder: TimestampMicrosecondBuilder, in_utc: bool },
    Bytes(BinaryBuilder),
    Json(StringBuilder),
    Text { builder: StringBuilder, quoted: bool },
}

/// Runs the same code on whichever Arrow builder a column has.
macro_rules! with_builder {
    ($column:expr, $builder:ident => $action:expr) => {
        match $column {
            ColumnBuilder::Boolean($builder) => $action,
            ColumnBuilder::Integer($builder) => $action,
            ColumnBuilder::Float($builder) => $action,
            ColumnBuilder::NarrowDecimal { builder: $builder, .. } => $action,
            ColumnBuilder::WideDecimal { builder: $builder, .. } => $action,
            ColumnBuilder::Date($builder) => $action,
            ColumnBuilder::Timestamp { builder: $builder, .. } => $action,
            ColumnBuilder::Bytes($builder) => $action,
            ColumnBuilder::Json($builder) | ColumnBuilder::Text { builder: $builder, .. } => $action,
        }
    };
}

impl ColumnBuilder {
    fn new(form: &Form) -> Self {
        match (form.ty, form.ty.arrow()) {
            (LogicalType::Boolean, _) => Self::Boolean(BooleanBuilder::new()),
            (LogicalType::Int64, _) => Self::Integer(Int64Builder::new()),
            (LogicalType::Float64, _) => Self::Float(Float64Builder::new()),
            (LogicalType::Decimal { precision, scale }, arrow @ DataType::Decimal64(..)) => {
                Self::NarrowDecimal { builder: Decimal64Builder::new().with_data_type(arrow), precision, scale }
            }
            (LogicalType::Decimal { precision, scale }, arrow) => {
                Self::WideDecimal { builder: Decimal128Builder::new().with_data_type(arrow), precision, scale }
            }
            (LogicalType::Date, _) => Self::Date(Date32Builder::new()),
            (LogicalType::Timestamp | LogicalType::TimestampTz, arrow) => Self::Timestamp {
                builder: TimestampMicrosecondBuilder::new().with_data_type(arrow),
                in_utc: form.ty == LogicalType::TimestampTz,
            },
            (LogicalType::Bytes, _) => Self::Bytes(BinaryBuilder::new()),
            (LogicalType::Json, _) => Self::Json(StringBuilder::new()),
            _ => Self::Text { builder: StringBuilder::new(), quoted: form.quotes_text },
        }
    }

    /// Gives the bytes taken beyond [`BYTES_PER_VALUE`]. For NULL or a misfit it appends nothing.
    fn append(&mut self, value: ValueRef) -> Option<usize> {
        match self {
            Self::Boolean(builder) => builder.append_value(values::boolean(value)?),
            Self::Integer(builder) => builder.append_value(values::whole_number(value)?),
            Self::Float(builder) => builder.append_value(values::float(value)?),
            Self::NarrowDecimal { builder, precision, scale } => {
                builder.append_value(values::decimal(value, *precision, *scale)? as i64);
            }
            Self::WideDecimal { builder, precision, scale } => {
                builder.append_value(values::decimal(value, *precision, *scale)?);
                return Some(size_of::<i128>() - BYTES_PER_VALUE);
            }
            Self::Date(builder) => builder.append_value(values::date(value)?),
            Self::Timestamp { builder, in_utc } => builder.append_value(values::timestamp(value, *in_utc)?),
            Self::Bytes(builder) => {
                let ValueRef::Blob(bytes) = value else { return None };
                builder.append_value(bytes);
                return Some(bytes.len());
            }
            Self::Json(builder) => {
                return values::is_json(value).then(|| append_text(builder, value, false))?;
            }
            Self::Text { builder, quoted } => return append_text(builder, value, *quoted),
        }
        Some(0)
    }

    fn append_null(&mut self) {
        with_builder!(self, builder => builder.append_null());
    }

    fn finish(&mut self) -> ArrayRef {
        with_builder!(self, builder => Arc::new(builder.finish()))
    }
}

/// What is written to a `StringBuilder` becomes the start of the next value that is appended.
fn append_text(builder: &mut StringBuilder, value: ValueRef, quoted: bool) -> Option<usize> {
    let before = builder.values_slice().len();
    let end = match value {
        ValueRef::Null => return None,
        ValueRef::Text(bytes) if quoted => {
            str::from_utf8(bytes)
                .ok()?
                .split('\'')
                .enumerate()
                .try_for_each(|(at, piece)| write!(builder, "{}{piece}", if at == 0 { "'" } else { "''" }))
                .ok()?;
            "'"
        }
        ValueRef::Text(bytes) => str::from_utf8(bytes).ok()?,
        other => values::spell(other, builder).ok().map(|()| "")?,
    };
    builder.append_value(end);
    Some(builder.values_slice().len() - before)
}
