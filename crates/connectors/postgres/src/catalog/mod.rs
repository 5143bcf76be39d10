//! What the server's catalog says about tables. The queries run through [`on_catalog`], in a
//! transaction with one snapshot.

mod identity;
mod rights;
mod storage;
pub mod types;

use std::collections::HashMap;

pub use identity::identify;
pub use storage::Storage;
use types::{TypeRef, Types};
use waybill_core::{Column, Table, TableId, TableKind};

use crate::{
    connection::{Connection, Row},
    decode::Codec,
    failure::Outcome,
    sql::{self, DEFAULT_SCHEMA, literal, on_catalog},
};

/// The sum of the row estimates of each partitioned table's or inheritance parent's members.
const FAMILY_ESTIMATES: &str = "
WITH RECURSIVE family(root, member) AS (
    SELECT DISTINCT inhparent, inhparent FROM pg_inherits
    UNION
    SELECT root, inhrelid FROM family JOIN pg_inherits ON inhparent = member
)
SELECT root, (sum(reltuples::float8) FILTER (WHERE reltuples >= 0 AND relkind <> 'p'))::bigint
FROM family JOIN pg_class ON oid = member GROUP BY root";

/// A table, with all that reading it takes.
pub struct Relation {
    pub oid: u32,
    pub table: Table,
    /// One for each of the table's columns.
    pub attributes: Vec<Attribute>,
    pub is_partitioned: bool,
    /// Whether other tables inherit from it.
    pub has_heirs: bool,
    /// False for a materialized view that has not been refreshed.
    pub is_populated: bool,
    pub may_use_schema: bool,
    /// Whether `SELECT` is granted on it as a whole, which its system columns need.
    pub may_read_all: bool,
}

pub struct Attribute {
    pub codec: Codec,
    pub may_read: bool,
    is_not_null: bool,
}

/// Which tables to describe.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All,
    One(&'a TableId),
}

impl Scope<'_> {
    /// Three queries, whose rows [`describe`] takes.
    pub fn queries(self) -> String {
        let condition = match self {
            Self::All => {
                "NOT c.relispartition AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'".to_owned()
            }
            Self::One(id) => {
                format!("n.nspname = {} AND c.relname = {}", literal(sql::schema_of(id)), literal(&id.name))
            }
        };
        let tables = format!(
            "FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.relkind IN ('r', 'p', 'm', 'v', 'f') AND {condition}"
        );
        let is_wanted = match self {
            Self::All => format!("IN (SELECT c.oid {tables})"),
            Self::One(_) => format!("= (SELECT c.oid {tables})"),
        };
        format!(
            "SELECT c.oid, n.nspname, c.relname, c.relkind, c.reltuples::bigint, c.relispopulated,
                    (SELECT true FROM pg_inherits WHERE inhparent = c.oid LIMIT 1),
                    has_schema_privilege(n.oid, 'USAGE'), has_table_privilege(c.oid, 'SELECT')
             {tables};
             SELECT attrelid, attnum, attname, atttypid, atttypmod, format_type(atttypid, atttypmod), attnotnull,
                    has_column_privilege(attrelid, attnum, 'SELECT')
             FROM pg_attribute WHERE attnum > 0 AND NOT attisdropped AND attrelid {is_wanted} ORDER BY attrelid, attnum;
             SELECT indrelid, indkey, indnkeyatts FROM pg_index
             WHERE indisunique AND indisvalid AND indpred IS NULL AND indrelid {is_wanted}
             ORDER BY indisprimary DESC, indnkeyatts, indexrelid;"
        )
    }
}

/// Lists every table, in order of name.
pub async fn tables(connection: &mut Connection, begin: &str) -> Outcome<Vec<Table>> {
    let sql = format!("{begin} {}", on_catalog(&(Scope::All.queries() + FAMILY_ESTIMATES)));
    let [tables, columns, indexes, families] = connection.wire.query(&sql).await?;
    let mut relations = describe(connection, [tables, columns, indexes]).await?;
    for family in families {
        if let Some(relation) = relations.get_mut(&family.get(0)?) {
            relation.table.estimated_rows = family.get(1).ok();
        }
    }
    let mut tables: Vec<_> = relations.into_values().map(|relation| relation.table).collect();
    tables.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(tables)
}

/// Puts the rows of [`Scope::queries`] together, by the tables' numbers.
pub async fn describe(
    Connection { wire, server }: &mut Connection,
    [tables, columns, indexes]: [Vec<Row>; 3],
) -> Outcome<HashMap<u32, Relation>> {
    let relations = tables.iter().map(|row| Relation::without_columns(row).map(|relation| (relation.oid, relation)));
    let mut relations: HashMap<_, _> = relations.collect::<Outcome<_>>()?;

    let used = columns.iter().map(|row| Ok(TypeRef { oid: row.get(3)?, modifier: row.get(4)? }));
    let used = used.collect::<Outcome<Vec<_>>>()?;
    let types = Types::look_up(wire, server, used.iter().copied()).await?;
    for (row, ty) in columns.iter().zip(used) {
        let Some(relation) = relations.get_mut(&row.get(0)?) else { continue };
        let codec = types.codec(ty);
        let column = Column {
            id: row.get(1)?,
            name: row.get(2)?,
            ty: codec.logical_type(),
            source_type: row.get(5)?,
            native: None,
        };
        relation.table.columns.push(column);
        relation.attributes.push(Attribute { codec, is_not_null: row.flag(6), may_read: row.flag(7) });
    }

    for index in indexes {
        // A parent's index does not cover its heirs' rows.
        let relation = relations.get_mut(&index.get(0)?).filter(|found| found.table.key.is_empty() && !found.has_heirs);
        if let Some(relation) = relation {
            relation.table.key = relation.key_of(&index.get::<String>(1)?, index.get(2)?).unwrap_or_default();
        }
    }
    Ok(relations)
}

impl Relation {
    /// What is known of one of the table's columns.
    pub fn attribute(&self, id: u32) -> Option<&Attribute> {
        self.attributes.get(self.position(id)?)
    }

    fn position(&self, id: u32) -> Option<usize> {
        self.table.columns.binary_search_by_key(&id, |column| column.id).ok()
    }

    fn without_columns(row: &Row) -> Outcome<Self> {
        let schema = Some(row.get::<String>(1)?).filter(|schema| schema != DEFAULT_SCHEMA);
        let letter = row.get(3)?;
        let kind = match letter {
            'r' | 'p' => TableKind::Table,
            'm' => TableKind::MaterializedView,
            _ => TableKind::View,
        };
        // The server's estimate is -1 until there is one.
        let estimated_rows = row.get(4).ok().filter(|_| kind != TableKind::View);
        let id = TableId { schema, name: row.get(2)? };
        Ok(Self {
            oid: row.get(0)?,
            table: Table { id, kind, incarnation: None, columns: Vec::new(), key: Vec::new(), estimated_rows },
            attributes: Vec::new(),
            is_partitioned: letter == 'p',
            has_heirs: letter != 'p' && row.flag(6),
            is_populated: row.flag(5),
            may_use_schema: row.flag(7),
            may_read_all: row.flag(8),
        })
    }

    /// A unique index's first `count` columns, unless one of them is an expression or can be NULL.
    fn key_of(&self, column_ids: &str, count: usize) -> Option<Vec<String>> {
        let mut key = Vec::new();
        for id in column_ids.split(' ').take(count) {
            let at = self.position(id.parse().ok()?).filter(|at| self.attributes[*at].is_not_null)?;
            let name = &self.table.columns[at].name;
            if !key.contains(name) {
                key.push(name.clone());
            }
        }
        Some(key)
    }
}
