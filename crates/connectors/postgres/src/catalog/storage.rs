use waybill_core::TableId;

use crate::{
    connection::{Row, Server, Wire},
    failure::Outcome,
    sql::{literal, on_catalog, table_name},
};

/// The number of the ordinary way to store a table, the same in every version.
const HEAP: u32 = 2;

/// The first version in which a partition can be half detached. Queries on its parent then leave it out.
const PENDING_DETACH_SINCE: u32 = 14;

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
    /// Whether row-level security applies to the role.
    pub hides_rows: bool,
    /// Changes with each crash of the server, if a crash can undo what has been read. The ids of the transactions that
    /// it undid are given out again.
    pub last_crash: Option<String>,
}

pub struct Leaf {
    pub oid: u32,
    /// `None` unless its rows lie in ordinary pages on this server.
    pub pages: Option<u32>,
    pub file_node: u32,
    /// The transactions that attached it and its ancestors.
    pub attachments: String,
    /// Its name as SQL, if the role may read all of it by that.
    pub readable_as: Option<String>,
    estimated_rows: Option<u64>,
    is_rewritten: bool,
}

impl Storage {
    /// The query for [`Storage::new`]. Tables give what the snapshot sees, and functions and casts what is there now.
    pub fn query(table: &TableId, server: &Server) -> String {
        // A crash resets the server's statistics, and an orderly restart does not.
        format!(
            "WITH RECURSIVE family(member, attachments) AS (
                 SELECT {name}::regclass::oid, ''
                 UNION
                 SELECT inhrelid, concat(attachments, ' ', i.xmin)
                 FROM family JOIN pg_inherits i ON inhparent = member {attached}
             )
             SELECT oid, attachments = '', relkind = 'p', reltuples::bigint,
                    relfilenode <> 0 AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid),
                    CASE WHEN relam = {HEAP} THEN pg_relation_size(oid) / current_setting('block_size')::int END,
                    relfilenode, attachments,
                    CASE WHEN has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
                              AND NOT row_security_active(oid) THEN oid::regclass END,
                    row_security_active(oid),
                    CASE WHEN relpersistence = 'u' OR current_setting('synchronous_commit') = 'off'
                         THEN pg_stat_get_bgwriter_stat_reset_time() END
             FROM (SELECT DISTINCT ON (member) * FROM family ORDER BY member, attachments) AS family,
                  LATERAL (SELECT oid, relkind, reltuples, relfilenode, relam, relnamespace, relpersistence
                           FROM pg_class WHERE oid = member OFFSET 0) AS class;",
            name = literal(&table_name(table)),
            attached = if server.major_version >= PENDING_DETACH_SINCE { "AND NOT inhdetachpending" } else { "" },
        )
    }

    pub fn new(rows: &[Row]) -> Outcome<Self> {
        let leaves = rows.iter().filter(|row| !row.flag(2)).map(|row| {
            Ok(Leaf {
                oid: row.get(0)?,
                estimated_rows: row.get(3).ok(),
                is_rewritten: row.flag(4),
                pages: row.get(5).ok(),
                file_node: row.get(6)?,
                attachments: row.get(7)?,
                readable_as: row.get(8).ok(),
            })
        });
        let root = rows.iter().find(|row| row.flag(1));
        Ok(Self {
            root: root.map(|row| row.get(0)).transpose()?,
            leaves: leaves.collect::<Outcome<_>>()?,
            hides_rows: root.is_some_and(|row| row.flag(9)),
            last_crash: rows.iter().find_map(|row| row.get(10).ok()),
        })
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
