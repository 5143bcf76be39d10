//! One value as another type. Each conversion gives `None` unless it loses nothing.

use std::{
    fmt::{self, Write},
    io::Write as _,
};

use jiff::civil::Date;
use rusqlite::types::ValueRef;
use serde::de::IgnoredAny;
use waybill_core::LogicalType;
use xxhash_rust::xxh3::xxh3_64;

/// Holds any integer, beside reals of usual sizes.
pub const WIDE_DECIMAL: LogicalType = LogicalType::Decimal { precision: 38, scale: 18 };

/// Beyond this, not every integer is a float.
const MAX_FLOAT_INTEGER: u64 = 1 << 53;
const SECONDS_PER_DAY: i64 = 86_400;
const EPOCH: Date = Date::constant(1970, 1, 1);

/// Whether a column of this type holds a value that is not NULL.
pub fn fits(value: ValueRef, ty: LogicalType) -> bool {
    match ty {
        LogicalType::Boolean => boolean(value).is_some(),
        // SQLite leaves -2^63 a real, even in a column of integers.
        LogicalType::Int64 => integer(value).is_some() || value == ValueRef::Real(i64::MIN as f64),
        LogicalType::Float64 => float(value).is_some(),
        WIDE_DECIMAL if is_plainly_wide_decimal(value) => true,
        LogicalType::Decimal { precision, scale } => decimal(value, precision, scale).is_some(),
        LogicalType::Date => date(value).is_some(),
        LogicalType::Timestamp => timestamp(value, false).is_some(),
        LogicalType::TimestampTz => timestamp(value, true).is_some(),
        LogicalType::Json => is_json(value),
        LogicalType::Bytes => matches!(value, ValueRef::Blob(_)),
        LogicalType::Text => matches!(value, ValueRef::Text(_)),
        _ => false,
    }
}

/// Spares nearly every number being spelled out: a real has no more than 17 digits.
fn is_plainly_wide_decimal(value: ValueRef) -> bool {
    match value {
        ValueRef::Real(number) => number.to_bits() == 0 || (0.01..1e19).contains(&number.abs()),
        other => integer(other).is_some(),
    }
}

pub fn is_dated(ty: LogicalType) -> bool {
    matches!(ty, LogicalType::Date | LogicalType::Timestamp | LogicalType::TimestampTz)
}

pub fn boolean(value: ValueRef) -> Option<bool> {
    integer(value).filter(|number| matches!(number, 0 | 1)).map(|number| number == 1)
}

fn integer(value: ValueRef) -> Option<i64> {
    if let ValueRef::Integer(number) = value { Some(number) } else { None }
}

/// Also takes a real that equals an integer.
pub fn whole_number(value: ValueRef) -> Option<i64> {
    match value {
        ValueRef::Real(number) if number.fract() == 0.0 => (number as i128).try_into().ok(),
        _ => integer(value),
    }
}

pub fn float(value: ValueRef) -> Option<f64> {
    match value {
        ValueRef::Real(number) => Some(number),
        ValueRef::Integer(number) if number.unsigned_abs() <= MAX_FLOAT_INTEGER => Some(number as f64),
        _ => None,
    }
}

/// The number in units of its last place. A real counts as the shortest decimal that reads back as it.
pub fn decimal(value: ValueRef, precision: u8, scale: u8) -> Option<i128> {
    let units = match value {
        ValueRef::Integer(number) => i128::from(number).checked_mul(10_i128.pow(scale.into()))?,
        ValueRef::Real(number) => real_in_units(number, scale)?,
        _ => return None,
    };
    (units.unsigned_abs() < 10_u128.pow(precision.into())).then_some(units)
}

fn real_in_units(number: f64, scale: u8) -> Option<i128> {
    if number == 0.0 && number.is_sign_negative() {
        return None;
    }
    // Up to fifteen digits both operands are exact, so dividing rounds just as parsing the digits would.
    if scale <= 15 {
        let unit = 10_i64.pow(scale.into()) as f64;
        let units = (number * unit).round();
        if units.abs() < 1e15 {
            return (units / unit == number).then_some((units as i64).into());
        }
    }
    let mut buffer = [b' '; 32];
    write!(&mut buffer[..], "{number:e}").ok()?;
    let (mantissa, exponent) = str::from_utf8(&buffer).ok()?.trim_end().split_once('e')?;
    let digits = || mantissa.bytes().filter(u8::is_ascii_digit);
    let zeros = exponent.parse::<i32>().ok()? + 1 + i32::from(scale) - digits().count() as i32;
    let units = digits().fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
    units.checked_mul(10_i128.checked_pow(zeros.try_into().ok()?)? * number.signum() as i128)
}

/// `2024-02-29` as days since 1970.
pub fn date(value: ValueRef) -> Option<i32> {
    let ValueRef::Text(text) = value else { return None };
    Some((midnight(text)? / SECONDS_PER_DAY) as i32)
}

