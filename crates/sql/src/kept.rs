//! Columns that only the live table has: those that the source has dropped, and those that a user added.
//! A new copy keeps them, and their values follow the key.

use waybill_core::{Error, Result};

use crate::{LiveColumn, LiveTable, dialect::list, publish::Publication};

impl Publication<'_> {
    /// The statements that give the staged rows these columns. `staged` may have some already.
    pub(crate) async fn carry_over(
        &self,
        live: &LiveTable,
        staged: Option<&LiveTable>,
        kept: &[&LiveColumn],
    ) -> Result<Vec<String>> {
        if kept.is_empty() {
            return Ok(Vec::new());
        }
        let dialect = self.ledger.dialect();
        let (table, staging) = (dialect.table(&self.state.table), dialect.table(&self.staging.rows));
        let add = |column: &&LiveColumn| {
            let default = column.default.as_ref().map(|value| format!(" DEFAULT {value}")).unwrap_or_default();
            format!("ALTER TABLE {staging} ADD COLUMN {} {}{default}", dialect.name(&column.name), column.sql_type)
        };
        let missing = kept.iter().filter(|column| staged.is_none_or(|staged| staged.column(&column.name).is_none()));
        let mut statements: Vec<_> = missing.map(add).collect();

        let is_ours = |column: &LiveColumn| self.state.columns.iter().any(|ours| ours.name == column.name);
        if let Some(same_row) = self.same_row(live, &table, &staging).await? {
            let names = kept.iter().map(|column| dialect.name(&column.name));
            let values = list(names.map(|name| format!("{name} = {table}.{name}")));
            statements.push(format!("UPDATE {staging} SET {values} FROM {table} WHERE {same_row}"));
        } else if let Some(users) = kept.iter().find(|column| !is_ours(column)) {
            let (table, column) = (&self.state.table, &users.name);
            return Err(Error::failed(format!(
                "{table} has a column `{column}` that Waybill did not add, and no unique key to keep its values by"
            ))
            .with_remedy("Move that column to a table of your own, or set `key` to columns that identify a row."));
        }
        Ok(statements)
    }

    /// The condition that pairs a staged row with its live one, if the key tells the live rows apart.
    async fn same_row(&self, live: &LiveTable, table: &str, staging: &str) -> Result<Option<String>> {
        let (dialect, layout) = (self.ledger.dialect(), &self.load.layout);
        let sides = |name: &String| {
            let (old, (_, ty)) = (live.column(name)?, layout.columns.iter().find(|(other, _)| other == name)?);
            let (name, sql_type) = (dialect.name(name), dialect.type_name(*ty));
            let old = match format!("{table}.{name}") {
                column if old.sql_type == sql_type => column,
                column => format!("CAST({column} AS {sql_type})"),
            };
            Some((old, format!("{staging}.{name}")))
        };
        let Some(key) = layout.key.iter().map(sides).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty()) else {
            return Ok(None);
        };
        let old_key = list(key.iter().map(|(old, _)| old.clone()));
        let repeats = format!("(SELECT 1 AS one FROM {table} GROUP BY {old_key} HAVING count(*) > 1) repeats");
        let is_unique = self.ledger.count(&repeats, "1 = 1").await? == 0;
        let equal: Vec<_> = key.iter().map(|(old, new)| format!("{new} IS NOT DISTINCT FROM {old}")).collect();
        Ok(is_unique.then(|| equal.join(" AND ")))
    }
}
