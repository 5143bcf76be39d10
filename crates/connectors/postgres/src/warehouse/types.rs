//! What a type's name, as `format_type` spells it, says about its values.

use waybill_core::LogicalType;

use crate::decode::{Codec, Members};

const TEXTS: [&str; 5] = ["text", "character varying", "character", "bpchar", "name"];
/// From the narrowest, each with its most digits.
const INTEGERS: [(&str, i32); 3] = [("smallint", 5), ("integer", 10), ("bigint", 19)];
/// Their modifier counts the digits of a second's fraction.
const TIMES: [&str; 5] = [
    "time without time zone",
    "time with time zone",
    "timestamp without time zone",
    "timestamp with time zone",
    "interval",
];
/// Their values hash, sort, and are equal only if they print alike.
const EXACT: [&str; 26] = [
    "boolean",
    "smallint",
    "integer",
    "bigint",
    "oid",
    "text",
    "character varying",
    "character",
    "name",
    "bytea",
    "date",
    "time without time zone",
    "time with time zone",
    "timestamp without time zone",
    "timestamp with time zone",
    "uuid",
    "inet",
    "cidr",
    "macaddr",
    "macaddr8",
    "pg_lsn",
    "int4range",
    "int8range",
    "daterange",
    "tsrange",
    "tstzrange",
];

/// A type's name, taken apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlType {
    /// Its name, or its members', with no modifiers.
    pub base: String,
    pub modifiers: Vec<i32>,
    pub is_array: bool,
}

impl SqlType {
    pub fn parse(name: &str) -> Self {
        let member = name.trim_end_matches("[]");
        let (before, rest) = member.split_once('(').unwrap_or((member, ""));
        let (modifiers, after) = rest.split_once(')').unwrap_or_default();
        Self {
            base: format!("{before}{after}"),
            modifiers: modifiers.split(',').filter_map(|number| number.parse().ok()).collect(),
            is_array: member != name,
        }
    }

    pub fn is(&self, base: &str) -> bool {
        !self.is_array && self.base == base
    }

    /// Whether its binary form is its text.
    pub fn is_text(&self) -> bool {
        TEXTS.iter().any(|base| self.is(base))
    }

    /// See [`EXACT`].
    pub fn is_exact(&self) -> bool {
        // A declared scale leaves 1.0 and 1.00 one spelling.
        EXACT.iter().any(|base| self.is(base)) || (self.is("numeric") && !self.modifiers.is_empty())
    }

    /// Whether its text hangs on no setting, so that an index can hold it.
    pub fn has_fixed_spelling(&self) -> bool {
        ["numeric", "bit", "bit varying", "jsonb"].iter().any(|base| self.is(base))
    }

    /// What stands between an array's members.
    pub fn delimiter(&self) -> u8 {
        if self.base == "box" { b';' } else { b',' }
    }

    pub fn members(&self) -> Members {
        match &*self.base {
            "boolean" => Members::Booleans,
            "smallint" | "integer" | "bigint" | "oid" | "real" | "double precision" | "numeric" => Members::Numbers,
            _ => Members::Strings,
        }
    }

    /// How the source would read a column of this type, whose values travel as `ty`.
    pub fn codec(&self, ty: LogicalType, has_infinite_intervals: bool) -> Codec {
        match ty {
            LogicalType::Boolean => Codec::Boolean,
            LogicalType::Int16 => Codec::Int16,
            LogicalType::Int32 => Codec::Int32,
            LogicalType::Int64 if self.is("oid") => Codec::Oid,
            LogicalType::Int64 => Codec::Int64,
            LogicalType::Float32 => Codec::Float32,
            LogicalType::Float64 => Codec::Float64,
            LogicalType::Decimal { precision, scale } => Codec::Decimal { precision, scale },
            LogicalType::Text if self.is_text() => Codec::Text,
            LogicalType::Text => Codec::Printed,
            LogicalType::Bytes => Codec::Bytes,
            LogicalType::Date => Codec::Date,
            LogicalType::Time => Codec::Time,
            LogicalType::Timestamp => Codec::Timestamp,
            LogicalType::TimestampTz => Codec::TimestampTz,
            LogicalType::Interval => Codec::Interval { can_be_infinite: has_infinite_intervals },
            LogicalType::Uuid => Codec::Uuid,
            LogicalType::Json if self.is_array => Codec::Array { members: self.members(), delimiter: self.delimiter() },
            LogicalType::Json if self.is("jsonb") => Codec::Jsonb,
            LogicalType::Json => Codec::Json,
        }
    }

