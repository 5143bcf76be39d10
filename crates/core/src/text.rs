//! Values and names as text.

use std::fmt::Write;

use xxhash_rust::xxh3::xxh3_128;

const MICROS_PER_SECOND: u64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// A question that offers the nearest candidate, ending in a space, or nothing if none is near.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, nearest)| format!("Did you mean `{nearest}`? "))
}

/// The first `digits` (at most 32) hexadecimal digits of a hash of `parts`. Stored names and ids are
/// made of it, so it must never change.
pub fn fingerprint(parts: &[&str], digits: usize) -> String {
    let framed: String = parts.iter().flat_map(|part| [part.len().to_string(), format!(":{part}")]).collect();
    let mut hash = format!("{:032x}", xxh3_128(framed.as_bytes()));
    hash.truncate(digits);
    hash
}

/// Bytes as `\x00ff`.
pub fn bytes(value: &[u8]) -> String {
    format!("\\x{}", hex::encode(value))
}

/// Text that is not valid UTF-8, with each stray byte as `\xff` and each backslash doubled.
pub fn malformed(value: &[u8]) -> String {
    let mut text = String::with_capacity(value.len());
    for chunk in value.utf8_chunks() {
        text += &chunk.valid().replace('\\', "\\\\");
        text.extend(chunk.invalid().iter().map(|byte| bytes(&[*byte])));
    }
    text
}

/// Days since 1970 as `2024-02-29` or `0044-03-15 BC`.
pub fn date(days: i64) -> String {
    let (day, era) = calendar_day(days);
    day + era
}

/// Microseconds as `04:05:06.789`, with as many hours as there are.
pub fn time(micros: u64) -> String {
    let (seconds, fraction) = (micros / MICROS_PER_SECOND, micros % MICROS_PER_SECOND);
    let mut text = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if fraction != 0 {
        let _ = write!(text, ".{}", format!("{fraction:06}").trim_end_matches('0'));
    }
    text
}

/// Microseconds since 1970 as `2024-02-29 04:05:06.789`, followed by `zone`.
///
/// Databases reach beyond the years of date libraries, and beyond 64 bits once counted from 1970.
pub fn timestamp(micros: i128, zone: &str) -> String {
    let days = micros.div_euclid(MICROS_PER_DAY.into()) as i64;
    let (day, era) = calendar_day(days);
    format!("{day} {}{zone}{era}", time(micros.rem_euclid(MICROS_PER_DAY.into()) as u64))
}

/// The date and the era's suffix, counted in 400-year cycles that start on 1 March.
fn calendar_day(days: i64) -> (String, &'static str) {
    const CYCLE_DAYS: i64 = 146_097;
    let since_year_zero = days + 719_468;
    let day_of_cycle = since_year_zero.rem_euclid(CYCLE_DAYS);
    let leap_days = day_of_cycle / 1460 - day_of_cycle / 36_524 + day_of_cycle / (CYCLE_DAYS - 1);
    let year_of_cycle = (day_of_cycle - leap_days) / 365;
    let day_of_year = day_of_cycle - (365 * year_of_cycle + year_of_cycle / 4 - year_of_cycle / 100);
    let months_since_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months_since_march + 2) / 5 + 1;
    let month = (months_since_march + 2) % 12 + 1;
    let year = since_year_zero.div_euclid(CYCLE_DAYS) * 400 + year_of_cycle + i64::from(month <= 2);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    (format!("{year:04}-{month:02}-{day:02}"), era)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_agree_with_a_date_library() {
        for days in (-719_162..2_932_000).step_by(97) {
            let expected = jiff::Timestamp::from_second(days * 86_400).unwrap().to_string();
            assert_eq!(date(days), expected[..10]);
        }
    }

    #[test]
    fn there_is_no_year_zero() {
        assert_eq!(date(-719_163), "0001-12-31 BC");
        assert_eq!(timestamp(-719_162 * i128::from(MICROS_PER_DAY) - 1, "+00"), "0001-12-31 23:59:59.999999+00 BC");
    }

    #[test]
    fn fingerprints_tell_where_parts_divide() {
        assert_ne!(fingerprint(&["a", "bc"], 12), fingerprint(&["ab", "c"], 12));
    }
}
