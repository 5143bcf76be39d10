//! Compares a warehouse table with its [`Reference`].

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use waybill_core::{ORIGIN_COLUMN, SCOPE_COLUMN, SYNCED_AT_COLUMN, SYSTEM_COLUMNS, settings::Mode};

use super::{
    super::{Contents, Value},
    application::ID,
    reference::{Reference, Rules, Version},
};

type Row = BTreeMap<String, Value>;

const DELETED: &str = "_wb_deleted";
const VALID_FROM: &str = "_wb_valid_from";
const VALID_TO: &str = "_wb_valid_to";
const ACTIVE: &str = "_wb_active";

/// Describes the first difference, if there is one.
pub fn compare(rules: Rules, reference: &Reference, found: Option<&Contents>) -> Result<(), String> {
    let found = match (found, reference.copied.is_empty()) {
        (None, true) => return Ok(()),
        (None, false) => return Err("there is no table".to_owned()),
        (Some(_), true) => return Err("there is a table, but no commit".to_owned()),
        (Some(found), false) => found,
    };
    compare_columns(rules.mode, reference, found)?;
    let rows: Vec<Row> =
        found.rows.iter().map(|row| found.columns.iter().cloned().zip(row.clone()).collect()).collect();
    if let Some(row) = rows.iter().find(|row| !is_consistent(rules.mode, row)) {
        return Err(format!("this row contradicts itself: {row:?}"));
    }

    let identity = |row: &Row| -> Vec<Value> {
        let columns = reference.copied.iter().filter(|column| !rules.is_keyed || column.name == ID);
        columns.map(|column| row[&column.name].clone()).collect()
    };
    let mut groups: BTreeMap<_, (Vec<&Version>, Vec<&Row>)> = BTreeMap::new();
    reference.versions.iter().for_each(|version| groups.entry(identity(&version.cells)).or_default().0.push(version));
    rows.iter().for_each(|row| groups.entry(identity(row)).or_default().1.push(row));
    for (identity, (mut versions, mut rows)) in groups {
        versions.sort_by_key(|version| version.to.is_none());
        rows.sort_by_key(|row| (is_current(row), instant(row, VALID_FROM), instant(row, SYNCED_AT_COLUMN)));
        let is_equal = versions.len() == rows.len() && versions.iter().zip(&rows).all(|(a, b)| is_version(a, b));
        if !is_equal || (rules.mode == Mode::History && rules.is_keyed && !has_same_periods(&versions, &rows)) {
            let (versions, rows) = (listed(&versions), listed(&rows));
            return Err(format!("the rows of {identity:?} should be{versions}\nbut are{rows}"));
        }
    }
    Ok(())
}

fn compare_columns(mode: Mode, reference: &Reference, found: &Contents) -> Result<(), String> {
    let of_mode: &[&str] = match mode {
        Mode::Mirror | Mode::Append => &[],
        Mode::SoftDelete => &[DELETED],
        Mode::History => &[VALID_FROM, VALID_TO, ACTIVE],
    };
    let data = reference.copied.iter().map(|column| &column.name).chain(&reference.stale).map(String::as_str);
    let wanted: BTreeSet<_> = data.chain(SYSTEM_COLUMNS.map(|(name, _)| name)).chain(of_mode.iter().copied()).collect();
    let found: BTreeSet<_> = found.columns.iter().map(String::as_str).collect();
    (found == wanted).then_some(()).ok_or_else(|| format!("the columns should be {wanted:?}, but are {found:?}"))
}

fn is_consistent(mode: Mode, row: &Row) -> bool {
    let says = |column: &str, truth: bool| row[column] == Some(truth.to_string());
    let (from, to) = (instant(row, VALID_FROM), instant(row, VALID_TO));
    let has_lineage = row[ORIGIN_COLUMN].is_some() && row[SYNCED_AT_COLUMN].is_some();
    has_lineage
        && match mode {
            Mode::Mirror | Mode::Append => true,
            Mode::SoftDelete => says(DELETED, !is_current(row)),
            Mode::History if is_current(row) => says(ACTIVE, true) && from.is_some() && to.is_none(),
            Mode::History => says(ACTIVE, false) && from.is_some() && from < to,
        }
}

fn is_version(version: &Version, row: &Row) -> bool {
    version.to.is_none() == is_current(row) && version.cells.iter().all(|(name, value)| row[name] == *value)
}

/// Each version starts just when the last one ended, or later if the key was gone meanwhile.
fn has_same_periods(versions: &[&Version], rows: &[&Row]) -> bool {
    let wanted = versions.windows(2).map(|pair| pair[0].to.cmp(&Some(pair[1].from)));
    wanted.eq(rows.windows(2).map(|pair| instant(pair[0], VALID_TO).cmp(&instant(pair[1], VALID_FROM))))
}

fn is_current(row: &Row) -> bool {
    row[SCOPE_COLUMN].is_some()
}

fn instant(row: &Row, column: &str) -> Option<Timestamp> {
    row.get(column)?.as_ref().map(|text| text.parse().unwrap())
}

fn listed(items: &[impl std::fmt::Debug]) -> String {
    items.iter().map(|item| format!("\n    {item:?}")).collect::<Vec<_>>().concat()
}
