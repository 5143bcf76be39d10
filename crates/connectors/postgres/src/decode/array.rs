//! An array as the server prints it, such as `{{1,NULL},{3,4}}`, into JSON.
//!
//! The printed form serves for every type of member, even one that has no binary form.

use std::io::Write;

use super::{Members, Unfit};

pub fn to_json(array: &[u8], members: Members, delimiter: u8, out: &mut Vec<u8>) -> Result<(), Unfit> {
    if !array.starts_with(b"[") {
        return write_lists(array, members, delimiter, out);
    }
    // An array that does not count from 1 starts with its bounds: `[0:1][5:6]={...}`.
    let (bounds, lists) = array.split_at(array.iter().position(|byte| *byte == b'=').ok_or(Unfit::Garbled)?);
    out.extend_from_slice(br#"{"lower_bounds":["#);
    for (at, dimension) in bounds.split(|byte| *byte == b'[').skip(1).enumerate() {
        out.extend((at > 0).then_some(b','));
        out.extend(dimension.iter().take_while(|byte| **byte != b':'));
    }
    out.extend_from_slice(br#"],"values":"#);
    write_lists(&lists[1..], members, delimiter, out)?;
    out.push(b'}');
    Ok(())
}

fn write_lists(mut rest: &[u8], members: Members, delimiter: u8, out: &mut Vec<u8>) -> Result<(), Unfit> {
    while let Some((&first, after)) = rest.split_first() {
        let punctuation = match first {
            b'{' => b'[',
            b'}' => b']',
            _ if first == delimiter => b',',
            b'"' => {
                rest = write_quoted(after, out)?;
                continue;
            }
            _ => {
                let end = rest.iter().position(|byte| *byte == delimiter || *byte == b'}').ok_or(Unfit::Garbled)?;
                write_bare(&rest[..end], members, out);
                rest = &rest[end..];
                continue;
            }
        };
        out.push(punctuation);
        rest = after;
    }
    Ok(())
}

fn write_bare(member: &[u8], members: Members, out: &mut Vec<u8>) {
    match (member, members) {
        (b"NULL", _) => out.extend_from_slice(b"null"),
        (b"t", Members::Booleans) => out.extend_from_slice(b"true"),
        (b"f", Members::Booleans) => out.extend_from_slice(b"false"),
        // JSON has no number for NaN or Infinity, so those go on to be strings.
        ([.., b'0'..=b'9'], Members::Numbers | Members::Money) => out.extend_from_slice(member),
        _ => {
            out.push(b'"');
            member.iter().for_each(|byte| write_in_string(*byte, out));
            out.push(b'"');
        }
    }
}

/// Takes a member from after its opening quote, and gives what follows the closing one.
fn write_quoted<'a>(member: &'a [u8], out: &mut Vec<u8>) -> Result<&'a [u8], Unfit> {
    out.push(b'"');
    let mut bytes = member.iter();
    loop {
        match *bytes.next().ok_or(Unfit::Garbled)? {
            b'"' => break,
            b'\\' => write_in_string(*bytes.next().ok_or(Unfit::Garbled)?, out),
            byte => write_in_string(byte, out),
        }
    }
    out.push(b'"');
    Ok(bytes.as_slice())
}

#[inline]
fn write_in_string(byte: u8, out: &mut Vec<u8>) {
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        b'\t' => out.extend_from_slice(b"\\t"),
        ..b' ' => drop(write!(out, "\\u{byte:04x}")),
        _ => out.push(byte),
    }
}
