//! An array as the source turned it into JSON, back into the server's own spelling, as a field of COPY's text format.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use serde_json::value::RawValue;

use super::text::escape;

pub fn from_json(json: &[u8], delimiter: u8, out: &mut Vec<u8>) -> io::Result<()> {
    if !json.starts_with(b"{") {
        return write_lists(json, delimiter, out);
    }
    // An array that does not count from 1 must state both bounds of each dimension: `[0:1][5:6]={...}`.
    let members: HashMap<&str, &RawValue> = serde_json::from_slice(json)?;
    let member = |name| members.get(name).map(|member| member.get()).ok_or(io::ErrorKind::InvalidData);
    let (lower_bounds, lists): (Vec<i64>, _) = (serde_json::from_str(member("lower_bounds")?)?, member("values")?);
    let mut list = lists;
    for lower in lower_bounds {
        let items: Vec<&RawValue> = serde_json::from_str(list)?;
        write!(out, "[{lower}:{}]", lower.saturating_add(items.len() as i64 - 1))?;
        list = items.first().map_or("", |item| item.get());
    }
    out.push(b'=');
    write_lists(lists.as_bytes(), delimiter, out)
}

/// Numbers, `true`, `false` and `null` mean the same in both spellings.
fn write_lists(mut json: &[u8], delimiter: u8, out: &mut Vec<u8>) -> io::Result<()> {
    while let Some((&first, rest)) = json.split_first() {
        match first {
            b'"' => {
                json = write_string(json, out)?;
                continue;
            }
            b'[' => out.push(b'{'),
            b']' => out.push(b'}'),
            b',' => out.push(delimiter),
            b'{' | b'\\' => return Err(io::ErrorKind::InvalidData.into()),
            _ if first.is_ascii_whitespace() => {}
            _ => out.push(first),
        }
        json = rest;
    }
    Ok(())
}

/// Takes a string from its opening quote, and gives what follows the closing one.
fn write_string<'a>(json: &'a [u8], out: &mut Vec<u8>) -> io::Result<&'a [u8]> {
    let end = json[1..].iter().position(|byte| matches!(byte, b'"' | b'\\')).ok_or(io::ErrorKind::InvalidData)? + 1;
    if json[end] == b'"' {
        escape(&json[..=end], out);
        return Ok(&json[end + 1..]);
    }
    let mut strings = serde_json::Deserializer::from_slice(json).into_iter::<String>();
    let text = strings.next().ok_or(io::ErrorKind::InvalidData)??;
    escape(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")).as_bytes(), out);
    Ok(&json[strings.byte_offset()..])
}
