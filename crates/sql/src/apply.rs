//! Takes lanes' steps: in one transaction where the warehouse has them, else one repeatable step at a time.

use waybill_core::{
    LaneState, ORIGIN_COLUMN, Result, TableName,
    destination::{Action, Cargo, Layout, Load, REJECT_COLUMNS, Step},
    fault,
    text::fingerprint,
};

use crate::{
    LiveTable,
    dialect::{definitions, list},
    ledger::{Ledger, StagedOrigin, create_schema},
    ownership::{expect_own_columns, mark},
    publish::Publication,
};

/// The tables in which a copy gathers. Their names hold its epoch, so two writers never share one.
pub(crate) struct Staging {
    pub rows: TableName,
    pub rejects: TableName,
}

impl Staging {
    fn of(state: &LaneState, ledger: Ledger<'_>) -> Self {
        let epoch = fingerprint(&[&state.position.epoch.to_string()], 7);
        let table = |role| TableName {
            schema: state.table.schema.clone(),
            name: ledger.capabilities.folding.apply(&format!("_wb_{role}_{}_{epoch}", state.lane)),
        };
        Self { rows: table("stage"), rejects: table("unfit") }
    }

    async fn discard(&self, ledger: Ledger<'_>) -> Result<()> {
        let drops = [&self.rows, &self.rejects].map(|table| drop_table(ledger, table));
        ledger.session.execute_all(drops.into()).await
    }
}

pub(crate) fn drop_table(ledger: Ledger<'_>, table: &TableName) -> String {
    format!("DROP TABLE IF EXISTS {}", ledger.dialect().table(table))
}

pub(crate) async fn apply(ledger: Ledger<'_>, loads: &[Load]) -> Result<()> {
    if ledger.dialect().has_transactions() {
        atomically(ledger, loads).await
    } else {
        repeatably(ledger, loads).await
    }?;
    fault::point("load.committed")
}

async fn atomically(ledger: Ledger<'_>, loads: &[Load]) -> Result<()> {
    let moves: Vec<_> =
        loads.iter().filter_map(|load| Some((load.before.as_ref(), &load.steps.last()?.after))).collect();
    ledger.session.execute("BEGIN").await?;
    // First, so that of two writers the second loses before it has done any work.
    ledger.move_lanes(&moves).await?;

    let targets: Vec<_> = moves.iter().map(|(_, after)| after.table.clone()).collect();
    let mut live = ledger.session.describe(&targets).await?.into_iter();
    for load in loads {
        let Some(Step { after, .. }) = load.steps.last() else { continue };
        let live = live.next().flatten();
        let mut staging = Staging::of(after, ledger);
        if after.position.published && live.is_none() && load.begins() {
            // The transaction keeps a new table out of sight by itself.
            staging.rows = after.table.clone();
        }
        for step in &load.steps {
            take(ledger, load, step, &staging, live.as_ref()).await?;
        }
    }
    ledger.add_origins(&loads.iter().flat_map(|load| &load.steps).flat_map(origins).collect::<Vec<_>>()).await?;
    let published = moves.iter().filter(|(_, after)| after.position.published);
    let reloaded = published.filter_map(|(before, after)| before.and(Some(*after)));
    ledger.retire_origins(&reloaded.collect::<Vec<_>>()).await?;
    fault::point("load.before_commit")?;
    ledger.session.execute("COMMIT").await.map(drop)
}

/// A crash anywhere leaves the state at the step before, and every step can be taken again.
async fn repeatably(ledger: Ledger<'_>, loads: &[Load]) -> Result<()> {
    for load in loads {
        let mut before = load.before.as_ref();
        for step in &load.steps {
            if let Some(before) = before {
                ledger.expect_lane(before).await?;
            }
            let publishes = matches!(step.action, Action::Publish);
            let live = ledger.session.describe(std::slice::from_ref(&step.after.table)).await?.pop().flatten();
            let staging = Staging::of(&step.after, ledger);
            take(ledger, load, step, &staging, live.as_ref()).await?;
            ledger.add_origins(&origins(step).collect::<Vec<_>>()).await?;
            ledger.retire_origins(&Vec::from_iter(publishes.then_some(&step.after))).await?;
            fault::point("load.before_commit")?;
            ledger.move_lanes(&[(before, &step.after)]).await?;
            if publishes {
                // Only now, since publishing again would need them.
                staging.discard(ledger).await?;
            }
            before = Some(&step.after);
        }
    }
    Ok(())
}

