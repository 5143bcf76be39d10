//! The type that a column has after a commit, given the one that it had.

use waybill_core::{
    Column, LogicalType,
    destination::{Capabilities, Field},
};

/// A new column's type: the source's own where the destination has that, else the nearest that loses nothing.
pub(super) fn first_type(name: String, column: &Column, capabilities: &Capabilities) -> Field {
    if !(capabilities.has_type)(column.ty) {
        return Field::new(name, LogicalType::Text);
    }
    let is_shared = |system: &str| capabilities.natives.is_some_and(|natives| natives.system == system);
    let native = column.native.as_ref().filter(|native| is_shared(&native.system));
    Field { name, ty: column.ty, native: native.map(|native| native.name.clone()) }
}

/// What may become of the values that a column has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OldValues {
    /// They must survive: they are history, or rows are paired by them.
    Needed,
    /// The commit brings all of them again.
    Replaceable,
    /// The same, and the user asked for the source's type, even if it is narrower.
    Unwanted,
}

/// A column's next type, and whether that makes its values void. Asked again with the result, it changes nothing.
pub(super) fn next_type(old: &Field, wanted: Field, values: OldValues, capabilities: &Capabilities) -> (Field, bool) {
    let holds = |wide: &Field, narrow: &Field| {
        let natively = |name: &String| {
            narrow
                .native
                .as_ref()
                .zip(capabilities.natives)
                .is_some_and(|(other, natives)| name == other || (natives.holds)(name, other))
        };
        wide.ty.widened(narrow.ty) == Some(wide.ty) && wide.native.as_ref().is_none_or(natively)
    };
    if holds(old, &wanted) && values != OldValues::Unwanted {
        return (old.clone(), false);
    }
    if holds(&wanted, old) {
        return (wanted, false);
    }
    match old.ty.widened(wanted.ty).filter(|ty| (capabilities.has_type)(*ty)) {
        // Only the source's own type for it differs, or the values are text from now on.
        Some(ty) if ty == wanted.ty && values != OldValues::Needed => (wanted, true),
        Some(ty) if values != OldValues::Unwanted => (Field::new(wanted.name, ty), false),
        None if values == OldValues::Needed => (Field::new(wanted.name, LogicalType::Text), false),
        _ => (wanted, true),
    }
}
