//! Finds what a load by hand should take from the store.

use waybill_core::{
    Column, Error, LogicalType, Result, Table, TableId, TableKind,
    settings::{Selection, TableSettings},
    source::Catalog,
};
use waybill_package::{Manifest, PackageStore, StoredCopy};

use crate::{RunOptions, plan::narrowing};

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
    options: &RunOptions,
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
        if !narrowing(&options.only).choose_among(&catalog).is_empty() {
            let is_wanted =
                |package: &Manifest| options.as_extracted || is_as_set(package, &catalog.tables[0], &request.settings);
            let packages = packages.and_then(|packages| match packages.first().is_none_or(is_wanted) {
                true => Ok(packages),
                false => Err(Error::failed("its packages were extracted with other settings for columns or rows")
                    .with_remedy("Run `waybill extract` again.")),
            });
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
    let withheld =
        |name: &String| Column { id: 0, name: name.clone(), ty: LogicalType::Text, source_type: String::new() };
    let table = Table {
        id: manifest.table.clone(),
        kind: TableKind::Table,
        columns: manifest.shape.columns.iter().cloned().chain(manifest.shape.withheld.iter().map(withheld)).collect(),
        key: manifest.shape.key.clone(),
        estimated_rows: None,
    };
    Catalog { identity: manifest.source.clone(), default_schema: manifest.default_schema.clone(), tables: vec![table] }
}

/// Whether an extraction with these settings would choose the same columns and rows.
fn is_as_set(package: &Manifest, table: &Table, settings: &TableSettings) -> bool {
    let extracted = package.shape.columns.iter().map(|column| column.name.as_str());
    package.filter == settings.filter && settings.chosen_columns(table) == extracted.collect()
}
