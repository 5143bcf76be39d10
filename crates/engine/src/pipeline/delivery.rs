//! Runs the loader beside the tables' supplies of packages.

use std::collections::HashMap;

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::oneshot;
use waybill_core::{Destination, Result, TableId, fault};
use waybill_package::Manifest;

use super::Pipeline;
use crate::{
    Event,
    extract::Supplied,
    load::{Arrivals, Dock, Landed, Loader},
    placement::{Placement, Target},
    retry::{interrupted, unless_cancelled},
};

/// Where a run's packages go.
#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub destination: &'a dyn Destination,
    pub placement: &'a Placement,
    pub is_resync: bool,
}

impl Pipeline {
    /// Goes on until every table has ended, and gives what `finish` makes of each as it does.
    pub(super) async fn deliver<T>(
        &self,
        route: Route<'_>,
        arrivals: Arrivals,
        supplies: Vec<(TableId, impl Future<Output = Result<Supplied>>)>,
        finish: impl Fn(&TableId, &Target, Result<(Supplied, Landed)>) -> T,
    ) -> Result<Vec<T>> {
        let loader = Loader::new(self, route.destination, route.placement, route.is_resync);
        let (lanes, mut notifiers, finish) = (FuturesUnordered::new(), HashMap::new(), &finish);
        for (table, supply) in supplies {
            let (notifier, landing) = oneshot::channel();
            notifiers.insert(table.clone(), notifier);
            lanes.push(async move {
                let target = &route.placement.targets[&table];
                finish(&table, target, self.run_lane(&table, target, supply, landing).await)
            });
        }
        let (tables, has_added) = tokio::join!(lanes.collect(), loader.run(arrivals, notifiers));
        fault::point("load.finished")?;
        let settled = if has_added { loader.settle().await.map(drop) } else { loader.note_loaded().await };
        if let Err(error) = settled {
            tracing::info!("old packages were not pruned: {error}");
        }
        Ok(tables)
    }

    /// As [`deliver`](Self::deliver), for packages that are in the store. Each table has at least one.
    pub(super) async fn deliver_stored<T>(
        &self,
        route: Route<'_>,
        tables: Vec<(TableId, Vec<Manifest>)>,
        finish: impl Fn(&TableId, &Target, Result<(Supplied, Landed)>) -> T,
    ) -> Result<Vec<T>> {
        let (dock, arrivals) = Dock::new(u64::MAX);
        let supply = move |(table, packages): (_, Vec<Manifest>)| {
            let dock = dock.clone();
            (table, async move {
                let (supplied, count) = (Supplied::unread(), packages.len());
                for (package, number) in packages.into_iter().zip(1..) {
                    dock.ship(package, number == count).await;
                }
                Ok(supplied)
            })
        };
        let supplies = tables.into_iter().map(supply).collect();
        self.deliver(route, arrivals, supplies, finish).await
    }

    async fn run_lane(
        &self,
        table: &TableId,
        target: &Target,
        supply: impl Future<Output = Result<Supplied>>,
        mut landing: oneshot::Receiver<Result<Landed>>,
    ) -> Result<(Supplied, Landed)> {
        target.obstacle().map_or(Ok(()), Err)?;
        let supplied = tokio::select! {
            biased;
            supplied = unless_cancelled(&self.cancel, supply) => supplied?,
            // Only a failure comes before the last package, and it makes further reading pointless.
            early = &mut landing => return Err(early.ok().and_then(Result::err).unwrap_or_else(interrupted)),
        };
        self.observer.observe(Event::Loading(table));
        Ok((supplied, landing.await.unwrap_or_else(|_| Err(interrupted()))?))
    }
}
