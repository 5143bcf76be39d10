//! `numeric` in its binary form: four 16-bit words (the count of digits, the first digit's weight, the sign and the
//! display scale) followed by digits of base 10,000. The server strips zeros from either end.

use arrow::{array::ArrayRef, datatypes::ArrowNativeType};

use super::{
    binary::{Column, fields},
    byte_strings, values,
};

const BASE: u64 = 10_000;
const DECIMALS_PER_DIGIT: usize = 4;
const HEADER_BYTES: usize = 8;
const NEGATIVE: u16 = 0x4000;

fn header(digits: usize, weight: i16, sign: u16, scale: u16) -> [u8; HEADER_BYTES] {
    let words = [digits as u16, weight.cast_unsigned(), sign, scale];
    words.into_iter().fold(0, |packed, word| (packed << 16) | u64::from(word)).to_be_bytes()
}

/// Decimals that are counts of their smallest unit. All get as many digits as the greatest needs, which spares
/// measuring each.
pub(super) fn from_units<T: ArrowNativeType + Into<i128>>(array: &ArrayRef, scale: u8) -> Box<dyn Column> {
    let values = values::<T>(array);
    let greatest = values.iter().map(|units| (*units).into().unsigned_abs()).max().unwrap_or(0);
    let fraction_digits = usize::from(scale).div_ceil(DECIMALS_PER_DIGIT);
    // The last digit is filled up with zeros, so that the point falls between two digits.
    let zeros = fraction_digits * DECIMALS_PER_DIGIT - usize::from(scale);
    let padding = 10_u64.pow(zeros as u32);
    let digits = (greatest.checked_ilog10().unwrap_or(0) as usize + 1 + zeros).div_ceil(DECIMALS_PER_DIGIT);
    let weight = digits as i16 - 1 - fraction_digits as i16;
    let headers = [0, NEGATIVE].map(|sign| header(digits, weight, sign, scale.into()));
    let is_narrow = greatest <= u128::from(u64::MAX / padding);
    fields(
        array,
        move |_| HEADER_BYTES + 2 * digits,
        move |row, out| {
            let units: i128 = values[row].into();
            let (head, body) = out.split_at_mut(HEADER_BYTES);
            head.copy_from_slice(&headers[usize::from(units < 0)]);
            let places = body.as_chunks_mut().0.iter_mut().rev();
            if is_narrow {
                let mut rest = units.unsigned_abs() as u64 * padding;
                for place in places {
                    *place = ((rest % BASE) as u16).to_be_bytes();
                    rest /= BASE;
                }
            } else {
                let (mut rest, mut factor) = (units.unsigned_abs(), padding);
                for place in places {
                    let divisor = u128::from(BASE / factor);
                    *place = (((rest % divisor) as u64 * factor) as u16).to_be_bytes();
                    (rest, factor) = (rest / divisor, 1);
                }
            }
        },
    )
}

/// Numbers as the server prints them. `None` if one is spelled in another way, and so must be left to the server.
pub(super) fn from_text(array: &ArrayRef) -> Option<Box<dyn Column>> {
    let (mut encoded, mut starts) = (Vec::new(), vec![0]);
    for text in &byte_strings(array) {
        text.map_or(Some(()), |text| append(text, &mut encoded))?;
        starts.push(encoded.len());
    }
    let sizes: Vec<_> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    Some(fields(
        array,
        move |row| sizes[row],
        move |row, out| out.copy_from_slice(&encoded[starts[row]..starts[row + 1]]),
    ))
}

fn append(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (sign, unsigned) = text.strip_prefix(b"-").map_or((0, text), |rest| (NEGATIVE, rest));
    let (whole, rest) = unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let fraction = rest.strip_prefix(b".").unwrap_or(rest);
    if whole.is_empty() || !fraction.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let (before, after) = (whole.rchunks(DECIMALS_PER_DIGIT).rev(), fraction.chunks(DECIMALS_PER_DIGIT));
    let digits = usize::from(u16::try_from(before.len() + after.len()).ok()?);
    out.extend(header(digits, i16::try_from(before.len() - 1).ok()?, sign, u16::try_from(fraction.len()).ok()?));
    let number = |decimals: &[u8]| decimals.iter().fold(0, |sum, decimal| sum * 10 + u16::from(decimal - b'0'));
    let padded = |decimals: &[u8]| number(decimals) * 10_u16.pow((DECIMALS_PER_DIGIT - decimals.len()) as u32);
    out.extend(before.map(number).chain(after.map(padded)).flat_map(u16::to_be_bytes));
    Some(())
}
