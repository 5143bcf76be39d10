//! Shows readers a staged commit, and keeps what users built on the table.
//!
//! A first copy takes the table's name, and so may a later one where that loses nothing. Any other commit is merged:
//! the table [evolves](evolve) to its columns, and rows are paired [by key](by_key), or else [by value](by_value).

mod by_key;
mod by_value;
mod evolve;
mod hashing;
mod key;
mod merge;

use waybill_core::{
    Error, LaneState, ORIGIN_COLUMN, Operation, Result, TableName,
    destination::{Effect, Layout, Load},
    settings::Mode,
};

use self::merge::Merge;
use crate::{
    LiveColumn, LiveTable,
    ledger::Ledger,
    mode::Marks,
    ownership::expect_own,
    staging::{Staging, create_table},
};

/// One commit's publication.
pub(crate) struct Publication<'a> {
    pub ledger: Ledger<'a>,
    pub load: &'a Load,
    pub staging: Staging<'a>,
    /// The lane's state once it is done.
    pub state: &'a LaneState,
}

/// What came of a publication.
pub(crate) struct Published {
    /// The table's current rows.
    pub rows: u64,
    pub effect: Option<Effect>,
    /// A condition that chooses origins which no row has any more.
    pub unused_origins: Option<String>,
}

impl<'a> Publication<'a> {
    /// `live` is what had the table's name before the load.
    pub async fn publish(&self, live: Option<&LiveTable>) -> Result<Published> {
        let (ledger, state) = (self.ledger, self.state);
        match live {
            Some(live) => expect_own(live, &state.table, &state.lane)?,
            None if self.load.commit.operation == Operation::ReplaceTable => {}
            None => return Err(self.vanished(format!("the table {} has been dropped", state.table))),
        }
        let is_in_place = self.staging.is_in_place || !self.has_staged_rows(live.is_some()).await?;
        let rows = if is_in_place { state.table.clone() } else { self.staging.rows() };
        let nullable = self.check_key(&rows).await?;

        self.mask_archives().await?;
        if self.load.commit.evolution.masks_requests {
            ledger.mask_requests(state, self.staging.contents.epoch).await?;
        }
        let takes_name = is_in_place || self.can_take_name(live);
        let published = match takes_name {
            true => self.take_name(live, is_in_place).await,
            false => self.merge(live, nullable).await,
        };
        let published = published.map_err(|error| match error.remedy() {
            None if !error.is_passing() => error.about(format!("cannot change {}", state.table)).with_remedy(
                "It is as it was. If an index or a constraint that was added to it is in the way, drop that.",
            ),
            _ => error,
        })?;

        // A lane whose state was deleted may have left rejects, too.
        let had_rejects = self.load.before.as_ref().is_some_and(|before| before.published.has_rejects);
        if self.staging.contents.has_rejects || had_rejects || (live.is_some() && !self.was_published()) {
            ledger.publish_rejects(state, &self.load.commit, &self.staging).await?;
        }
        if ledger.dialect().has_transactions() {
            let tables = self.staging.tables(!takes_name);
            ledger.session.execute_all(tables.iter().map(|table| ledger.drop_table(table)).collect()).await?;
        }
        Ok(published)
    }

