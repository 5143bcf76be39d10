//! Finds what a load by hand should take from the store.

use waybill_core::{
    Error, Result, Table, TableId, TableKind,
    settings::{Selection, TableSettings},
    source::Catalog,
};
use waybill_package::{Manifest, PackageStore, StoredCopy};

use crate::plan::narrowing;

/// A table's newest whole copy.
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
        let Some((epoch, packages)) = newest_whole(store, lane).await else { continue };
        let Some(sample) = any_manifest(store, lane).await else {
            waiting.push(WaitingCopy {
                table: TableId::new(lane[0].id.table_hint()),
                epoch,
                packages,
            });
            continue;
        };
        let catalog = catalog_of(
            packages.as_ref().ok().and_then(|packages| packages.first()).unwrap_or(&sample),
        );
        let Some(request) = selection.choose_among(&catalog).pop() else { continue };
        if !narrowing(only).choose_among(&catalog).is_empty() {
            let packages = packages
                .and_then(|packages| still_wanted(packages, &catalog.tables[0], &request.settings));
            waiting.push(WaitingCopy { table: request.table, epoch, packages });
        }
    }
    if waiting.is_empty() {
        return Err(Error::failed("there are no packages to load")
            .with_remedy("Run `waybill extract` first."));
    }
    Ok(waiting)
}

/// A damaged copy is an error rather than a reason to fall back on an older one.
async fn newest_whole(
    store: &PackageStore,
    lane: &[StoredCopy],
) -> Option<(u64, Result<Vec<Manifest>>)> {
    for copy in lane.iter().rev() {
        match store.is_whole(copy).await {
            Ok(true) => {
                let manifests = copy.packages().map(|id| async move { store.manifest(&id).await });
                return Some((copy.id.epoch, futures::future::try_join_all(manifests).await));
            }
            Ok(false) => tracing::warn!(
                "copy {} is left out, because its extraction did not finish",
                copy.id
            ),
            Err(error) => return Some((copy.id.epoch, Err(error))),
        }
    }
    let unfinished = Error::unfinished("its extraction did not finish")
        .with_remedy("Run `waybill extract` again.");
    Some((lane.last()?.id.epoch, Err(unfinished)))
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
    Catalog {
        identity: manifest.source.clone(),
        default_schema: manifest.default_schema.clone(),
        tables: vec![table],
    }
}

/// Refuses packages that hold columns or rows which the settings have left out since.
fn still_wanted(
    packages: Vec<Manifest>,
    table: &Table,
    settings: &TableSettings,
) -> Result<Vec<Manifest>> {
    let has_other_rows = settings.filter.is_some()
        && packages.iter().any(|package| package.filter != settings.filter);
    if has_other_rows || settings.chosen_columns(table).len() < table.columns.len() {
        return Err(Error::failed("its packages hold data that the settings now leave out")
            .with_remedy("Run `waybill extract` again."));
    }
    Ok(packages)
}
