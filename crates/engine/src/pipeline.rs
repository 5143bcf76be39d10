//! Runs the steps for all of an integration's tables.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use waybill_core::{
    Destination, Error, Result, Source, TableId,
    destination::Occupant,
    fault,
    settings::Integration,
    source::{Catalog, ReadRequest},
};
use waybill_package::PackageStore;

use crate::{
    Event, Observer, Outcome, Report, TableReport,
    extract::{Extractor, Supplied},
    load::{Arrivals, Dock, Landed, Loader, overtaken},
    plan::{Chosen, Placement, Target, choose, discover, with_tables},
    retry::{Patience, interrupted, retry, unless_cancelled},
    waiting::{WaitingCopy, waiting_copies},
};

/// One run of one integration. The caller sees to it that nothing else uses the store meanwhile.
///
/// A method fails only for what concerns the whole run. A table's failure is in the [`Report`].
pub struct Pipeline {
    /// What to copy, and where to.
    pub integration: Integration,
    /// The integration's packages.
    pub store: Arc<PackageStore>,
    /// The run's id, for manifests and `_wb_origins`.
    pub run: String,
    /// How many bytes the packages may take.
    pub disk_budget: u64,
    /// Follows the run.
    pub observer: Arc<dyn Observer>,
    /// Stops the run. Tables that were not finished stay as they were.
    pub cancel: CancellationToken,
}

/// What differs from an ordinary run.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// If there are any, only those of the chosen tables that these patterns match.
    pub only: Vec<String>,
    /// Takes the source even if another one filled the tables, and gives columns the types they have now.
    pub resync: bool,
    /// For a load with no settings of its own: takes the packages with whatever columns and rows they have.
    pub as_extracted: bool,
}

impl Pipeline {
    /// Reads the source into packages, which then wait for [`load`](Self::load).
    pub async fn extract(&self, source: &Arc<dyn Source>, options: &RunOptions) -> Result<Report> {
        let (catalog, Chosen { requests, absent }) = self.discover(&**source, options).await?;
        let absent = self.announce(&catalog, &requests, absent);
        let extractor = self.extractor(source, catalog, options, 0, None).await?;
        self.store.prune(self.disk_budget).await?;
        let lanes = requests.iter().map(|request| async {
            let extracted = unless_cancelled(&self.cancel, extractor.extract(request)).await;
            self.finish(&request.table, None, extracted.map(|supplied| (supplied, Outcome::Extracted)))
        });
        let tables = lanes.collect::<FuturesUnordered<_>>().collect().await;
        self.discard_abandoned().await;
        Ok(Report::new([tables, absent].concat()))
    }

    /// Loads each table's newest copy, unless the destination already has it.
    pub async fn load(&self, destination: &dyn Destination, options: &RunOptions) -> Result<Report> {
        let copies = waiting_copies(&self.store, &self.integration.selection, options).await?;
        if copies.is_empty() {
            tracing::warn!("there are no packages to load; `waybill extract` makes them");
            return Ok(Report::default());
        }
        let tables: Vec<TableId> = copies.iter().map(|copy| copy.table.clone()).collect();
        let placement = self.place(&tables, destination).await?;
        self.observer.observe(Event::Planned(&tables.into_iter().map(|table| (table, None)).collect::<Vec<_>>()));

        let (dock, arrivals) = Dock::new(u64::MAX);
        let (mut supplies, mut up_to_date) = (Vec::new(), Vec::new());
        for WaitingCopy { table, epoch, packages } in copies {
            let nothing_read = Supplied { started: Instant::now(), rows: 0 };
            let target = &placement.targets[&table];
            let position = placement.lanes.get(&target.lane).map(|lane| (lane.position.epoch, lane.position.published));
            if position >= Some((epoch, true)) {
                let is_gone = position.is_some_and(|(_, published)| published) && target.occupant != Occupant::Own;
                let ended = if is_gone { Err(gone(target)) } else { Ok((nothing_read, Outcome::UpToDate)) };
                up_to_date.push(self.finish(&table, Some(target), ended));
                continue;
            }
            let dock = dock.clone();
            supplies.push((table, async move {
                for package in packages? {
                    dock.ship(package).await;
                }
                Ok(nothing_read)
            }));
        }
        drop(dock);
        let delivered = self.deliver(destination, &placement, arrivals, supplies).await?;
        self.conclude(destination, &placement, [delivered, up_to_date].concat()).await
    }

