//! Finds what a load by hand should take from the store.

use waybill_core::{
    Error, Result, Table, TableId, TableKind,
    settings::{Selection, TableSettings},
    source::Catalog,
};
use waybill_package::{Manifest, PackageStore, StoredCopy};

use crate::plan::narrowing;

/// A table's newest copy.
pub(crate) struct WaitingCopy {
    pub table: TableId,
    pub epoch: u64,
    /// Its manifests in order, or why it cannot be loaded.
    pub packages: Result<Vec<Manifest>>,
}

/// A copy for each table that has packages and is still chosen.
pub(crate) async fn waiting_copies(
    store: &PackageStore,
    selection: &Selection,
    only: &[String],
) -> Result<Vec<WaitingCopy>> {
    let mut waiting = Vec::new();
    for lane in store.list().await?.chunk_by(|a, b| a.id.lane == b.id.lane) {
        let Some(newest) = lane.last() else { continue };
        let (epoch, packages) = (newest.id.epoch, packages_of(store, newest).await);
        let Some(sample) = any_manifest(store, lane).await else {
            waiting.push(WaitingCopy { table: TableId::new(newest.id.table_hint()), epoch, packages });
            continue;
        };
        let catalog = catalog_of(packages.as_ref().ok().and_then(|packages| packages.first()).unwrap_or(&sample));
        let Some(request) = selection.choose_among(&catalog).pop() else { continue };
        if !narrowing(only).choose_among(&catalog).is_empty() {
            let packages = packages.and_then(|packages| still_wanted(packages, &catalog.tables[0], &request.settings));
            waiting.push(WaitingCopy { table: request.table, epoch, packages });
        }
    }
    Ok(waiting)
}

/// A copy that cannot be loaded is an error, and no reason to fall back on an older one.
async fn packages_of(store: &PackageStore, copy: &StoredCopy) -> Result<Vec<Manifest>> {
    if !store.is_whole(copy).await? {
        return Err(Error::unfinished("its extraction did not finish").with_remedy("Run `waybill extract` again."));
    }
    futures::future::try_join_all(copy.packages().map(|id| async move { store.manifest(&id).await })).await
}

async fn any_manifest(store: &PackageStore, lane: &[StoredCopy]) -> Option<Manifest> {
    for id in lane.iter().rev().flat_map(StoredCopy::packages) {
        if let Ok(manifest) = store.manifest(&id).await {
            return Some(manifest);
        }
    }
    None
}

/// The one table of a package, as far as the package tells.
fn catalog_of(manifest: &Manifest) -> Catalog {
    let table = Table {
        id: manifest.table.clone(),
        kind: TableKind::Table,
        columns: manifest.shape.columns.clone(),
        key: manifest.shape.key.clone(),
        estimated_rows: None,
    };
    Catalog { identity: manifest.source.clone(), default_schema: manifest.default_schema.clone(), tables: vec![table] }
}

/// Refuses packages that hold columns or rows which the settings have left out since.
fn still_wanted(packages: Vec<Manifest>, table: &Table, settings: &TableSettings) -> Result<Vec<Manifest>> {
    let has_other_rows = settings.filter.is_some() && packages.iter().any(|package| package.filter != settings.filter);
    if has_other_rows || settings.chosen_columns(table).len() < table.columns.len() {
        return Err(Error::failed("its packages hold data that the settings now leave out")
            .with_remedy("Run `waybill extract` again."));
    }
    Ok(packages)
}
