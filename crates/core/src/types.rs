use std::{collections::HashMap, fmt, sync::Arc};

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

/// The column that holds a row's [`Scope`](crate::source::Scope). It is NULL once the source no longer has
/// that version of the row.
pub const SCOPE_COLUMN: &str = "_wb_scope";
/// The column that says when a row was read.
pub const SYNCED_AT_COLUMN: &str = "_wb_synced_at";
/// The column that holds the id of a row's [`Origin`](crate::Origin).
pub const ORIGIN_COLUMN: &str = "_wb_origin";
/// The columns that follow the source's, in every part and every table.
pub const SYSTEM_COLUMNS: [(&str, LogicalType); 3] = [
    (SCOPE_COLUMN, LogicalType::Int64),
    (SYNCED_AT_COLUMN, LogicalType::TimestampTz),
    (ORIGIN_COLUMN, LogicalType::Int64),
];

/// A column's type as packages know it, apart from any source or destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogicalType {
    /// True or false.
    Boolean,
    /// A 16-bit integer.
    Int16,
    /// A 32-bit integer.
    Int32,
    /// A 64-bit integer.
    Int64,
    /// A 32-bit float, with NaN and the infinities.
    Float32,
    /// A 64-bit float, with NaN and the infinities.
    Float64,
    /// An exact number.
    Decimal {
        /// All its digits: 1 to 38.
        precision: u8,
        /// Those after the point: at most `precision`.
        scale: u8,
    },
    /// UTF-8 text.
    Text,
    /// Any bytes.
    Bytes,
    /// Days since 1970, in the Gregorian calendar.
    Date,
    /// Microseconds since midnight, up to 24:00:00.
    Time,
    /// Microseconds since 1970, on a clock with no time zone.
    Timestamp,
    /// Microseconds since 1970 in UTC.
    #[serde(rename = "timestamptz")]
    TimestampTz,
    /// Months, days and microseconds, kept apart. See [`LogicalType::interval_fields`].
    Interval,
    /// Sixteen bytes.
    Uuid,
    /// Valid JSON, as the text that the source gave.
    Json,
}

impl LogicalType {
    /// The most digits that a [`Decimal`](Self::Decimal) holds.
    pub const MAX_PRECISION: u8 = 38;
    /// The most digits of a decimal that travels in 64 bits.
    pub const MAX_NARROW_PRECISION: u8 = 18;

    /// How values of this type lie in memory.
    pub fn arrow(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal { precision, scale } if precision <= Self::MAX_NARROW_PRECISION => {
                DataType::Decimal64(precision, scale.cast_signed())
            }
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale.cast_signed()),
            Self::Text | Self::Json => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::from("+00:00"))),
            Self::Interval => DataType::Struct(Self::interval_fields()),
            Self::Uuid => DataType::FixedSizeBinary(16),
        }
    }

    /// An interval's members. It is a struct because Parquet's own interval has no sign and no microseconds.
    pub fn interval_fields() -> Fields {
        [("months", DataType::Int32), ("days", DataType::Int32), ("micros", DataType::Int64)]
            .into_iter()
            .map(|(name, data_type)| Field::new(name, data_type, false))
            .collect()
    }

    /// A nullable Arrow field of this type. A UUID is marked, so that Parquet readers know it. JSON is
    /// not, since DuckDB checks marked JSON more slowly than text that it casts.
    pub fn field(self, name: &str) -> Field {
        let mark = (self == Self::Uuid).then(|| ("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned()));
        Field::new(name, self.arrow(), true).with_metadata(mark.into_iter().collect::<HashMap<_, _>>())
    }

    /// Whether every value of `other` is also a value of this type.
    pub fn holds(self, other: Self) -> bool {
        match (self, other) {
            (Self::Text, _)
            | (Self::Int64 | Self::Float64, Self::Int16 | Self::Int32)
            | (Self::Int32 | Self::Float32, Self::Int16)
            | (Self::Float64, Self::Float32) => true,
            (Self::Decimal { precision, scale }, _) => {
                other.digits().is_some_and(|(whole, fraction)| whole <= precision - scale && fraction <= scale)
            }
            _ => self == other,
        }
    }

    /// The narrowest type that holds the values of both, short of text.
    pub fn widened(self, other: Self) -> Option<Self> {
        let decimal = || {
            let ((whole, scale), (other_whole, other_scale)) = self.digits().zip(other.digits())?;
            let (whole, scale) = (whole.max(other_whole), scale.max(other_scale));
            (whole + scale <= Self::MAX_PRECISION).then_some(Self::Decimal { precision: whole + scale, scale })
        };
        if matches!((self, other), (Self::Date, Self::Timestamp) | (Self::Timestamp, Self::Date)) {
            return Some(Self::Timestamp);
        }
        let candidates = [Some(self), Some(other), decimal(), Some(Self::Float64)];
        candidates.into_iter().flatten().find(|wide| wide.holds(self) && wide.holds(other))
    }

    /// An exact number's digits before and after the point.
    fn digits(self) -> Option<(u8, u8)> {
        match self {
            Self::Int16 => Some((5, 0)),
            Self::Int32 => Some((10, 0)),
            Self::Int64 => Some((19, 0)),
            Self::Decimal { precision, scale } => Some((precision - scale, scale)),
            _ => None,
        }
    }
}

impl fmt::Display for LogicalType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            plain => f.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}