    /// Extracts and loads at once. A new copy takes the place of any that was waiting.
    pub async fn sync(
        &self,
        source: &Arc<dyn Source>,
        destination: &dyn Destination,
        options: &RunOptions,
    ) -> Result<Report> {
        let (catalog, Chosen { requests, absent }) = self.discover(&**source, options).await?;
        let tables: Vec<TableId> = requests.iter().map(|request| request.table.clone()).collect();
        let placement = self.place(&tables, destination).await?;
        if !options.resync {
            placement.expect_source(&catalog.identity)?;
        }
        for lane in with_tables(placement.stale_lanes(&self.integration, &catalog), destination).await? {
            tracing::warn!("the source no longer has {}; {} is kept as it was", lane.source_table, lane.table);
        }
        let absent = self.announce(&catalog, &requests, absent);

        let (dock, arrivals) = Dock::new(self.disk_budget / 2);
        let epoch = placement.lanes.values().map(|lane| lane.position.epoch).max().unwrap_or_default();
        let extractor = self.extractor(source, catalog, options, epoch, Some(dock)).await?;
        let supply = move |request: ReadRequest| {
            let extractor = extractor.clone();
            (request.table.clone(), async move { extractor.extract(&request).await })
        };
        let supplies = requests.into_iter().map(supply).collect();
        let delivered = self.deliver(destination, &placement, arrivals, supplies).await;
        self.discard_abandoned().await;
        self.conclude(destination, &placement, [delivered?, absent].concat()).await
    }

    async fn discover(&self, source: &dyn Source, options: &RunOptions) -> Result<(Catalog, Chosen)> {
        let catalog = unless_cancelled(&self.cancel, discover(source)).await?;
        let chosen = choose(&self.integration, &catalog, &options.only)?;
        if chosen.requests.is_empty() {
            tracing::warn!("{} has no tables", catalog.identity.address);
        }
        Ok((catalog, chosen))
    }

    async fn place(&self, tables: &[TableId], destination: &dyn Destination) -> Result<Placement> {
        let placed = retry(Patience::Brief, "the warehouse", || async {
            destination.prepare().await?;
            Placement::find(&self.integration, tables, destination).await
        });
        unless_cancelled(&self.cancel, placed).await
    }

    /// Tells the observer of the run's tables, and ends those that the source lacks.
    fn announce(&self, catalog: &Catalog, requests: &[ReadRequest], absent: Vec<(TableId, Error)>) -> Vec<TableReport> {
        let guesses: HashMap<_, _> = catalog.tables.iter().map(|table| (&table.id, table.estimated_rows)).collect();
        let tables = requests.iter().map(|request| &request.table).chain(absent.iter().map(|(table, _)| table));
        let tables: Vec<_> = tables.map(|table| (table.clone(), guesses.get(table).copied().flatten())).collect();
        self.observer.observe(Event::Planned(&tables));
        absent.into_iter().map(|(table, error)| self.finish(&table, None, Err(error))).collect()
    }

    async fn extractor(
        &self,
        source: &Arc<dyn Source>,
        catalog: Catalog,
        options: &RunOptions,
        destination_epoch: u64,
        dock: Option<Dock>,
    ) -> Result<Arc<Extractor>> {
        let copies = self.store.list().await?;
        self.store.discard_abandoned(&copies).await?;
        Ok(Arc::new(Extractor {
            source: source.clone(),
            identity: catalog.identity,
            default_schema: catalog.default_schema,
            store: self.store.clone(),
            observer: self.observer.clone(),
            run: self.run.clone(),
            resync: options.resync,
            disk_budget: self.disk_budget,
            epoch: copies.iter().map(|copy| copy.id.epoch).fold(destination_epoch, u64::max).into(),
            readers: Semaphore::new(source.concurrency()),
            dock,
        }))
    }

