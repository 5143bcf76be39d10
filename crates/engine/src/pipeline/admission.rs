//! Tables that come and go: keeps out the new ones that `on_schema_change` does not let in, and marks dropped ones.

use std::time::Duration;

use waybill_core::{
    Destination, Error, Result,
    destination::Load,
    settings::OnSchemaChange,
    source::{Catalog, ReadRequest},
};

use super::{Pipeline, RunOptions};
use crate::{Outcome, SchemaChange, TableReport, extract::Supplied, placement::Placement, plan::with_tables};

impl Pipeline {
    /// Takes such tables out of `requests`, and ends them.
    pub(super) fn admit(
        &self,
        catalog: &Catalog,
        placement: &Placement,
        options: &RunOptions,
        requests: &mut Vec<ReadRequest>,
    ) -> Vec<TableReport> {
        if placement.own_lanes(&self.integration).next().is_none() {
            return Vec::new();
        }
        let named = self.integration.selection.named(catalog);
        let verdict = |ReadRequest { table, settings }: &ReadRequest| match settings.on_schema_change {
            _ if placement.state(table).is_some() || named.contains(table) => None,
            OnSchemaChange::ColumnsOnly if !options.resync || options.only.is_empty() => {
                Some(Ok((Supplied::unread(), Outcome::Skipped)))
            }
            OnSchemaChange::Stop if !options.resync => Some(Err(Error::failed(
                "it is new, and `on_schema_change` is `stop`",
            )
            .with_remedy("Run `waybill resync` for the table to copy it from now on, or leave it out with `tables`."))),
            _ => None,
        };
        let mut ended = Vec::new();
        requests.retain(|request| {
            verdict(request).map(|verdict| ended.push(self.finish(&request.table, None, Vec::new(), verdict))).is_none()
        });
        ended
    }

    /// Gives the tables that were let in their lanes at once, so that none looks new if the run is cut short.
    pub(super) async fn enrol(
        &self,
        catalog: &Catalog,
        placement: &mut Placement,
        requests: &[ReadRequest],
        destination: &dyn Destination,
    ) -> Result<()> {
        let is_unenrolled = |request: &&ReadRequest| {
            request.settings.on_schema_change != OnSchemaChange::Add && placement.state(&request.table).is_none()
        };
        let note = |request: &ReadRequest| {
            let target = &placement.targets[&request.table];
            Load::note(None, target.new_lane(&self.integration, &catalog.identity, &request.table))
        };
        let loads: Vec<_> = requests.iter().filter(is_unenrolled).map(note).collect();
        record(&loads, placement, destination).await
    }

    /// Warns of the tables that the source has dropped, and reports those that it had at the last sync.
    pub(super) async fn mark_stale(
        &self,
        catalog: &Catalog,
        placement: &mut Placement,
        destination: &dyn Destination,
    ) -> Result<Vec<TableReport>> {
        let (mut loads, mut reports) = (Vec::new(), Vec::new());
        for lane in with_tables(placement.stale_lanes(&self.integration, catalog), destination).await? {
            let (name, table) = (lane.source_table.clone(), lane.table.clone());
            tracing::warn!("the source no longer has {name}; {table} is stale, and kept as it was");
            if !lane.published.is_stale {
                let (outcome, changes) = (Outcome::Skipped, vec![SchemaChange::TableStale]);
                reports.push(TableReport {
                    name,
                    table: Some(table),
                    outcome,
                    rows: 0,
                    rejected: 0,
                    changes,
                    elapsed: Duration::ZERO,
                });
                let mut after = lane.clone();
                after.published.is_stale = true;
                loads.push(Load::note(Some(lane), after));
            }
        }
        record(&loads, placement, destination).await.map(|()| reports)
    }
}

async fn record(loads: &[Load], placement: &mut Placement, destination: &dyn Destination) -> Result<()> {
    if !loads.is_empty() {
        let states = destination.apply(loads).await?.into_iter().map(|applied| applied.state);
        placement.lanes.extend(states.map(|state| (state.lane.clone(), state)));
    }
    Ok(())
}
