//! Fits one batch's values to the destination's types and limits.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, Date32Array, StringArray, TimestampMicrosecondArray},
    compute::{CastOptions, cast_with_options, interleave, nullif},
    error::ArrowError,
};
use waybill_core::{
    LogicalType,
    destination::Field,
    source::{Batch, OddValue, Oddity},
    text::fingerprint,
};
use waybill_package::value_widths;

use super::Fitting;
use crate::spelling::{spell, spell_value};

/// How much of a key's text that does not fit is kept in its stand-in.
const STAND_IN_BYTES: usize = 32;

/// A value that is not loaded.
pub(crate) struct Misfit {
    pub row: usize,
    pub column: usize,
    pub reason: String,
    pub value: String,
}

impl Fitting {
    /// A batch with these types, in the layout's. Its odd values are then those that a native type holds.
    pub fn fit_batch(&self, batch: &Batch, types: &[LogicalType]) -> Result<(Batch, Vec<Misfit>), ArrowError> {
        let mut by_column = vec![Vec::new(); types.len()];
        batch.odd_values.iter().for_each(|odd| by_column[odd.column].push(odd));
        let mut fitted =
            Batch { columns: Vec::new(), rows: batch.rows, scopes: batch.scopes.clone(), odd_values: Vec::new() };
        let mut misfits = Vec::new();
        for (column, ((from, to), odd_values)) in types.iter().zip(&self.layout.columns).zip(by_column).enumerate() {
            let mut array = match to.ty {
                same if same == *from => batch.columns[column].clone(),
                LogicalType::Text => spell(&batch.columns[column], *from)?,
                wider => cast_with_options(
                    &batch.columns[column],
                    &wider.arrow(),
                    &CastOptions { safe: false, ..CastOptions::default() },
                )?,
            };
            let (placeable, rest): (Vec<_>, Vec<_>) = odd_values.into_iter().partition(|odd| self.holds(to.ty, odd));
            array = put_back(&array, to.ty, &placeable)?;
            let (native, lost): (Vec<_>, Vec<_>) = rest.into_iter().partition(|odd| self.is_only_native(odd));
            fitted.odd_values.extend(native.into_iter().cloned());

            let reason = |odd: &OddValue| match odd.oddity {
                Oddity::Malformed => "it is not valid Unicode".to_owned(),
                _ => format!("the warehouse's {} cannot hold it", to.ty),
            };
            let mut unfit: Vec<_> = lost.into_iter().map(|odd| (odd.row, reason(odd))).collect();
            unfit.extend(self.over_limits(&array));
            let first = misfits.len();
            for (row, reason) in unfit {
                misfits.push(Misfit {
                    row,
                    column,
                    reason,
                    value: spell_value(batch, row, column, *from)?.unwrap_or_default(),
                });
            }
            fitted.columns.push(self.without(&array, to, &misfits[first..])?);
        }
        fitted.odd_values.sort_by_key(|odd| odd.row);
        Ok((fitted, misfits))
    }

    /// Whether the destination's `ty` has a value for one that Arrow's did not.
    fn holds(&self, ty: LogicalType, odd: &OddValue) -> bool {
        match (ty, odd.oddity) {
            (_, Oddity::Malformed) => false,
            (LogicalType::Text, _) => true,
            (
                LogicalType::Date | LogicalType::Timestamp | LogicalType::TimestampTz,
                Oddity::Infinity | Oddity::NegativeInfinity,
            ) => self.capabilities.infinite_times,
            _ => false,
        }
    }

    /// Whether its column's native type holds a value that the logical one does not.
    pub(super) fn is_only_native(&self, odd: &OddValue) -> bool {
        let column = &self.layout.columns[odd.column];
        column.native.is_some() && odd.oddity != Oddity::Malformed && !self.holds(column.ty, odd)
    }

    /// The rows whose text or bytes the destination refuses, each with the reason.
    fn over_limits(&self, array: &ArrayRef) -> Vec<(usize, String)> {
        let limit = self.capabilities.max_value_bytes;
        let texts = array
            .as_string_opt::<i32>()
            .filter(|texts| !self.capabilities.nul_in_text && texts.value_data().contains(&0));
        let reason = |(row, width): (usize, usize)| match width > limit {
            true => Some((row, format!("{width} bytes, over the warehouse's limit of {limit}"))),
            false => texts?
                .value(row)
                .contains('\0')
                .then(|| (row, "the warehouse's text cannot hold the character NUL".to_owned())),
        };
        value_widths(array).enumerate().filter_map(reason).collect()
    }

    /// Puts NULL in the misfits' place. A key's text gets a stand-in, so that two such rows do not become one.
    fn without(&self, array: &ArrayRef, column: &Field, misfits: &[Misfit]) -> Result<ArrayRef, ArrowError> {
        if misfits.is_empty() {
            return Ok(array.clone());
        }
        if column.ty == LogicalType::Text && self.layout.key.contains(&column.name) {
            let stand_in = |Misfit { value, .. }: &Misfit| {
                let start = value[..value.floor_char_boundary(STAND_IN_BYTES)].replace('\0', "?");
                format!("{start}~{}", fingerprint(&[value], 24))
            };
            let stand_ins = StringArray::from_iter_values(misfits.iter().map(stand_in));
            return replace(array, misfits.iter().map(|misfit| misfit.row), Arc::new(stand_ins));
        }
        let mut is_misfit = vec![false; array.len()];
        misfits.iter().for_each(|misfit| is_misfit[misfit.row] = true);
        nullif(array, &BooleanArray::from(is_misfit))
    }
}

/// Puts odd values in the place of their NULLs: as text, or as a time type's extremes.
pub(super) fn put_back(array: &ArrayRef, ty: LogicalType, odd_values: &[&OddValue]) -> Result<ArrayRef, ArrowError> {
    let signs = odd_values.iter().map(|odd| if odd.oddity == Oddity::Infinity { 1 } else { -1 });
    let values: ArrayRef = match ty {
        _ if odd_values.is_empty() => return Ok(array.clone()),
        LogicalType::Text => Arc::new(StringArray::from_iter_values(odd_values.iter().map(|odd| &odd.text))),
        LogicalType::Date => Arc::new(Date32Array::from_iter_values(signs.map(|sign| sign * i32::MAX))),
        _ => {
            let extremes = TimestampMicrosecondArray::from_iter_values(signs.map(|sign| i64::from(sign) * i64::MAX));
            Arc::new(extremes.with_data_type(ty.arrow()))
        }
    };
    replace(array, odd_values.iter().map(|odd| odd.row), values)
}

fn replace(array: &ArrayRef, rows: impl Iterator<Item = usize>, values: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let mut picks: Vec<(usize, usize)> = (0..array.len()).map(|row| (0, row)).collect();
    rows.enumerate().for_each(|(at, row)| picks[row] = (1, at));
    interleave(&[array, &values], &picks)
}
