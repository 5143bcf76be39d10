//! Text from a database of any encoding, as UTF-8.
//!
//! SQLite's own conversion from UTF-16 joins half a surrogate pair with whatever follows it, and so
//! makes up a character. Such a database is asked for its text's bytes instead, and for its blobs
//! as hexadecimal text, which keeps the two apart.

use rusqlite::{Connection, types::ValueRef};

#[derive(Clone, Copy)]
pub enum Encoding {
    Utf8,
    /// With the byte order.
    Utf16(fn([u8; 2]) -> u16),
}

impl Encoding {
    pub fn of(connection: &Connection) -> rusqlite::Result<Self> {
        let name: String = connection.pragma_query_value(None, "encoding", |row| row.get(0))?;
        Ok(match &*name {
            "UTF-16le" => Self::Utf16(u16::from_le_bytes),
            "UTF-16be" => Self::Utf16(u16::from_be_bytes),
            _ => Self::Utf8,
        })
    }

    /// What to select for a quoted column.
    pub fn expression(self, column: String) -> String {
        match self {
            Self::Utf8 => column,
            Self::Utf16(_) => format!(
                "CASE typeof({column}) WHEN 'text' THEN CAST({column} AS BLOB) \
                 WHEN 'blob' THEN hex({column}) ELSE {column} END"
            ),
        }
    }

    /// The stored value, from what [`expression`](Self::expression) gave.
    #[inline]
    pub fn decode<'a>(self, value: ValueRef<'a>, scratch: &'a mut Vec<u8>) -> ValueRef<'a> {
        match (self, value) {
            (Self::Utf16(order), ValueRef::Blob(bytes)) => {
                scratch.clear();
                transcode(bytes, order, scratch);
                ValueRef::Text(scratch)
            }
            (Self::Utf16(_), ValueRef::Text(digits)) => {
                scratch.resize(digits.len() / 2, 0);
                hex::decode_to_slice(digits, scratch).map_or(value, |()| ValueRef::Blob(scratch))
            }
            _ => value,
        }
    }
}

/// Half a pair becomes the three bytes that it would have as a character, which are not valid UTF-8.
fn transcode(bytes: &[u8], order: fn([u8; 2]) -> u16, out: &mut Vec<u8>) {
    for decoded in char::decode_utf16(bytes.as_chunks().0.iter().copied().map(order)) {
        match decoded.map_err(|error| error.unpaired_surrogate()) {
            Ok(character) => out.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
            Err(half) => out.extend([0xed, 0x80 | (half >> 6 & 0x3f) as u8, 0x80 | (half & 0x3f) as u8]),
        }
    }
}