    /// Runs the loader beside each table's supply of packages, until every table has ended.
    async fn deliver(
        &self,
        destination: &dyn Destination,
        placement: &Placement,
        arrivals: Arrivals,
        supplies: Vec<(TableId, impl Future<Output = Result<Supplied>>)>,
    ) -> Result<Vec<TableReport>> {
        let loader = Loader::new(self, destination, placement);
        let room = self.store.prune(self.disk_budget).await?;
        let (lanes, mut waiting) = (FuturesUnordered::new(), HashMap::new());
        for (table, supply) in supplies {
            let (notifier, landing) = oneshot::channel();
            waiting.insert(table.clone(), notifier);
            lanes.push(async move {
                let target = &placement.targets[&table];
                self.finish(&table, Some(target), self.run_lane(&table, target, supply, landing).await)
            });
        }
        let (tables, ()) = tokio::join!(lanes.collect(), loader.run(arrivals, waiting, room));
        fault::point("load.finished")?;
        if let Err(error) = loader.settle().await {
            tracing::info!("old packages were not pruned: {error}");
        }
        Ok(tables)
    }

    async fn run_lane(
        &self,
        table: &TableId,
        target: &Target,
        supply: impl Future<Output = Result<Supplied>>,
        mut landing: oneshot::Receiver<Result<Landed>>,
    ) -> Result<(Supplied, Outcome)> {
        target.obstacle().map_or(Ok(()), Err)?;
        let published = |landed: Result<Result<Landed>, _>| match landed.unwrap_or_else(|_| Err(interrupted()))? {
            Landed::Published(rows) => Ok(rows),
            Landed::Overtaken => Err(overtaken()),
        };
        let supplied = tokio::select! {
            biased;
            supplied = unless_cancelled(&self.cancel, supply) => supplied?,
            // Only a failure comes before the last package, and it makes further reading pointless.
            early = &mut landing => return Err(published(early).err().unwrap_or_else(overtaken)),
        };
        self.observer.observe(Event::Loading(table));
        Ok((supplied, Outcome::Loaded { rows: published(landing.await)? }))
    }

    fn finish(&self, table: &TableId, target: Option<&Target>, ended: Result<(Supplied, Outcome)>) -> TableReport {
        let (rows, elapsed, outcome) = match ended {
            Ok((Supplied { rows, started }, outcome)) => (rows, started.elapsed(), outcome),
            Err(error) => (0, Duration::ZERO, Outcome::Failed(error)),
        };
        let (name, table) = (table.clone(), target.map(|target| target.name.clone()));
        let report = TableReport { name, table, outcome, rows, rejected: 0, elapsed };
        self.observer.observe(Event::Finished(&report));
        report
    }

    /// Adds the open rejects, which count on every run until they are mended or accepted.
    async fn conclude(
        &self,
        destination: &dyn Destination,
        placement: &Placement,
        mut tables: Vec<TableReport>,
    ) -> Result<Report> {
        let open = match retry(Patience::Brief, "the warehouse", || destination.open_rejects()).await {
            Ok(open) => open,
            // The run has failed anyway, and the tables' own errors say more.
            Err(_) if tables.iter().any(|table| table.error().is_some()) => HashMap::new(),
            Err(error) => return Err(error),
        };
        for table in &mut tables {
            let count = placement.targets.get(&table.name).and_then(|target| open.get(&target.lane));
            table.rejected = count.copied().unwrap_or_default();
        }
        Ok(Report::new(tables))
    }

    /// Frees the disk of copies that were given up. If that fails, the next run does it.
    async fn discard_abandoned(&self) {
        if let Err(error) = async { self.store.discard_abandoned(&self.store.list().await?).await }.await {
            tracing::info!("unfinished packages were not deleted: {error}");
        }
    }
}

fn gone(target: &Target) -> Error {
    Error::failed(format!("its packages were loaded, but {} has been dropped or replaced since", target.name))
        .with_remedy("Run `waybill sync` to copy it again.")
}