    fn layout(&self) -> &'a Layout {
        &self.load.commit.layout
    }

    fn marks(&self) -> Marks<'a> {
        Marks { ledger: self.ledger, mode: self.layout().mode }
    }

    fn was_published(&self) -> bool {
        self.load.before.as_ref().is_some_and(|before| before.synced_at.is_some())
    }

    /// Checks that the staging table has every row that the state says it has. With no transactions it may rightly
    /// be gone: a first publication was cut short after its rename.
    async fn has_staged_rows(&self, has_live: bool) -> Result<bool> {
        let (ledger, dialect, staged) = (self.ledger, self.ledger.dialect(), self.staging.rows());
        if self.load.begins() && dialect.has_transactions() {
            return Ok(true);
        }
        let exists = ledger.session.describe_columns(std::slice::from_ref(&staged)).await?.iter().all(Option::is_some);
        let may_be_renamed = has_live && !dialect.has_transactions() && !self.was_published();
        let holder = dialect.table(if exists { &staged } else { &self.state.table });
        match (exists || may_be_renamed) && ledger.count(&holder, "1 = 1").await? == self.staging.contents.rows {
            true => Ok(exists),
            false => Err(self.vanished(format!("the staging table {staged} has lost rows"))),
        }
    }

    fn vanished(&self, message: String) -> Error {
        Error::failed(message).with_remedy("Nothing was changed. Run `waybill sync` to copy the table again.")
    }

    /// A live column's name after the commit.
    fn new_name<'n>(&'n self, column: &'n LiveColumn) -> &'n str {
        self.load.commit.evolution.new_name(&column.name)
    }

    /// The columns that only the live table has, and keeps: stale ones, and those that a user added.
    fn kept_columns<'l>(&self, live: &'l LiveTable) -> Vec<&'l LiveColumn> {
        let ours =
            || self.layout().columns.iter().map(|column| &column.name).chain(&self.load.commit.evolution.withheld);
        let is_ours = |name: &str| Marks::is_mode_column(name) || ours().any(|ours| ours.eq_ignore_ascii_case(name));
        live.columns.iter().filter(|column| !is_ours(self.new_name(column))).collect()
    }

    /// Taking the table's name spares comparing every row, and writing it a second time.
    fn can_take_name(&self, live: Option<&LiveTable>) -> bool {
        let commit = &self.load.commit;
        let holds_no_more = |live: &LiveTable| {
            let has_past = commit.evolution.archive.is_some()
                || live.columns.iter().any(|column| Marks::is_mode_column(&column.name));
            !has_past && self.kept_columns(live).is_empty()
        };
        let can_swap = |live: &LiveTable| self.ledger.dialect().has_transactions() && live.restore_after_swap.is_some();
        commit.operation == Operation::ReplaceTable
            && commit.layout.mode == Mode::Mirror
            && live.is_none_or(|live| can_swap(live) && holds_no_more(live) && !commit.is_repair)
    }

    async fn take_name(&self, live: Option<&LiveTable>, is_in_place: bool) -> Result<Published> {
        let (ledger, state, rows) = (self.ledger, self.state, self.staging.contents.rows);
        let mut statements = Vec::new();
        match live {
            _ if is_in_place => {}
            Some(live) => {
                statements.extend(self.swap_in(&self.staging.rows()));
                statements.extend(self.restore(live));
            }
            None => statements.push(self.rename(&self.staging.rows())),
        }
        statements.extend(self.index_key());
        statements.extend(ledger.dialect().analyze(&state.table, &self.indexed_names()));
        ledger.session.execute_all(statements).await?;
        let had_origins = self.load.before.is_some() || live.is_some();
        Ok(Published {
            rows,
            effect: (live.is_none() && rows > 0).then_some(Effect { added: rows, ..Effect::default() }),
            unused_origins: had_origins.then(|| ledger.origins_before(state, self.staging.contents.epoch)),
        })
    }

    fn rename(&self, table: &TableName) -> String {
        let dialect = self.ledger.dialect();
        format!("ALTER TABLE {} RENAME TO {}", dialect.table(table), dialect.name(&self.state.table.name))
    }

    fn swap_in(&self, table: &TableName) -> [String; 2] {
        [self.ledger.drop_table(&self.state.table), self.rename(table)]
    }

    /// The statements that bring back what users had added to a table that was swapped out.
    fn restore(&self, live: &LiveTable) -> Vec<String> {
        let (dialect, withheld) = (self.ledger.dialect(), &self.load.commit.evolution.withheld);
        let comment = |column: &LiveColumn| {
            let name = self.new_name(column);
            let is_gone = Marks::is_mode_column(name) || withheld.iter().any(|other| other.eq_ignore_ascii_case(name));
            let comment =
                column.comment.as_deref().filter(|_| !is_gone && !name.eq_ignore_ascii_case(ORIGIN_COLUMN))?;
            Some(dialect.comment_on_column(&self.state.table, name, comment))
        };
        live.columns.iter().filter_map(comment).chain(live.restore_after_swap.iter().flatten().cloned()).collect()
    }

    async fn merge(&self, live: Option<&LiveTable>, nullable: Vec<bool>) -> Result<Published> {
        let (ledger, state, commit) = (self.ledger, self.state, &self.load.commit);
        let dialect = ledger.dialect();
        let (effect, mut afterwards) = match live {
            Some(live) => {
                let needs_index = self.needs_new_index();
                ledger.session.execute_all(if needs_index { self.drop_key_index() } else { Vec::new() }).await?;
                let evolved = self.evolve(live).await?;
                let effect = Merge::new(self, live, nullable, &evolved.added).run().await?;
                (effect, [evolved.afterwards, if needs_index { self.index_key() } else { Vec::new() }].concat())
            }
            None => {
                let mut create = create_table(ledger, &state.table, &state.lane, self.layout(), &[]);
                create.extend(self.marks().columns().iter().map(|column| self.add_column(column)));
                ledger.session.execute_all(create).await?;
                let added = Merge::new(self, &LiveTable::default(), nullable, &[]).fill().await?;
                ((added > 0).then_some(Effect { added, ..Effect::default() }), self.index_key())
            }
        };
        let replaces = commit.operation == Operation::ReplaceTable;
        if replaces {
            // The planner's statistics hold a sample of the values that a hashed column had.
            let hashed = commit.evolution.masked.iter().filter(|name| !commit.evolution.withheld.contains(name));
            let columns: Vec<_> = hashed.map(String::as_str).chain(self.indexed_names()).collect();
            afterwards.extend(dialect.analyze(&state.table, &columns));
        }
        ledger.session.execute_all(afterwards).await?;

        let rows = match effect {
            _ if replaces => self.staging.contents.rows,
            // With no transactions, this may be a repeat that found nothing left to do.
            Some(Effect { added, deleted, .. }) if dialect.has_transactions() && !commit.is_repair => {
                (state.published.rows + added).saturating_sub(deleted)
            }
            _ => ledger.count(&dialect.table(&state.table), &self.marks().is_current()).await?,
        };
        let wrote_nothing = effect.is_some_and(|effect| effect.added + effect.updated == 0);
        let unused_origins = match replaces {
            true => Some(ledger.unused_origins(state)),
            false => (wrote_nothing && dialect.has_transactions() && !self.staging.contents.has_rejects)
                .then(|| ledger.origins_since(state, self.staging.contents.epoch)),
        };
        Ok(Published { rows, effect, unused_origins })
    }
}
