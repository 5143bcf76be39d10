//! The fields that follow a row's columns, and say which scope it is in.

use waybill_core::source::Scope;

/// Reads the last few fields of each row.
pub trait Tags: Send {
    /// How many fields those are.
    fn fields(&self) -> usize;

    /// Takes them from what is left of each row, and adds its scope to `scopes`. It fails if they are not as expected.
    fn read(&mut self, rows: &mut [&[u8]], scopes: &mut Vec<Scope>) -> Option<()>;
}

/// Takes a row's next field, which must be `N` bytes long.
#[inline]
pub fn take_field<const N: usize>(row: &mut &[u8]) -> Option<[u8; N]> {
    let (field, rest) = row.strip_prefix(&(N as u32).to_be_bytes())?.split_first_chunk()?;
    *row = rest;
    Some(*field)
}
