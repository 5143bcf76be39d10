//! What a sync would do, and what stands in its way. Nothing here writes.

use std::collections::{HashMap, HashSet};

use waybill_core::{
    Destination, Error, LaneState, Result, Shape, Source, SourceIdentity, Table, TableId, TableName,
    destination::Occupant,
    settings::{Integration, Selection, TableSettings},
    source::{Catalog, ReadRequest},
};

use crate::{
    naming::{lane_id, name_tables},
    retry::{Patience, retry},
};

/// What a sync would do.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The source.
    pub source: SourceIdentity,
    /// Every table of the source, chosen or not.
    pub tables: Vec<PlannedTable>,
}

/// What a sync would do with one table.
#[derive(Clone, Debug)]
pub struct PlannedTable {
    /// The table in the source.
    pub table: Table,
    /// Its settings, if it is chosen.
    pub settings: Option<TableSettings>,
    /// The columns and key that they choose, if they are valid.
    pub shape: Option<Shape>,
    /// Its name in the destination, if it is chosen and one was given.
    pub target: Option<TableName>,
    /// The first thing that would fail it. With no destination, only as far as its settings tell.
    pub problem: Option<Error>,
}

/// Works out what a sync would do. `only` narrows it as [`RunOptions::only`](crate::RunOptions::only) does.
pub async fn plan(
    integration: &Integration,
    source: &dyn Source,
    destination: Option<&dyn Destination>,
    only: &[String],
) -> Result<Plan> {
    let catalog = discover(source).await?;
    let Chosen { requests, absent } = choose(integration, &catalog, only)?;
    match absent.into_iter().next() {
        Some((_, error)) => Err(error),
        None if destination.is_none() => plan_requests(integration, catalog, requests, None).await,
        None => ask_source(plan_requests(integration, catalog, requests, destination).await?, source).await,
    }
}

/// Adds the problems that only the source can tell, such as a missing right.
async fn ask_source(mut plan: Plan, source: &dyn Source) -> Result<Plan> {
    let readable = plan.tables.iter().filter(|planned| planned.problem.is_none()).filter_map(|planned| {
        Some(ReadRequest { table: planned.table.id.clone(), settings: planned.settings.clone()? })
    });
    let found = source.check(&readable.collect::<Vec<_>>()).await?;
    let mut found: HashMap<_, _> = found.into_iter().rev().collect();
    for planned in &mut plan.tables {
        planned.problem = planned.problem.take().or_else(|| found.remove(&planned.table.id));
    }
    Ok(plan)
}

async fn plan_requests(
    integration: &Integration,
    catalog: Catalog,
    requests: Vec<ReadRequest>,
    destination: Option<&dyn Destination>,
) -> Result<Plan> {
    let ids: Vec<TableId> = requests.iter().map(|request| request.table.clone()).collect();
    let mut targets = match destination {
        Some(destination) => {
            let placed = Placement::find(integration, &ids, destination).await?;
            placed.expect_source(&catalog.identity)?;
            placed.targets
        }
        None => HashMap::new(),
    };
    let mut settings: HashMap<_, _> = requests.into_iter().map(|request| (request.table, request.settings)).collect();
    let tables = catalog.tables.into_iter().map(|table| {
        let (settings, target) = (settings.remove(&table.id), targets.remove(&table.id));
        let shape = settings.as_ref().map(|settings| settings.shape(&table)).transpose();
        let (obstacle, target) = (target.as_ref().and_then(Target::obstacle), target.map(|target| target.name));
        let problem = shape.as_ref().err().cloned().or(obstacle);
        PlannedTable { table, settings, shape: shape.ok().flatten(), target, problem }
    });
    Ok(Plan { source: catalog.identity, tables: tables.collect() })
}

/// Finds every set-up problem at once. One that concerns a table starts with its name.
pub async fn check(
    integration: &Integration,
    source: &dyn Source,
    destination: Option<&dyn Destination>,
) -> Vec<Error> {
    let mut problems = Vec::new();
    let destination = match destination {
        Some(destination) => destination.check().await.map(|()| destination).map_err(|error| problems.push(error)).ok(),
        None => None,
    };
    let of_tables = async {
        let catalog = discover(source).await?;
        let Chosen { requests, absent } = choose(integration, &catalog, &[])?;
        problems.extend(absent.into_iter().map(|(_, error)| error));
        let plan = match plan_requests(integration, catalog.clone(), requests.clone(), destination).await {
            Ok(plan) => plan,
            // That is the destination's doing, and the source can be checked without it.
            Err(error) => {
                problems.push(error);
                plan_requests(integration, catalog, requests, None).await?
            }
        };
        let (mut readable, mut found) = (Vec::new(), Vec::new());
        for PlannedTable { table, settings, shape, problem, .. } in plan.tables {
            found.extend(problem.map(|problem| (table.id.clone(), problem)));
            readable.extend(shape.and(settings).map(|settings| ReadRequest { table: table.id, settings }));
        }
        found.extend(source.check(&readable).await?);
        Ok(found)
    };
    match of_tables.await {
        Ok(found) => problems.extend(found.into_iter().map(|(table, error)| error.about(format!("table {table}")))),
        Err(error) => problems.push(error),
    }
    problems
}