fn origins(step: &Step) -> impl Iterator<Item = StagedOrigin<'_>> {
    let cargo = match &step.action {
        Action::Stage(cargo) => Some(cargo),
        Action::Begin | Action::Publish => None,
    };
    cargo.into_iter().flat_map(|cargo| cargo.origins.iter().map(|origin| (&step.after, cargo.source.as_str(), origin)))
}

/// Does what a step does to the lane's own tables. `live` is what has the name of its table now.
async fn take(ledger: Ledger<'_>, load: &Load, step: &Step, staging: &Staging, live: Option<&LiveTable>) -> Result<()> {
    match &step.action {
        Action::Begin => {
            live.map_or(Ok(()), |live| expect_own_columns(live, load.before.as_ref(), &step.after))?;
            begin(ledger, load.before.as_ref(), &step.after).await
        }
        Action::Stage(cargo) => {
            stage(ledger, staging, &load.layout, &step.after, cargo).await?;
            fault::point("load.staged")
        }
        Action::Publish => {
            Publication { ledger, load, staging, state: &step.after }.publish(live).await?;
            fault::point("load.published")
        }
    }
}

async fn begin(ledger: Ledger<'_>, before: Option<&LaneState>, after: &LaneState) -> Result<()> {
    // With no transactions, even a published copy may have left its staging tables.
    if let Some(before) = before.filter(|before| !before.position.published || !ledger.dialect().has_transactions()) {
        Staging::of(before, ledger).discard(ledger).await?;
    }
    let schema = after.table.schema.iter().map(|schema| create_schema(ledger.dialect(), schema));
    ledger.session.execute_all(schema.collect()).await
}

async fn stage(ledger: Ledger<'_>, staging: &Staging, layout: &Layout, after: &LaneState, cargo: &Cargo) -> Result<()> {
    let (session, dialect) = (ledger.session, ledger.dialect());
    let may_be_repeat = !dialect.has_transactions();
    let origin_column = ledger.capabilities.folding.apply(ORIGIN_COLUMN);
    if cargo.is_first {
        let mut columns = definitions(dialect, &layout.columns);
        cargo.bulky_columns.iter().for_each(|&at| columns[at] += dialect.bulky_column_options());
        let create = dialect.create_marked(&staging.rows, &columns, &origin_column, &mark(&after.lane));
        let leftover = may_be_repeat.then(|| drop_table(ledger, &staging.rows));
        session.execute_all(leftover.into_iter().chain(create).collect()).await?;
    }
    let reject_columns = ledger.columns(&REJECT_COLUMNS);
    if !cargo.rejects.is_empty() {
        let (table, columns) = (dialect.table(&staging.rejects), list(definitions(dialect, &reject_columns)));
        session.execute(&format!("CREATE TABLE IF NOT EXISTS {table} ({columns})")).await?;
    }
    let ids = list(cargo.origins.iter().map(|origin| origin.id.to_string()));
    let loads = [(&staging.rows, &layout.columns, &cargo.files), (&staging.rejects, &reject_columns, &cargo.rejects)];
    for (table, columns, files) in loads.into_iter().filter(|(.., files)| !files.is_empty()) {
        if may_be_repeat {
            let (table, origin) = (dialect.table(table), dialect.name(&origin_column));
            session.execute(&format!("DELETE FROM {table} WHERE {origin} IN ({ids})")).await?;
        }
        session.load(table, columns, files).await?;
    }
    Ok(())
}
