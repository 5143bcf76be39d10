//! What a reading of a table can build on: all that its lane has been given, loaded or not.

use jiff::Timestamp;
use waybill_core::{
    Destination, LaneState, Progress, Result,
    destination::Occupant,
    source::{Digests, Scope},
};
use waybill_package::{DigestNews, Manifest, summarize};

use crate::{placement::Target, renames::Memory};

#[derive(Default)]
pub(crate) struct Baseline {
    /// `None` for a new lane.
    pub progress: Option<Progress>,
    /// Whether the rows that it speaks of are still there.
    pub is_intact: bool,
    /// For a repair: the scopes to replace even if their digests agree.
    pub damaged: Option<Vec<Scope>>,
    /// Whether the table has, or is about to have, rows from a finished commit.
    has_rows: bool,
    /// The lane in the destination, whose log has the digests.
    stored: Option<LaneState>,
    /// What has been added to that log since.
    news: Vec<DigestNews>,
}

impl Baseline {
    /// What the destination has.
    pub fn of(target: &Target, state: Option<&LaneState>) -> Self {
        Self {
            progress: state.map(|state| state.progress.clone()),
            is_intact: target.is_intact,
            has_rows: target.occupant == Occupant::Own && state.is_some(),
            stored: state.cloned(),
            ..Self::default()
        }
    }

    /// Nothing to build on, but what some package remembers of the settings.
    pub fn recalling(package: &Manifest) -> Self {
        Self { progress: Some(package.progress.clone()), has_rows: true, ..Self::default() }
    }

    /// Takes in the next package.
    pub fn advance(&mut self, package: &Manifest) {
        if package.digests.starts_afresh {
            self.news.clear();
        }
        self.news.push(package.digests.clone());
        (self.progress, self.is_intact) = (Some(package.progress.clone()), true);
        self.has_rows |= package.last;
    }

    /// The `since` to read with: moving it later must not lose the rows that the table has.
    pub fn since(&self, setting: Option<Timestamp>) -> Option<Timestamp> {
        // `None`, which is everything, comes first.
        self.progress.as_ref().filter(|_| self.has_rows).map_or(setting, |progress| progress.since.min(setting))
    }

    /// What is known of the table's columns.
    pub fn memory(&self) -> Memory<'_> {
        let columns = self.stored.as_ref().map_or(&[][..], |state| &state.published.columns);
        Memory { progress: self.progress.as_ref(), columns }
    }

    /// The digests of all the scopes, unless some of their log is lost.
    pub async fn digests(&self, destination: Option<&dyn Destination>) -> Result<Option<Digests>> {
        let mut digests = Digests::new();
        let needs_log = !self.news.first().is_some_and(|news| news.starts_afresh);
        if let Some((destination, state)) = destination.zip(self.stored.as_ref()).filter(|_| needs_log) {
            let log = destination.digests(state).await?;
            log.iter().filter_map(|text| DigestNews::decode(text)).for_each(|news| news.apply(&mut digests));
        }
        self.news.iter().for_each(|news| news.apply(&mut digests));
        Ok(Some(digests)
            .filter(|digests| self.progress.as_ref().is_some_and(|progress| progress.summary == summarize(digests))))
    }
}