/// The state of an integration's lanes, in order of table.
pub async fn lanes_of(integration: &Integration, destination: &dyn Destination) -> Result<Vec<LaneState>> {
    let mut lanes = destination.lanes().await?;
    lanes.retain(|lane| lane.lane == lane_id(integration, &lane.source_table));
    lanes.sort_by(|a, b| a.source_table.cmp(&b.source_table));
    Ok(lanes)
}

/// Those of the lanes whose table is still in the destination.
pub async fn with_tables(lanes: Vec<LaneState>, destination: &dyn Destination) -> Result<Vec<LaneState>> {
    let pairs: Vec<_> = lanes.iter().map(|lane| (lane.lane.clone(), lane.table.clone())).collect();
    let lanes = lanes.into_iter().zip(destination.occupants(&pairs).await?);
    Ok(lanes.filter(|(_, occupant)| *occupant == Occupant::Own).map(|(lane, _)| lane).collect())
}

pub(crate) async fn discover(source: &dyn Source) -> Result<Catalog> {
    retry(Patience::Brief, "the source", || source.discover()).await
}

/// The tables of a run.
pub(crate) struct Chosen {
    pub requests: Vec<ReadRequest>,
    /// Those that were asked for by name and that the source lacks.
    pub absent: Vec<(TableId, Error)>,
}

/// The tables that the integration chooses and `only` leaves.
pub(crate) fn choose(integration: &Integration, catalog: &Catalog, only: &[String]) -> Result<Chosen> {
    let selection = &integration.selection;
    let (mut requests, mut absent) = (selection.choose(catalog)?, selection.absent(catalog));
    if !only.is_empty() {
        let named: HashSet<_> = narrowing(only).choose(catalog)?.into_iter().map(|request| request.table).collect();
        requests.retain(|request| named.contains(&request.table));
        absent = narrowing(only).absent(catalog);
    }
    if requests.is_empty() && (!only.is_empty() || !selection.patterns.is_empty()) {
        let none_left = Error::usage("the table patterns leave no table to copy")
            .with_remedy("`waybill discover` lists the tables, and which of them are chosen.");
        return Err(absent.pop().map_or(none_left, |(_, error)| error));
    }
    Ok(Chosen { requests, absent })
}

/// Selects what a run's `only` patterns match.
pub(crate) fn narrowing(only: &[String]) -> Selection {
    Selection { patterns: only.to_vec(), views: true, ..Selection::default() }
}

/// Where a table goes.
pub(crate) struct Target {
    pub lane: String,
    pub name: TableName,
    pub occupant: Occupant,
}

impl Target {
    /// The error, if somebody else's table has the name.
    pub fn obstacle(&self) -> Option<Error> {
        if let Occupant::Other(error) = &self.occupant { Some(error.clone()) } else { None }
    }
}

/// Where a run's tables go, and what the destination knows of them.
pub(crate) struct Placement {
    pub targets: HashMap<TableId, Target>,
    /// Of every integration, by lane.
    pub lanes: HashMap<String, LaneState>,
}

impl Placement {
    pub async fn find(integration: &Integration, tables: &[TableId], destination: &dyn Destination) -> Result<Self> {
        let lanes = read_lanes(destination).await?;
        let names = name_tables(integration, tables, &lanes, destination.capabilities());
        let pairs: Vec<_> = tables.iter().map(|table| lane_id(integration, table)).zip(names).collect();
        let occupants = destination.occupants(&pairs).await?;
        let targets = pairs.into_iter().zip(occupants).map(|((lane, name), occupant)| Target { lane, name, occupant });
        Ok(Self { targets: tables.iter().cloned().zip(targets).collect(), lanes })
    }

    /// The integration's lanes whose table this source had, and has no more.
    pub fn stale_lanes(&self, integration: &Integration, catalog: &Catalog) -> Vec<LaneState> {
        let present: HashSet<_> = catalog.tables.iter().map(|table| &table.id).collect();
        let own = self.lanes.values().filter(|lane| lane.lane == lane_id(integration, &lane.source_table));
        own.filter(|lane| lane.source.is_same_as(&catalog.identity) && !present.contains(&lane.source_table))
            .cloned()
            .collect()
    }

    /// Fails if another source filled any of the tables. Even new tables must not be mixed in then.
    pub fn expect_source(&self, source: &SourceIdentity) -> Result<()> {
        let mut known: Vec<_> = self.targets.values().filter_map(|target| self.lanes.get(&target.lane)).collect();
        known.sort_by_key(|lane| &lane.source_table);
        known.into_iter().try_for_each(|lane| expect_source(lane, source))
    }
}

pub(crate) async fn read_lanes(destination: &dyn Destination) -> Result<HashMap<String, LaneState>> {
    Ok(destination.lanes().await?.into_iter().map(|lane| (lane.lane.clone(), lane)).collect())
}

pub(crate) fn expect_source(lane: &LaneState, source: &SourceIdentity) -> Result<()> {
    if lane.synced_at.is_none() || lane.source.is_same_as(source) {
        return Ok(());
    }
    let (was, is) = (&lane.source.address, &source.address);
    let which = if was == is { format!("an earlier database at {was}") } else { format!("{was}, not {is}") };
    Err(Error::failed(format!("the warehouse's table {} was filled from another source: {which}", lane.table))
        .with_remedy("Give this source another name, schema or warehouse. If it has only moved, run `waybill resync`."))
}
