//! What a checkpoint holds, and how much of it a later reading may build on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waybill_core::{Shape, settings::TableSettings};
use waybill_relational::Mark;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    hold::Held,
    plan::Plan,
    scopes::{Scheme, Scoping},
};

/// Changes with the meaning of any field, scope or digest. A record of another version counts for nothing.
const VERSION: u32 = 1;
/// Rows hold 32 bits of a transaction's id, so only ids that are well within 2³¹ of each other can be compared.
const COMPARABLE_XIDS: u64 = 1 << 30;

/// All that can change a table's values while no row is written.
pub struct Basis {
    /// The server's history, the table, its columns, their types' definitions, and the filter.
    definition: String,
    /// The labels of the enums among those types, by their numbers.
    labels: BTreeMap<u32, String>,
    /// What columns hold in the rows that are older than they are. A rewrite puts that in the rows.
    missing_values: String,
    /// Which partitions there are, and since when.
    leaves: String,
}

impl Basis {
    pub fn new(Held { relation, storage, moment, .. }: &Held, shape: &Shape, settings: &TableSettings) -> Self {
        let attributes = || shape.columns.iter().filter_map(|column| relation.attribute(column.id));
        let columns = shape.columns.iter().zip(attributes());
        let columns = columns.map(|(column, it)| format!("{} {} {}", column.id, it.declaration, it.meaning.definition));
        let table = [
            format!("{} {} {}", relation.oid, storage.hides_rows, moment.surroundings),
            storage.last_crash.clone().unwrap_or_default(),
            relation.view_definition.clone().unwrap_or_default(),
            settings.filter.clone().unwrap_or_default(),
        ];
        Self {
            definition: fingerprint(table.into_iter().chain(columns)),
            labels: attributes().flat_map(|attribute| attribute.meaning.labels.clone()).collect(),
            missing_values: fingerprint(attributes().map(|attribute| &attribute.missing_value)),
            leaves: fingerprint(storage.leaves.iter().map(|leaf| format!("{} {}", leaf.oid, leaf.attachments))),
        }
    }

    /// A label that is added changes no row, and as a rule has a higher number than those before it.
    fn labels_up_to(&self, last: u32) -> String {
        fingerprint(self.labels.range(..=last).map(|(number, label)| format!("{number} {label}")))
    }
}

fn fingerprint(parts: impl Iterator<Item = impl AsRef<str>>) -> String {
    let bytes: Vec<u8> = parts.flat_map(|part| [part.as_ref().as_bytes(), b"\0"].concat()).collect();
    format!("{:032x}", xxh3_128(&bytes))
}

/// What one reading tells the next.
#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// This and the next four are from the [`Basis`].
    definition: String,
    last_label: u32,
    labels: String,
    missing_values: String,
    leaves: String,
    oldest_xid: u64,
    next_xid: u64,
    is_standby: bool,
    pub scoping: Scoping,
    is_unsteady: bool,
    cursor: Option<Mark>,
}

impl Record {
    pub fn new(Plan { basis, moment, scheme, .. }: &Plan, cursor: Option<Mark>, is_unsteady: bool) -> Self {
        let last_label = basis.labels.keys().next_back().copied().unwrap_or(0);
        Self {
            version: VERSION,
            definition: basis.definition.clone(),
            last_label,
            labels: basis.labels_up_to(last_label),
            missing_values: basis.missing_values.clone(),
            leaves: basis.leaves.clone(),
            oldest_xid: moment.oldest_xid,
            next_xid: moment.next_xid,
            is_standby: moment.is_standby,
            scoping: scheme.scoping(),
            is_unsteady,
            cursor,
        }
    }

    /// Whether a row that has not been written since then still has the same values.
    pub fn holds_for(&self, Plan { basis, moment, .. }: &Plan) -> bool {
        self.version == VERSION
            && self.definition == basis.definition
            && self.labels == basis.labels_up_to(self.last_label)
            // A server that was put back to an earlier state gives the same ids out again.
            && self.next_xid <= moment.next_xid
    }
}

/// What still holds of the last reading.
#[derive(Default)]
pub struct Inheritance {
    pub has_digests: bool,
    /// Whether two queries of one snapshot have been seen to give different rows.
    pub is_unsteady: bool,
    /// A condition that is true of every row that the last reading did not see, if one is known.
    pub unseen: Option<String>,
    /// Where the cursor goes on from.
    pub mark: Option<Mark>,
}

impl Inheritance {
    pub fn of(last: Option<&Record>, plan: &Plan) -> Self {
        let Some(last) = last.filter(|last| last.holds_for(plan)) else { return Self::default() };
        let can_tell_age = matches!(plan.scheme, Scheme::Pages(_))
            && !plan.is_filtered
            && plan.moment.next_xid.saturating_sub(last.oldest_xid) < COMPARABLE_XIDS
            // A partition may have been attached with old rows in it, which a cursor must find.
            && (plan.cursor.is_none() || last.leaves == plan.basis.leaves);
        // The snapshot's list of open transactions leaves their subtransactions out, so only its lower bound is proof.
        let unseen =
            format!("pg_catalog.age(xmin) BETWEEN 0 AND pg_catalog.age('{}'::pg_catalog.xid)", last.oldest_xid as u32);
        // A standby and a primary name transactions differently.
        let mark = last.cursor.as_ref().filter(|_| last.is_standby == plan.moment.is_standby);
        Self {
            has_digests: last.scoping == plan.scheme.scoping() && last.missing_values == plan.basis.missing_values,
            is_unsteady: last.is_unsteady,
            unseen: can_tell_age.then_some(unseen),
            mark: plan.cursor.as_ref().zip(mark).and_then(|(cursor, mark)| cursor.resume(mark)),
        }
    }
}
