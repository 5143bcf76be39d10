//! Keeps out the new tables that `on_schema_change` does not let in.

use waybill_core::{
    Destination, Error, Operation, Result,
    destination::{Action, Commit, Evolution, Layout, Load, Step},
    settings::OnSchemaChange,
    source::{Catalog, ReadRequest},
};

use super::{Pipeline, RunOptions};
use crate::{Outcome, TableReport, extract::Supplied, placement::Placement};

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
        let load = |request: &ReadRequest| {
            let after =
                placement.targets[&request.table].new_lane(&self.integration, &catalog.identity, &request.table);
            let (layout, evolution) = (Layout::default(), Evolution::default());
            let commit = Commit { operation: Operation::Changes, layout, evolution, is_repair: false };
            Load { before: None, commit, steps: vec![Step { action: Action::Note, after, rows: 0 }] }
        };
        let loads: Vec<_> = requests.iter().filter(is_unenrolled).map(load).collect();
        if !loads.is_empty() {
            let states = destination.apply(&loads).await?.into_iter().map(|applied| applied.state);
            placement.lanes.extend(states.map(|state| (state.lane.clone(), state)));
        }
        Ok(())
    }
}
