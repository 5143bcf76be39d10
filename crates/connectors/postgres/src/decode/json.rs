//! JSON, which is never parsed, so that no digit can change.

use waybill_core::{source::Oddity, text};

use super::{Unfit, variable::copy};

pub const JSONB_VERSION: u8 = 1;

pub fn copy_jsonb(field: &[u8], out: &mut Vec<u8>) -> Result<(), Unfit> {
    copy(field.strip_prefix(&[JSONB_VERSION]).ok_or(Unfit::Garbled)?, out)
}

/// Unlike `jsonb`, `json` takes an escape for half a character, which other readers of JSON refuse.
pub fn copy_json(field: &[u8], out: &mut Vec<u8>) -> Result<(), Unfit> {
    if field.contains(&b'\\') && has_lone_surrogate(field) {
        let spelling = str::from_utf8(field).map_or_else(|_| text::malformed(field), str::to_owned);
        return Err(Unfit::odd(Oddity::Malformed, spelling));
    }
    copy(field, out)
}

fn has_lone_surrogate(mut json: &[u8]) -> bool {
    while let Some(backslash) = json.iter().position(|byte| *byte == b'\\') {
        json = &json[backslash..];
        let length = match (escaped_unit(json), json.get(6..).and_then(escaped_unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => return true,
            _ => 2,
        };
        json = json.get(length..).unwrap_or_default();
    }
    false
}

/// The UTF-16 unit of a `\uXXXX` at the start.
fn escaped_unit(json: &[u8]) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(json.strip_prefix(b"\\u")?.get(..4)?).ok()?, 16).ok()
}
