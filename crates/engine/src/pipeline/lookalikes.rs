//! Finds the new tables that would bring in clear what another table's own settings mask: a backup of it, a detached
//! partition, or the old table that a migration has swapped out.

use std::collections::HashSet;

use waybill_core::{
    Error, Table,
    settings::{Selection, TableSettings},
    source::Catalog,
};

/// A table with columns that only its own settings leave out or hash.
pub(super) struct Guarded<'a> {
    table: &'a Table,
    masked: Vec<&'a str>,
}

impl<'a> Guarded<'a> {
    pub fn all(selection: &Selection, catalog: &'a Catalog) -> Vec<Self> {
        let guarded = |(table, settings): (&'a Table, &TableSettings)| {
            let (own, usual) = (in_clear(table, settings), in_clear(table, &selection.defaults));
            let masked: Vec<_> = usual.difference(&own).copied().collect();
            (!masked.is_empty()).then_some(Self { table, masked })
        };
        selection.own_settings(catalog).filter_map(guarded).collect()
    }

    /// The error, if `other` has at least three quarters of this table's columns, and the reverse, and would be copied
    /// with a masked one in clear.
    pub fn exposed_by(&self, other: &Table, settings: &TableSettings) -> Option<Error> {
        let names: HashSet<_> = self.table.columns.iter().map(|column| &column.name).collect();
        let shared = other.columns.iter().filter(|column| names.contains(&column.name)).count();
        let clear = in_clear(other, settings);
        let column = self.masked.iter().filter(|name| clear.contains(*name)).min()?;
        (4 * shared >= 3 * names.len().max(other.columns.len())).then(|| {
            Error::failed(format!(
                "it is new, and looks like a copy of {}, whose `{column}` is left out or hashed",
                self.table.id
            ))
            .with_remedy(
                "Give it settings of its own, or leave it out with `tables`. To copy it as it is, run `waybill \
                     resync` with `--table` for it.",
            )
        })
    }
}

fn in_clear<'a>(table: &'a Table, settings: &TableSettings) -> HashSet<&'a str> {
    &settings.chosen_columns(table) - &settings.hashed_columns(table)
}
