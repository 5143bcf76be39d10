//! Settings that are valid, and do less than their writer may think.

use waybill_core::settings::{Method, Selection, TableSettings};
use waybill_engine::PlannedTable;

/// Whether `since` is set and no table can be read by date. It takes no look at the source.
pub fn has_idle_since(selection: &Selection) -> bool {
    let all = || selection.tables.values().chain([&selection.defaults]);
    all().any(|own| own.since.is_some()) && all().all(|own| own.method != Method::Cursor)
}

/// Whether any table has a key that only a table that is read by date heeds.
pub fn sets_dates(selection: &Selection) -> bool {
    selection.tables.values().chain([&selection.defaults]).any(|own| own.since.is_some() || own.lookback.is_some())
}

/// Names the chosen tables that ignore `since`, and those that ignore `lookback`.
pub fn ignored_dates(tables: &[PlannedTable]) -> Vec<String> {
    let note = |key: &str, is_set: fn(&TableSettings) -> bool| {
        let ignores = |planned: &&PlannedTable| {
            planned.settings.as_ref().is_some_and(is_set)
                && planned.shape.as_ref().is_some_and(|shape| !TableSettings::reads_by_date(shape))
        };
        let names: Vec<_> = tables.iter().filter(ignores).map(|planned| planned.table.id.to_string()).collect();
        (!names.is_empty())
            .then(|| format!("these tables ignore `{key}`, as no cursor reads them by date: {}", names.join(", ")))
    };
    let notes = [note("since", |own| own.since.is_some()), note("lookback", |own| own.lookback.is_some())];
    notes.into_iter().flatten().collect()
}
