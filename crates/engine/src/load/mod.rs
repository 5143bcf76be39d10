//! The load step: packages into the destination, exactly once.
//!
//! The destination's state is the only record that counts. Steps are made from it, the destination
//! takes them only if it has not moved, and after any failure it is read again.

mod dock;
mod steps;

use std::{collections::HashMap, path::PathBuf, sync::Mutex};

use futures::{StreamExt, stream};
use tokio::sync::oneshot;
use waybill_core::{Context, Destination, Error, ErrorKind, LaneState, Result, TableId, fault};
use waybill_package::CopyId;

pub(crate) use self::dock::{Arrivals, Dock};
use self::{dock::Consignment, steps::StepMaker};
use crate::{
    Pipeline,
    plan::{Placement, Target, read_lanes},
    retry::{Patience, retry, unless_cancelled},
};

const FITTINGS_AT_ONCE: usize = 4;

/// How a lane's loading ended well.
#[derive(Clone, Copy)]
pub(crate) enum Landed {
    /// Readers see this many rows of the copy.
    Published(u64),
    /// Another writer has begun or published a newer copy.
    Overtaken,
}

/// Tells a lane how its loading ended.
pub(crate) type Notifier = oneshot::Sender<Result<Landed>>;

/// Loads all of a run's lanes, one transaction at a time.
pub(crate) struct Loader<'a> {
    pipeline: &'a Pipeline,
    destination: &'a dyn Destination,
    targets: &'a HashMap<TableId, Target>,
    /// The destination's state, or `None` after a failure has left it in doubt.
    lanes: Mutex<Option<HashMap<String, LaneState>>>,
}

impl<'a> Loader<'a> {
    pub fn new(pipeline: &'a Pipeline, destination: &'a dyn Destination, placement: &'a Placement) -> Self {
        Self { pipeline, destination, targets: &placement.targets, lanes: Mutex::new(Some(placement.lanes.clone())) }
    }

    /// Loads what arrives until every dock is gone or the run is cancelled. `room` is how many bytes
    /// of loaded packages may still be kept.
    pub async fn run(&self, mut arrivals: Arrivals, mut waiting: HashMap<TableId, Notifier>, mut room: u64) {
        let cancel = &self.pipeline.cancel;
        while let Some(Some((mut batch, _room))) = cancel.run_until_cancelled(arrivals.next_batch()).await {
            batch.retain(|consignment| waiting.get(&consignment.table).is_some_and(|lane| !lane.is_closed()));
            let mut together = self.load_patiently(&batch).await;
            // Whose fault it was shows when each lane goes alone, unless it was the destination's.
            let goes_alone = batch.len() > 1 && together.as_ref().is_err_and(|error| !error.is_passing());
            for consignment in &batch {
                if goes_alone {
                    together = self.load_patiently(std::slice::from_ref(consignment)).await;
                }
                let ending = together.clone().map(|()| self.ending(consignment)).transpose();
                if let Some((ending, lane)) =
                    ending.and_then(|ending| Some((ending, waiting.remove(&consignment.table)?)))
                {
                    let _ = lane.send(ending);
                }
            }
            if let Err(error) = self.keep_within_budget(&batch, &mut room).await {
                tracing::warn!("{error}");
            }
        }
    }

    async fn load_patiently(&self, batch: &[Consignment]) -> Result<()> {
        let attempts = retry(Patience::Full, "loading", || async {
            match self.load(batch).await {
                // Another writer moved a lane. Of two copies the newer wins, and that may be this one.
                Err(error) if error.kind() == ErrorKind::Unfinished => self.load(batch).await,
                other => other,
            }
        });
        unless_cancelled(&self.pipeline.cancel, attempts).await
    }

    async fn load(&self, batch: &[Consignment]) -> Result<()> {
        let known = self.known_lanes().take();
        let mut lanes = match known {
            Some(lanes) => lanes,
            None => read_lanes(self.destination).await?,
        };
        let scratch = Scratch::new(self.pipeline.store.root().join("fitted"))?;
        let maker = StepMaker {
            integration: &self.pipeline.integration.name,
            run: &self.pipeline.run,
            store: &self.pipeline.store,
            capabilities: self.destination.capabilities(),
            scratch: &scratch.0,
        };
        let made = batch.iter().map(|Consignment { table, packages }| {
            let target = &self.targets[table];
            maker.make(target, lanes.get(&target.lane), packages)
        });
        let made: Vec<_> = stream::iter(made.collect::<Vec<_>>()).buffered(FITTINGS_AT_ONCE).collect().await;
        let loads: Vec<_> = made.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        if !loads.is_empty() {
            fault::point("load.fitted")?;
            self.destination.apply(&loads).await?;
        }
        let states = loads.into_iter().filter_map(|mut load| load.steps.pop()).map(|step| step.after);
        lanes.extend(states.map(|state| (state.lane.clone(), state)));
        *self.known_lanes() = Some(lanes);
        Ok(())
    }

    fn known_lanes(&self) -> std::sync::MutexGuard<'_, Option<HashMap<String, LaneState>>> {
        self.lanes.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// How a lane's loading ended, unless more packages are to come.
    fn ending(&self, consignment: &Consignment) -> Option<Landed> {
        let lanes = self.known_lanes();
        let state = lanes.as_ref()?.get(&self.targets[&consignment.table].lane)?;
        if state.position.epoch > consignment.packages.last()?.epoch {
            return Some(Landed::Overtaken);
        }
        state.position.published.then_some(Landed::Published(state.published.rows))
    }

    /// Notes in the store how far the lanes have come, and prunes it. Returns the room left in the budget.
    pub async fn settle(&self) -> Result<u64> {
        let known = self.known_lanes().clone();
        let lanes = match known {
            Some(lanes) => lanes,
            None => read_lanes(self.destination).await?,
        };
        let position =
            |(table, target): (_, &Target)| Some((CopyId::lane_of(table), lanes.get(&target.lane)?.position));
        self.pipeline.store.record_loaded(self.targets.iter().filter_map(position).collect::<Vec<_>>()).await?;
        self.pipeline.store.prune(self.pipeline.disk_budget).await
    }

    /// A copy larger than the budget gives up each of its packages once the destination has it.
    async fn keep_within_budget(&self, batch: &[Consignment], room: &mut u64) -> Result<()> {
        let packages = || batch.iter().flat_map(|consignment| &consignment.packages);
        *room = room.saturating_sub(packages().map(|package| package.bytes()).sum());
        if *room == 0 {
            *room = self.settle().await?;
        }
        if *room == 0 {
            let is_staged = |package: &&waybill_package::Manifest| {
                let lanes = self.known_lanes();
                let state = lanes.as_ref().and_then(|lanes| lanes.get(&self.targets[&package.table].lane));
                state
                    .map(|state| state.position)
                    .is_some_and(|at| !at.published && at.epoch == package.epoch && at.sequence >= package.sequence)
            };
            for package in packages().filter(is_staged).collect::<Vec<_>>() {
                self.pipeline.store.remove_package(package).await?;
            }
        }
        Ok(())
    }
}

/// A folder for rewritten files. It has a fixed name, so the next load clears what a crash left.
struct Scratch(PathBuf);

impl Scratch {
    fn new(folder: PathBuf) -> Result<Self> {
        std::fs::create_dir_all(&folder).context(format_args!("cannot make {}", folder.display()))?;
        Ok(Self(folder))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

pub(crate) fn overtaken() -> Error {
    Error::unfinished("another sync is loading a newer copy of this table")
        .with_remedy("Let that one finish; or run this one again.")
}
