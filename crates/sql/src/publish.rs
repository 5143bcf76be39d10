//! Makes a staged copy a table's rows, and keeps what users built on that table.

use waybill_core::{Error, LaneState, ORIGIN_COLUMN, Result, destination::Load};

use crate::{
    LiveColumn, LiveTable,
    apply::{Staging, drop_table},
    dialect::list,
    ledger::Ledger,
    ownership::expect_own,
};

/// One copy's publication.
pub(crate) struct Publication<'a> {
    pub ledger: Ledger<'a>,
    pub load: &'a Load,
    pub staging: &'a Staging,
    /// The lane's state once it is done.
    pub state: &'a LaneState,
}

impl Publication<'_> {
    /// `live` is what has the table's name now.
    pub async fn publish(&self, live: Option<&LiveTable>) -> Result<()> {
        let (ledger, state) = (self.ledger, self.state);
        if let Some(live) = live {
            expect_own(live, &state.table, &state.lane)?;
        }
        let has_live = live.is_some();
        match (self.find_staged(has_live).await?, live) {
            (Staged::InPlace, _) => {}
            (Staged::Whole(_), None) => ledger.session.execute(&self.rename()).await.map(drop)?,
            (Staged::Whole(staged), Some(live)) => self.replace(live, staged.as_ref()).await?,
        }

        // A lane whose state was deleted may have left rejects, too.
        let had_rejects = self.load.before.as_ref().map_or(has_live, |before| before.published.rejects > 0);
        let staged_rejects = (state.published.rejects > 0).then_some(&self.staging.rejects);
        if staged_rejects.is_some() || had_rejects {
            ledger.replace_rejects(&state.lane, staged_rejects).await?;
        }
        if staged_rejects.is_some() && ledger.dialect().has_transactions() {
            ledger.session.execute(&drop_table(ledger, &self.staging.rejects)).await?;
        }
        Ok(())
    }

    /// Checks that the staging table has every row that the state says it has.
    async fn find_staged(&self, has_live: bool) -> Result<Staged> {
        let (ledger, dialect) = (self.ledger, self.ledger.dialect());
        if self.staging.rows == self.state.table {
            return Ok(Staged::InPlace);
        }
        if self.load.begins() && dialect.has_transactions() {
            return Ok(Staged::Whole(None));
        }
        let (holder, found) = match ledger.session.describe(std::slice::from_ref(&self.staging.rows)).await?.pop() {
            Some(Some(staged)) => (&self.staging.rows, Staged::Whole(Some(staged))),
            _ if has_live && self.may_be_renamed() => (&self.state.table, Staged::InPlace),
            _ => return Err(self.lost_rows()),
        };
        let rows = ledger.count(&dialect.table(holder), "1 = 1").await?;
        if rows == self.state.published.rows { Ok(found) } else { Err(self.lost_rows()) }
    }

    /// With no transactions, a first publication may have been cut short after its rename.
    fn may_be_renamed(&self) -> bool {
        !self.ledger.dialect().has_transactions() && self.load.before.iter().all(|before| before.synced_at.is_none())
    }

    fn lost_rows(&self) -> Error {
        Error::failed(format!("the staging table {} has lost rows", self.staging.rows))
            .with_remedy("The warehouse's table is as it was. Run `waybill sync` to copy it again.")
    }

    fn rename(&self) -> String {
        let dialect = self.ledger.dialect();
        format!("ALTER TABLE {} RENAME TO {}", dialect.table(&self.staging.rows), dialect.name(&self.state.table.name))
    }

    async fn replace(&self, live: &LiveTable, staged: Option<&LiveTable>) -> Result<()> {
        let (ledger, dialect, layout) = (self.ledger, self.ledger.dialect(), &self.load.layout);
        let is_among = |column: &LiveColumn, name: &String| column.name.eq_ignore_ascii_case(name);
        let is_withheld = |column: &LiveColumn| layout.withheld.iter().any(|name| is_among(column, name));
        let is_copied = |column: &LiveColumn| layout.columns.iter().any(|(name, _)| is_among(column, name));
        let kept: Vec<_> = live.columns.iter().filter(|column| !is_copied(column) && !is_withheld(column)).collect();
        let mut statements = self.carry_over(live, staged, &kept).await?;

        let table = &self.state.table;
        if let Some(restore) = live.restore_after_swap.as_ref().filter(|_| dialect.has_transactions()) {
            // Taking the table's name spares writing every row a second time.
            statements.extend([drop_table(ledger, table), self.rename()]);
            let commented = live.columns.iter().filter(|column| !is_withheld(column));
            let commented = commented.filter(|column| !column.name.eq_ignore_ascii_case(ORIGIN_COLUMN));
            statements.extend(
                commented.filter_map(|column| {
                    Some(dialect.comment_on_column(table, &column.name, column.comment.as_deref()?))
                }),
            );
            statements.extend(restore.iter().cloned());
        } else {
            let alter = |change: String| format!("ALTER TABLE {} {change}", dialect.table(table));
            let withheld = live.columns.iter().filter(|column| is_withheld(column));
            statements.extend(withheld.map(|column| alter(format!("DROP COLUMN {}", dialect.name(&column.name)))));
            for (name, ty) in &layout.columns {
                let sql_type = dialect.type_name(*ty);
                match live.column(name) {
                    None => statements.push(alter(format!("ADD COLUMN {} {sql_type}", dialect.name(name)))),
                    Some(old) if old.sql_type != sql_type => {
                        statements.extend(dialect.change_type(table, name, &sql_type))
                    }
                    Some(_) => {}
                }
            }
            let columns = layout.columns.iter().map(|(name, _)| name).chain(kept.iter().map(|column| &column.name));
            statements.extend(dialect.overwrite(
                table,
                &self.staging.rows,
                &list(columns.map(|name| dialect.name(name))),
            ));
            statements.extend(dialect.has_transactions().then(|| drop_table(ledger, &self.staging.rows)));
        }
        ledger.session.execute_all(statements).await.map_err(|error| match error.remedy() {
            None if !error.is_passing() => error.about(format!("cannot replace the rows of {table}")).with_remedy(
                "It is as it was. If an index or a constraint that was added to it is in the way, drop that.",
            ),
            _ => error,
        })
    }
}

/// Where the copy's rows are.
enum Staged {
    /// In the staging table, which is described unless this transaction made it.
    Whole(Option<LiveTable>),
    /// In the table itself.
    InPlace,
}
