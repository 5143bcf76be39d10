//! Gives a live table the commit's columns and mode, and keeps its rows.
//!
//! Each statement is made from the table as it is, so what was done once is not done again.

use waybill_core::{Error, ORIGIN_COLUMN, Result, SYNCED_AT_COLUMN, TableName, destination::Field, settings::Mode};

use super::Publication;
use crate::{LiveColumn, LiveTable, dialect::list, mode::Marks, ownership::mark};

/// What is left to do once the table has its new columns.
#[derive(Default)]
pub(super) struct Evolved {
    /// The columns that it lacked.
    pub added: Vec<String>,
    /// The statements to run once its rows are merged.
    pub afterwards: Vec<String>,
}

/// DuckDB cannot alter a table whose rows the transaction has changed, so the kinds are kept apart.
#[derive(Default)]
struct Statements {
    reshapes: Vec<String>,
    additions: Vec<String>,
    updates: Vec<String>,
    /// The changes of type among the reshapes, in words. A warehouse that refuses one may not say which.
    new_types: Vec<String>,
}

impl Publication<'_> {
    pub(super) async fn evolve(&self, live: &LiveTable) -> Result<Evolved> {
        let (session, table) = (self.ledger.session, &self.state.table);
        let (mut statements, mut evolved) = (Statements::default(), Evolved::default());
        self.leave_old_mode(live, &mut statements).await?;
        self.change_columns(live, &mut statements, &mut evolved.added);
        statements.updates.extend(self.prepare_hashes(live).await?);
        self.enter_mode(live, &mut statements);

        let has_additions = live.restore_after_swap.as_ref().is_some_and(|restore| !restore.is_empty());
        if has_additions && !statements.reshapes.is_empty() {
            session.execute_all(self.shed_indexes(live)).await?;
            evolved.afterwards = self.restore(live);
        }
        if !statements.reshapes.is_empty() {
            session.reshape(table, statements.reshapes).await.map_err(|error| match &statements.new_types[..] {
                [] => error,
                changes => error.about(changes.join(", ")),
            })?;
        }
        session.execute_all([statements.additions, statements.updates].concat()).await?;
        Ok(evolved)
    }

    fn alter(&self, change: &str) -> String {
        format!("ALTER TABLE {} {change}", self.ledger.dialect().table(&self.state.table))
    }

    pub(super) fn add_column(&self, column: &Field) -> String {
        let dialect = self.ledger.dialect();
        self.alter(&format!("ADD COLUMN {} {}", dialect.name(&column.name), dialect.column_type(column)))
    }

    fn drop_column(&self, column: &LiveColumn) -> String {
        self.alter(&format!("DROP COLUMN {}", self.ledger.dialect().name(&column.name)))
    }

    /// The live column that will have this name.
    pub(super) fn source_of<'l>(&self, live: &'l LiveTable, name: &str) -> Option<&'l LiveColumn> {
        live.columns.iter().find(|column| self.new_name(column).eq_ignore_ascii_case(name))
    }

    fn change_columns(&self, live: &LiveTable, statements: &mut Statements, added: &mut Vec<String>) {
        let (dialect, evolution, table) = (self.ledger.dialect(), &self.load.commit.evolution, &self.state.table);
        let withheld = evolution.withheld.iter().filter_map(|name| self.source_of(live, name));
        statements.reshapes.extend(withheld.map(|column| self.drop_column(column)));
        for column in &self.layout().columns {
            let name = dialect.name(&column.name);
            let Some(old) = self.source_of(live, &column.name) else {
                statements.additions.push(self.add_column(column));
                added.push(column.name.clone());
                continue;
            };
            if !old.name.eq_ignore_ascii_case(&column.name) {
                statements.reshapes.push(self.alter(&format!("RENAME COLUMN {} TO {name}", dialect.name(&old.name))));
            }
            let (is_void, sql_type) = (evolution.voided.contains(&column.name), dialect.column_type(column));
            if old.sql_type != sql_type {
                let value =
                    if is_void { format!("CAST(NULL AS {sql_type})") } else { dialect.widened(&name, old, column) };
                statements.reshapes.extend(dialect.change_type(table, column, &value));
                statements.new_types.push(format!("column `{}` is to become {sql_type}", column.name));
            } else if is_void {
                statements.updates.push(format!("UPDATE {} SET {name} = NULL", dialect.table(table)));
            }
        }
    }

    /// Moves the rows that only the old mode held to a table of their own, and drops that mode's columns.
    async fn leave_old_mode(&self, live: &LiveTable, statements: &mut Statements) -> Result<()> {
        let (dialect, evolution, wanted) = (self.ledger.dialect(), &self.load.commit.evolution, self.marks().columns());
        let is_wanted = |name: &str| wanted.iter().any(|column| column.name.eq_ignore_ascii_case(name));
        let unwanted: Vec<_> = live
            .columns
            .iter()
            .filter(|column| Marks::is_mode_column(&column.name) && !is_wanted(&column.name))
            .collect();
        let Some(archive) = &evolution.archive else {
            return unwanted.first().map_or(Ok(()), |column| Err(self.of_another_mode(column)));
        };
        let table = dialect.table(&self.state.table);
        let archive = dialect.table(&TableName { schema: self.state.table.schema.clone(), name: archive.clone() });
        let is_masked =
            |column: &&LiveColumn| evolution.masked.iter().any(|name| name.eq_ignore_ascii_case(self.new_name(column)));
        let columns =
            list(live.columns.iter().filter(|column| !is_masked(column)).map(|column| dialect.name(&column.name)));
        // Every mode takes the scope of a row that stops being current, so this needs none of the old columns.
        let is_past = format!("NOT {}", Marks { mode: Mode::Append, ledger: self.ledger }.is_current());
        let keep = format!("CREATE TABLE IF NOT EXISTS {archive} AS SELECT {columns} FROM {table} WHERE {is_past}");
        self.ledger.session.execute(&keep).await?;
        statements.reshapes.extend(unwanted.into_iter().map(|column| self.drop_column(column)));
        statements.updates.push(format!("DELETE FROM {table} WHERE {is_past}"));
        Ok(())
    }

    /// Drops the columns that are masked now from the tables that earlier changes of mode made, if those are still there.
    pub(super) async fn mask_archives(&self) -> Result<()> {
        let (session, dialect) = (self.ledger.session, self.ledger.dialect());
        for (name, columns) in &self.load.commit.evolution.masked_in_archives {
            let archive = TableName { schema: self.state.table.schema.clone(), name: name.clone() };
            let Some(live) = session.describe(std::slice::from_ref(&archive)).await?.pop().flatten() else { continue };
            let drop = |column: &LiveColumn| {
                format!("ALTER TABLE {} DROP COLUMN {}", dialect.table(&archive), dialect.name(&column.name))
            };
            let drops = columns.iter().filter_map(|name| live.column(name)).map(drop).collect();
            session
                .reshape(&archive, drops)
                .await
                .map_err(|error| error.about(format!("cannot take a column out of {archive}")))?;
        }
        Ok(())
    }

    fn of_another_mode(&self, column: &LiveColumn) -> Error {
        let (table, column, mode) = (&self.state.table, &column.name, self.layout().mode);
        Error::failed(format!("{table} has the column `{column}`, so it was not filled in the mode `{mode}`"))
            .with_remedy("It was not touched. Set `mode` to the one that filled it, or rename or drop the table.")
    }

    /// Gives the mode's marks to rows that have none, as of when they were read.
    fn enter_mode(&self, live: &LiveTable, statements: &mut Statements) {
        let marks = self.marks();
        let missing: Vec<_> =
            marks.columns().into_iter().filter(|column| live.column(&column.name).is_none()).collect();
        statements.additions.extend(missing.iter().map(|column| self.add_column(column)));
        let was_otherwise = self.load.before.as_ref().is_none_or(|before| before.published.mode != marks.mode);
        let values = marks.on_arrival(&self.ledger.own(SYNCED_AT_COLUMN));
        if let Some((first, _)) = values.first().filter(|_| was_otherwise || !missing.is_empty()) {
            let table = self.ledger.dialect().table(&self.state.table);
            let assignments = list(values.iter().map(|(column, value)| format!("{column} = {value}")));
            statements.updates.push(format!("UPDATE {table} SET {assignments} WHERE {first} IS NULL"));
        }
    }

    /// The statements that put a plain copy in the table's place, since DuckDB cannot reshape one that has indexes,
    /// even if the transaction has dropped them.
    fn shed_indexes(&self, live: &LiveTable) -> Vec<String> {
        let (dialect, copy) = (self.ledger.dialect(), self.staging.work());
        let define = |column: &LiveColumn| format!("{} {}", dialect.name(&column.name), column.sql_type);
        let columns: Vec<_> = live.columns.iter().map(define).collect();
        let origin = self.ledger.capabilities.folding.apply(ORIGIN_COLUMN);
        let mut statements = dialect.create_marked(&copy, &columns, &origin, &mark(&self.state.lane));
        statements.push(format!(
            "INSERT INTO {} SELECT * FROM {}",
            dialect.table(&copy),
            dialect.table(&self.state.table)
        ));
        statements.extend(self.swap_in(&copy));
        statements
    }
}
