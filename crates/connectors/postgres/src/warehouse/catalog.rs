//! Describes the warehouse's tables.

use waybill_core::{Result, TableName};
use waybill_sql::{LiveColumn, LiveTable, Session};

use super::session::PostgresSession;
use crate::sql::{list, literal};

/// An index or a sequence takes a name as well as a table does, and so counts as one.
pub async fn describe(session: &PostgresSession, tables: &[TableName]) -> Result<Vec<Option<LiveTable>>> {
    let mut live = vec![None; tables.len()];
    if tables.is_empty() {
        return Ok(live);
    }
    let query = format!(
        "SELECT place, attname, format_type(atttypid, atttypmod), pg_get_expr(adbin, adrelid), description
         FROM unnest(ARRAY[{}]::name[], ARRAY[{}]::name[]) WITH ORDINALITY AS wanted (nspname, relname, place)
         CROSS JOIN LATERAL (
             SELECT attnum, attname, atttypid, atttypmod, adbin, adrelid, description
             FROM pg_class c
             LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                                   AND attgenerated = '' AND attidentity <> 'a'
             LEFT JOIN pg_attrdef ON adrelid = c.oid AND adnum = attnum
             LEFT JOIN pg_description ON objoid = c.oid AND classoid = 'pg_class'::regclass AND objsubid = attnum
             WHERE c.relname = wanted.relname
               AND c.relnamespace = (SELECT oid FROM pg_namespace n WHERE n.nspname = wanted.nspname)
             OFFSET 0
         ) found
         ORDER BY place, attnum",
        list(tables.iter().map(|table| literal(session.setup.dialect.schema_of(table)))),
        list(tables.iter().map(|table| literal(&table.name))),
    );
    for row in session.rows(&query).await? {
        let Ok([Some(place), name, sql_type, default, comment]) = <[_; 5]>::try_from(row) else { continue };
        let Some(table) = place.parse().ok().and_then(|place: usize| live.get_mut(place.checked_sub(1)?)) else {
            continue;
        };
        let column = name.zip(sql_type).map(|(name, sql_type)| LiveColumn { name, sql_type, default, comment });
        table.get_or_insert_with(LiveTable::default).columns.extend(column);
    }
    Ok(live)
}
