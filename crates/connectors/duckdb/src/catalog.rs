//! Reads DuckDB's catalog. Each of its functions lists the whole database, so each is asked once.

use std::collections::HashMap;

use waybill_core::{Result, TableName};
use waybill_sql::{LiveColumn, LiveTable, Session};

use crate::dialect::DEFAULT_SCHEMA;

/// Without `with_additions` it leaves out what users have added, and says of no table that it can be swapped.
pub(crate) async fn describe(
    session: &dyn Session,
    tables: &[TableName],
    with_additions: bool,
) -> Result<Vec<Option<LiveTable>>> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let dialect = session.dialect();
    let names: Vec<_> = tables.iter().map(|table| dialect.text(&table.name)).collect();
    let wanted = format!(
        "database_name = current_database() AND lower(table_name) IN (SELECT lower(unnest([{}])))",
        names.join(", ")
    );

    let mut live: HashMap<_, LiveTable> = HashMap::new();
    let columns = format!(
        "SELECT schema_name, table_name, column_name, data_type, comment, column_default FROM duckdb_columns() \
         WHERE {wanted} ORDER BY column_index"
    );
    for row in session.rows(&columns).await? {
        let Ok([Some(schema), Some(table), name, sql_type, comment, default]) = <[_; 6]>::try_from(row) else {
            continue;
        };
        let swappable = || LiveTable { columns: Vec::new(), restore_after_swap: with_additions.then(Vec::new) };
        let table = live.entry(key(&schema, &table)).or_insert_with(swappable);
        table.restore_after_swap.take_if(|_| default.is_some());
        table.columns.push(LiveColumn {
            default,
            name: name.unwrap_or_default(),
            sql_type: sql_type.unwrap_or_default(),
            comment,
        });
    }

    // Views find their table by name, so they outlive a swap by themselves.
    if with_additions && !live.is_empty() {
        let additions = format!(
            "SELECT schema_name, table_name, kind, text FROM (\
               SELECT database_name, schema_name, table_name, 'index' AS kind, sql AS text FROM duckdb_indexes() \
               UNION ALL SELECT database_name, schema_name, table_name, 'comment', comment FROM duckdb_tables() \
                 WHERE comment IS NOT NULL \
               UNION ALL SELECT database_name, schema_name, table_name, 'other', NULL FROM duckdb_constraints() \
               UNION ALL SELECT database_name, schema_name, table_name, 'other', NULL FROM duckdb_triggers()\
             ) WHERE {wanted}"
        );
        for row in session.rows(&additions).await? {
            let Ok([Some(schema), Some(name), kind, text]) = <[_; 4]>::try_from(row) else {
                continue;
            };
            let Some(table) = live.get_mut(&key(&schema, &name)) else { continue };
            match (kind.as_deref(), text, &mut table.restore_after_swap) {
                (Some("index"), Some(create), Some(restore)) => {
                    // DuckDB gives the statement without the database, which can make it ambiguous.
                    let spellings = [schema.clone(), dialect.name(&schema)].map(|schema| format!(" ON {schema}."));
                    let qualified = format!(" ON {}.", dialect.schema(&schema));
                    let found = spellings.iter().find(|spelling| create.contains(*spelling));
                    restore.push(found.map_or(create.clone(), |spelling| create.replacen(spelling, &qualified, 1)));
                }
                (Some("comment"), Some(comment), Some(restore)) => {
                    let table = dialect.table(&TableName { schema: Some(schema), name });
                    restore.push(format!("COMMENT ON TABLE {table} IS {}", dialect.text(&comment)));
                }
                (.., restore) => *restore = None,
            }
        }
    }
    let find = |table: &TableName| live.remove(&key(table.schema.as_deref().unwrap_or(DEFAULT_SCHEMA), &table.name));
    Ok(tables.iter().map(find).collect())
}

fn key(schema: &str, table: &str) -> (String, String) {
    (schema.to_ascii_lowercase(), table.to_ascii_lowercase())
}
