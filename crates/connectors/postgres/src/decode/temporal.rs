//! Dates and times, which PostgreSQL counts from the year 2000.

use waybill_core::{source::Oddity, text};

use super::{Unfit, fixed::exactly};

pub const DAYS_FROM_1970_TO_2000: i32 = 10_957;
pub const MICROS_FROM_1970_TO_2000: i64 = DAYS_FROM_1970_TO_2000 as i64 * 86_400_000_000;

#[derive(Default)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

#[inline]
pub fn date(field: &[u8]) -> Result<i32, Unfit> {
    match i32::from_be_bytes(exactly(field)?) {
        i32::MAX => Err(infinity()),
        i32::MIN => Err(negative_infinity()),
        days => days.checked_add(DAYS_FROM_1970_TO_2000).ok_or(Unfit::Garbled),
    }
}

/// The last thirty of PostgreSQL's years do not fit in 64 bits once counted from 1970. `zone` goes into their text.
#[inline]
pub fn timestamp(field: &[u8], zone: &str) -> Result<i64, Unfit> {
    match i64::from_be_bytes(exactly(field)?) {
        i64::MAX => Err(infinity()),
        i64::MIN => Err(negative_infinity()),
        micros => micros.checked_add(MICROS_FROM_1970_TO_2000).ok_or_else(|| {
            let since_1970 = i128::from(micros) + i128::from(MICROS_FROM_1970_TO_2000);
            Unfit::odd(Oddity::OutOfRange, text::timestamp(since_1970, zone))
        }),
    }
}

pub fn interval(field: &[u8], can_be_infinite: bool) -> Result<Interval, Unfit> {
    let packed = i128::from_be_bytes(exactly(field)?);
    match ((packed >> 64) as i64, (packed >> 32) as i32, packed as i32) {
        (i64::MAX, i32::MAX, i32::MAX) if can_be_infinite => Err(infinity()),
        (i64::MIN, i32::MIN, i32::MIN) if can_be_infinite => Err(negative_infinity()),
        (micros, days, months) => Ok(Interval { months, days, micros }),
    }
}

fn infinity() -> Unfit {
    Unfit::odd(Oddity::Infinity, "infinity")
}

fn negative_infinity() -> Unfit {
    Unfit::odd(Oddity::NegativeInfinity, "-infinity")
}
