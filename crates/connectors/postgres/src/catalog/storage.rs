use waybill_core::TableId;

use crate::{
    connection::{Row, Wire},
    failure::Outcome,
    sql::{literal, on_catalog, table_name},
};

/// The number of the ordinary way to store a table, the same in every version.
const HEAP: u32 = 2;

/// A view has no files, but this transaction has locked those of the tables beneath it.
const REWRITTEN_AMONG_LOCKED: &str = "
SELECT relation FROM pg_locks LEFT JOIN pg_class c ON c.oid = relation
WHERE pid = pg_backend_pid() AND locktype = 'relation'
  AND (c.oid IS NULL OR relfilenode <> 0 AND relfilenode IS DISTINCT FROM pg_relation_filenode(c.oid))";

/// The files behind a table that is locked: its own, or those of its partitions or heirs.
pub struct Storage {
    /// The table that the name stands for now, if the snapshot knows it.
    root: Option<u32>,
    pub leaves: Vec<Leaf>,
}

pub struct Leaf {
    pub oid: u32,
    /// `None` unless its rows lie in ordinary pages on this server.
    pub pages: Option<u32>,
    estimated_rows: Option<u64>,
    is_rewritten: bool,
}

impl Storage {
    /// The query for [`Storage::new`]. Tables give what the snapshot sees, and functions and casts what is there now.
    pub fn query(table: &TableId) -> String {
        format!(
            "WITH RECURSIVE family(member) AS (
                 SELECT {name}::regclass::oid
                 UNION
                 SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = member
             )
             SELECT oid, oid = {name}::regclass::oid, relkind = 'p', reltuples::bigint,
                    relfilenode <> 0 AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid),
                    CASE WHEN relam = {HEAP} THEN pg_relation_size(oid) / current_setting('block_size')::int END
             FROM pg_class WHERE oid = ANY (ARRAY(SELECT member FROM family));",
            name = literal(&table_name(table))
        )
    }

    pub fn new(rows: &[Row]) -> Outcome<Self> {
        let leaves = rows.iter().filter(|row| !row.flag(2)).map(|row| {
            Ok(Leaf {
                oid: row.get(0)?,
                estimated_rows: row.get(3).ok(),
                is_rewritten: row.flag(4),
                pages: row.get(5).ok(),
            })
        });
        let root = rows.iter().find(|row| row.flag(1)).map(|row| row.get(0)).transpose()?;
        Ok(Self { root, leaves: leaves.collect::<Outcome<_>>()? })
    }

    /// Whether this is still the table `oid` that the snapshot saw. One that was rewritten, emptied or swapped for
    /// another since then would read as empty.
    pub fn is_as_seen(&self, oid: u32) -> bool {
        self.root == Some(oid) && !self.leaves.iter().any(|leaf| leaf.is_rewritten)
    }

    /// As [`Storage::is_as_seen`], for the tables beneath a view.
    pub async fn all_locked_are_as_seen(wire: &mut Wire) -> Outcome<bool> {
        wire.query(&on_catalog(REWRITTEN_AMONG_LOCKED)).await.map(|[rewritten]| rewritten.is_empty())
    }

    pub fn estimated_rows(&self) -> Option<u64> {
        self.leaves.iter().filter_map(|leaf| leaf.estimated_rows).reduce(u64::saturating_add)
    }
}
