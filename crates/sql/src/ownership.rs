//! Tells Waybill's tables from the user's.
//!
//! The mark is the comment on `_wb_origin`. A table that a user makes from one of ours has the column
//! but not its comment, and the table's own comment stays the user's to write.

use waybill_core::{Error, LaneState, ORIGIN_COLUMN, Result, TableName};

use crate::LiveTable;

const MARK: &str = "Filled by Waybill, lane ";

pub(crate) fn mark(lane: &str) -> String {
    format!("{MARK}{lane}. Joins _wb_origins.id. Keep this comment.")
}

/// Fails unless this lane made the table.
pub(crate) fn expect_own(live: &LiveTable, table: &TableName, lane: &str) -> Result<()> {
    let comment = live.column(ORIGIN_COLUMN).and_then(|column| column.comment.as_deref());
    let maker = match comment.and_then(|comment| comment.split_once(MARK)) {
        Some((_, rest)) if rest.starts_with(lane) => return Ok(()),
        Some(_) => "Waybill filled for another table, integration or `schema` setting",
        None => "Waybill did not create",
    };
    Err(Error::failed(format!("the warehouse has a table {table} that {maker}"))
        .with_remedy("It was not touched. Rename or drop it, or give the integration another name or schema."))
}

/// Fails if a column that a commit is the first to bring has the name of one that a user added.
pub(crate) fn expect_own_columns(live: &LiveTable, before: Option<&LaneState>, after: &LaneState) -> Result<()> {
    // A lane whose state was deleted no longer knows which columns are its own.
    let Some(before) = before.filter(|before| before.synced_at.is_some()) else { return Ok(()) };
    let was_claimed = |name: &&String| before.staged.iter().any(|staged| staged.new_columns.contains(name));
    let mut new = after.staged.iter().flat_map(|staged| &staged.new_columns).filter(|name| !was_claimed(name));
    match new.find_map(|name| live.column(name)) {
        Some(users) => Err(Error::failed(format!(
            "the source has a new column `{}`, and {} has one of that name that Waybill did not add",
            users.name, after.table
        ))
        .with_remedy("Rename or drop that column in the warehouse, or leave the source's out with `exclude`.")),
        None => Ok(()),
    }
}
