//! From a lane's state and its packages to the steps that load them. This is where a repeated load
//! comes to do nothing.

use std::{path::Path, sync::Arc};

use futures::future::try_join_all;
use waybill_core::{
    Error, LaneState, Position, Result, Tally, blocking,
    destination::{Action, Capabilities, Load, Step},
};
use waybill_package::{Manifest, PackageStore};

use crate::{
    fit::Fitting,
    layout::lay_out,
    plan::{Target, expect_source},
};

/// What the steps of every lane are made from.
pub(super) struct StepMaker<'a> {
    pub integration: &'a str,
    pub run: &'a str,
    pub store: &'a Arc<PackageStore>,
    pub capabilities: &'a Capabilities,
    pub scratch: &'a Path,
}

impl StepMaker<'_> {
    /// The steps for consecutive packages of one copy, or `None` if the lane is already past them.
    pub async fn make(
        &self,
        target: &Target,
        before: Option<&LaneState>,
        packages: &[Manifest],
    ) -> Result<Option<Load>> {
        let (Some(first), Some(last)) = (packages.first(), packages.last()) else {
            return Ok(None);
        };
        let goal = Position { epoch: last.epoch, sequence: last.sequence, published: last.last };
        if before.is_some_and(|before| before.position >= goal) {
            return Ok(None);
        }
        // Leave to adopt a source ends with the run that had it: its packages may be loaded anywhere later.
        if let Some(before) = before.filter(|_| !(first.resync && first.run == self.run)) {
            expect_source(before, &first.source)?;
        }

        // Types in the state change only on publishing, so every package of a copy gets the same layout.
        let known = before.map_or(&[][..], |before| &before.columns);
        let (layout, columns) = lay_out(&first.shape, known, first.resync, self.capabilities);
        let mut steps = Vec::new();
        let mut state = match before {
            Some(before) if before.position.epoch == first.epoch => before.clone(),
            _ => {
                let mut after = self.begin(target, before, first);
                after.columns.extend_from_slice(&columns[known.len()..]);
                steps.push(Step { action: Action::Begin, after: after.clone() });
                after
            }
        };

        let fitting = Fitting {
            lane: state.lane.clone(),
            table: state.table.clone(),
            shape: first.shape.clone(),
            layout: layout.clone(),
            capabilities: self.capabilities.clone(),
        };
        let unstaged: Vec<_> =
            packages.iter().filter(|package| package.sequence > state.position.sequence).cloned().collect();
        for package in &unstaged {
            if package.sequence != state.position.sequence + 1 {
                return Err(Error::failed(format!("the package before {} is missing", package.id()))
                    .with_remedy("The warehouse's table is as it was. Run `waybill sync` to read it again."));
            }
            state.position.sequence = package.sequence;
            state.staged.rows += package.rows();
        }
        if !unstaged.is_empty() {
            try_join_all(unstaged.iter().map(|package| self.store.verify(package))).await?;
            let (store, scratch) = (self.store.clone(), self.scratch.to_owned());
            let (cargo, rejects) = blocking(move || fitting.fit(&unstaged, &store, &scratch)).await?;
            state.staged.rejects += rejects;
            steps.push(Step { action: Action::Stage(cargo), after: state.clone() });
        }

        if last.last {
            let (source, synced_at) = (last.source.clone(), Some(last.read_at));
            let after = LaneState { source, synced_at, columns, position: goal, published: state.staged, ..state };
            steps.push(Step { action: Action::Publish, after });
        }
        Ok(Some(Load { before: before.cloned(), layout, steps }))
    }

    fn begin(&self, target: &Target, before: Option<&LaneState>, package: &Manifest) -> LaneState {
        let (position, staged) = (Position { epoch: package.epoch, sequence: 0, published: false }, Tally::default());
        match before {
            Some(before) => LaneState { position, staged, ..before.clone() },
            None => LaneState {
                lane: target.lane.clone(),
                integration: self.integration.to_owned(),
                source: package.source.clone(),
                source_table: package.table.clone(),
                table: target.name.clone(),
                columns: Vec::new(),
                position,
                staged,
                published: Tally::default(),
                synced_at: None,
            },
        }
    }
}
