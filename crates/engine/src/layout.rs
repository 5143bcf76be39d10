//! A copy's columns in the destination, given those of the copies before it.

use std::collections::HashMap;

use waybill_core::{
    LogicalType, ORIGIN_COLUMN, SYNCED_AT_COLUMN, Shape, StoredColumn,
    destination::{Capabilities, Layout},
};

use crate::naming::assign;

/// The layout of a copy, and what the lane's state is to remember once it is published.
///
/// A column keeps its name for good, and keeps its type while that holds the source's, so that a
/// type never narrows under a user's queries. Otherwise it takes the source's, which loses nothing
/// because every row is replaced. A `resync` forgets the old types.
pub(crate) fn lay_out(
    shape: &Shape,
    before: &[StoredColumn],
    resync: bool,
    capabilities: &Capabilities,
) -> (Layout, Vec<StoredColumn>) {
    let mut stored = before.to_vec();
    let mut place: HashMap<&str, usize> = before.iter().enumerate().map(|(at, old)| (&*old.source, at)).collect();
    let storable = |ty| if (capabilities.has_type)(ty) { ty } else { LogicalType::Text };

    let new: Vec<_> = shape.columns.iter().filter(|column| !place.contains_key(&*column.name)).collect();
    let wanted: Vec<_> = new.iter().map(|column| vec![column.name.as_str()]).collect();
    let names = assign(&wanted, before.iter().map(|old| old.name.as_str()), capabilities);
    for (column, name) in new.into_iter().zip(names) {
        place.insert(&column.name, stored.len());
        stored.push(StoredColumn { source: column.name.clone(), name, ty: storable(column.ty) });
    }

    let mut columns = Vec::with_capacity(shape.columns.len() + 2);
    for column in &shape.columns {
        let kept = &mut stored[place[&*column.name]];
        if resync || !kept.ty.holds(column.ty) {
            kept.ty = storable(column.ty);
        }
        columns.push((kept.name.clone(), kept.ty));
    }
    columns.push((capabilities.folding.apply(SYNCED_AT_COLUMN), LogicalType::TimestampTz));
    columns.push((capabilities.folding.apply(ORIGIN_COLUMN), LogicalType::Int64));

    let names_of = |sources: &[String]| -> Vec<String> {
        sources.iter().filter_map(|source| place.get(source.as_str())).map(|&at| stored[at].name.clone()).collect()
    };
    let unlisted = || before.iter().filter(|old| shape.columns.iter().all(|column| column.name != old.source));
    let withheld =
        if shape.is_listed { unlisted().map(|old| old.name.clone()).collect() } else { names_of(&shape.withheld) };
    (Layout { columns, key: names_of(&shape.key), withheld }, stored)
}
