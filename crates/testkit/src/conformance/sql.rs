//! Spells changes as SQL, for the fixtures of databases.

use super::{Cells, Change, Type, Value};

/// The fragments that differ between databases. No name that the suites use needs quotes.
pub trait SourceDialect {
    /// The hidden column that tells identical rows apart.
    const ROW_ADDRESS: &str;
    /// What follows the columns in `CREATE TABLE`.
    const TABLE_OPTIONS: &str = "";

    /// Its name for a type.
    fn type_name(ty: Type) -> &'static str;

    /// A literal that takes the type of the column that it meets.
    fn literal(value: &Value) -> String {
        quoted(value)
    }

    /// The statement for a change, if standard SQL has one.
    fn statement(table: &str, change: &Change) -> Option<String> {
        let pairs = |cells: &Cells, relation: &str, separator: &str| {
            let pairs = cells.iter().map(|(name, value)| format!("{name} {relation} {}", Self::literal(value)));
            pairs.collect::<Vec<_>>().join(separator)
        };
        let one = |row: &Cells| {
            let (address, matches) = (Self::ROW_ADDRESS, pairs(row, "IS NOT DISTINCT FROM", " AND "));
            format!("{address} = (SELECT {address} FROM {table} WHERE {matches} LIMIT 1)")
        };
        Some(match change {
            Change::Create { columns, key } => {
                let columns = columns.iter().map(|(name, ty)| format!("{name} {}", Self::type_name(*ty)));
                let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", ")));
                format!(
                    "CREATE TABLE {table} ({}) {}",
                    columns.chain(key).collect::<Vec<_>>().join(", "),
                    Self::TABLE_OPTIONS
                )
            }
            Change::Insert(row) => {
                format!("INSERT INTO {table} VALUES ({})", row.iter().map(Self::literal).collect::<Vec<_>>().join(", "))
            }
            Change::Update { row, set } => format!("UPDATE {table} SET {} WHERE {}", pairs(set, "=", ", "), one(row)),
            Change::Delete { row } => format!("DELETE FROM {table} WHERE {}", one(row)),
            Change::Empty => format!("DELETE FROM {table}"),
            Change::AddColumn { name, ty, default } => {
                format!("ALTER TABLE {table} ADD {name} {} DEFAULT {}", Self::type_name(*ty), Self::literal(default))
            }
            Change::DropColumn(name) => format!("ALTER TABLE {table} DROP COLUMN {name}"),
            Change::RenameColumn { from, to } => format!("ALTER TABLE {table} RENAME COLUMN {from} TO {to}"),
            Change::Retype { .. } | Change::Vacuum | Change::Rewrite => return None,
        })
    }
}

/// A value as a standard string literal, or `NULL`.
pub fn quoted(value: &Value) -> String {
    value.as_ref().map_or("NULL".to_owned(), |text| format!("'{}'", text.replace('\'', "''")))
}