    /// An exact number's digits before and after the point, if they are bounded.
    fn digits(&self) -> Option<(i32, i32)> {
        match (&*self.base, &self.modifiers[..]) {
            ("numeric", [precision, scale]) => Some((precision - scale, *scale)),
            (base, _) => INTEGERS.iter().find(|(name, _)| *name == base).map(|(_, digits)| (*digits, 0)),
        }
    }
}

/// See [`Natives::holds`](waybill_core::destination::Natives::holds).
pub fn holds(wide: &str, narrow: &str) -> bool {
    let (wide, narrow) = (SqlType::parse(wide), SqlType::parse(narrow));
    let is_as_long = match (wide.modifiers.first(), narrow.modifiers.first()) {
        (Some(most), Some(length)) => length <= most,
        (most, _) => most.is_none(),
    };
    match (&*wide.base, &*narrow.base) {
        _ if wide.is_array != narrow.is_array => false,
        _ if wide == narrow => true,
        ("text" | "character varying", "text" | "character varying" | "name") => is_as_long,
        ("bit varying", "bit varying" | "bit") => is_as_long,
        ("json", "jsonb") => true,
        ("double precision", "real") => !wide.is_array,
        (base, other) if base == other && TIMES.contains(&base) => is_as_long,
        ("numeric", "numeric") if wide.modifiers.is_empty() => true,
        ("numeric", _) if wide.modifiers.is_empty() => narrow.digits().is_some(),
        ("smallint" | "integer" | "bigint", "numeric") => false,
        _ => wide.digits().zip(narrow.digits()).is_some_and(|((whole, scale), (other_whole, other_scale))| {
            // In a value that travels as text, another zero after the point is a change.
            let travels_as_text = wide.is_array || whole + scale > i32::from(LogicalType::MAX_PRECISION);
            other_whole <= whole && (other_scale == scale || (other_scale < scale && !travels_as_text))
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::holds;

    #[test]
    fn a_type_holds_another_only_if_no_value_changes() {
        let wider = [
            ("character varying(30)", "character varying(20)"),
            ("text[]", "character varying(20)[]"),
            ("bigint[]", "integer[]"),
            ("numeric", "numeric(10,2)"),
            ("numeric", "bigint"),
            ("numeric(12,3)", "numeric(10,2)"),
            ("numeric(19,0)", "integer"),
            ("timestamp with time zone", "timestamp(3) with time zone"),
            ("bit varying(8)", "bit(4)"),
            ("json", "jsonb"),
        ];
        for (wide, narrow) in wider {
            assert!(holds(wide, narrow) && !holds(narrow, wide) && holds(wide, wide), "{wide}, {narrow}");
        }
        let unrelated = [
            ("character(8)", "character(4)"),
            ("text", "character(4)"),
            ("text", "text[]"),
            ("inet", "cidr"),
            ("numeric(12,3)[]", "numeric(10,2)[]"),
            ("numeric(10,3)", "numeric(10,2)"),
            ("numeric", "double precision"),
            ("timestamp with time zone", "timestamp without time zone"),
        ];
        for (one, other) in unrelated {
            assert!(!holds(one, other) && !holds(other, one), "{one}, {other}");
        }
    }
}