/// `2024-02-29[ 04:05[:06[.789]]]` as microseconds since 1970. With `in_utc` it must end in `Z` or an
/// offset of zero; any other offset would be lost.
pub fn timestamp(value: ValueRef, in_utc: bool) -> Option<i64> {
    let ValueRef::Text(mut text) = value else { return None };
    if in_utc {
        let local = ["Z", "+00:00", "+00"].iter().find_map(|zone| text.strip_suffix(zone.as_bytes()))?;
        text = local.strip_suffix(b" ").unwrap_or(local);
    }
    let (day, time) = text.split_at_checked(10)?;
    let micros = match time {
        [] if !in_utc => 0,
        [b' ' | b'T', time @ ..] => time_of_day(time)?,
        _ => return None,
    };
    Some(midnight(day)? * 1_000_000 + micros)
}

/// A date or time in any zone, as microseconds since 1970 in UTC. It serves only to compare, and so drops further digits.
pub fn instant(value: ValueRef) -> Option<i64> {
    let ValueRef::Text(text) = value else { return None };
    let is_of_time = |byte: &&u8| byte.is_ascii_digit() || b":.".contains(byte);
    let end = text.get(11..).map_or(text.len(), |time| 11 + time.iter().take_while(is_of_time).count());
    let local = timestamp(ValueRef::Text(&text[..end.min("2024-02-29 04:05:06.123456".len())]), false)?;
    // Go writes the zone's name after its offset.
    let (sign, hours, minutes) = match *text[end..].trim_ascii().split(|byte| *byte == b' ').next()? {
        [] | [b'Z'] | [b'U', b'T', b'C'] => return Some(local),
        [sign, h1, h2] => (sign, [h1, h2], *b"00"),
        [sign, h1, h2, m1, m2] | [sign, h1, h2, b':', m1, m2] => (sign, [h1, h2], [m1, m2]),
        _ => return None,
    };
    let offset = time_of_day(&[hours[0], hours[1], b':', minutes[0], minutes[1]])?;
    match sign {
        b'+' => Some(local - offset),
        b'-' => Some(local + offset),
        _ => None,
    }
}

/// A hash of where a time has digits, and of what is between them. Two times that agree in it and in their value are
/// the same text.
pub fn spelling(text: &[u8]) -> u32 {
    let mut pattern = [0; 64];
    pattern.iter_mut().zip(text).for_each(|(out, byte)| *out = if byte.is_ascii_digit() { b'0' } else { *byte });
    xxh3_64(&pattern) as u32 ^ text.len() as u32
}

/// The start of a day, in seconds since 1970.
fn midnight(text: &[u8]) -> Option<i64> {
    let [y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = *text else { return None };
    let day = Date::new(number(&[y1, y2, y3, y4])? as i16, number(&[m1, m2])? as i8, number(&[d1, d2])? as i8).ok()?;
    Some(day.duration_since(EPOCH).as_secs())
}

fn time_of_day(text: &[u8]) -> Option<i64> {
    let [h1, h2, b':', m1, m2, ref rest @ ..] = *text else { return None };
    let (second, micros) = match *rest {
        [] => (0, 0),
        [b':', s1, s2] => (number(&[s1, s2])?, 0),
        [b':', s1, s2, b'.', ref fraction @ ..] if !fraction.is_empty() => {
            let (kept, beyond) = fraction.split_at(fraction.len().min(6));
            let micros = number(kept).filter(|_| beyond.iter().all(|digit| *digit == b'0'))?;
            (number(&[s1, s2])?, micros * 10_i64.pow(6 - kept.len() as u32))
        }
        _ => return None,
    };
    let (hour, minute) = (number(&[h1, h2])?, number(&[m1, m2])?);
    (hour < 24 && minute < 60 && second < 60).then_some(((hour * 60 + minute) * 60 + second) * 1_000_000 + micros)
}

fn number(digits: &[u8]) -> Option<i64> {
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0')))
}

/// A column declared `JSON` has numeric affinity, so SQLite stores the document `12` as a number.
pub fn is_json(value: ValueRef) -> bool {
    match value {
        ValueRef::Integer(_) => true,
        ValueRef::Real(number) => number.is_finite(),
        ValueRef::Text(bytes) => str::from_utf8(bytes).is_ok_and(|text| {
            // Skipping over a string does not notice half a surrogate pair, which warehouses refuse.
            if text.contains("\\ud") || text.contains("\\uD") {
                serde_json::from_str::<serde_json::Value>(text).is_ok()
            } else {
                serde_json::from_str::<IgnoredAny>(text).is_ok()
            }
        }),
        ValueRef::Null | ValueRef::Blob(_) => false,
    }
}

/// Writes any value as text: a real with the fewest digits that read back as it, and a blob as `\x00ff`.
/// Text that is not UTF-8 gets `\xff` for each stray byte, and `\\` for a backslash.
pub fn spell(value: ValueRef, out: &mut impl Write) -> fmt::Result {
    match value {
        ValueRef::Null => Ok(()),
        ValueRef::Integer(number) => write!(out, "{number}"),
        ValueRef::Real(f64::INFINITY) => out.write_str("Inf"),
        ValueRef::Real(f64::NEG_INFINITY) => out.write_str("-Inf"),
        ValueRef::Real(number) => write!(out, "{number:?}"),
        ValueRef::Blob(bytes) => {
            out.write_str("\\x")?;
            bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
        }
        ValueRef::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) => out.write_str(text),
            Err(_) => out.write_str(&waybill_core::text::malformed(bytes)),
        },
    }
}

/// Whether [`spell`] could write the same for a blob.
pub fn reads_as_blob(text: &[u8]) -> bool {
    text.strip_prefix(b"\\x").is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
}
