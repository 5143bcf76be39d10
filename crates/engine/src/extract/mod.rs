//! The extract step: one table of a source to one copy's packages.

mod reader;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};
use waybill_core::{
    Context, Result, Source, SourceIdentity, fault,
    source::{ReadRequest, Reading},
};
use waybill_package::{Manifest, Operation, PackageStore};

use self::reader::{PartSink, UnreadSlices};
use crate::{
    Event, Observer,
    load::Dock,
    retry::{Patience, retry},
};

/// Parts gather until a package has this size, or an eighth of the disk budget. Loading starts with the
/// first package, and each costs the destination a transaction.
const PACKAGE_BYTES: u64 = 64 << 20;

/// What the extractions of one run share.
pub(crate) struct Extractor {
    pub source: Arc<dyn Source>,
    pub identity: SourceIdentity,
    pub default_schema: Option<String>,
    pub store: Arc<PackageStore>,
    pub observer: Arc<dyn Observer>,
    pub run: String,
    pub resync: bool,
    pub disk_budget: u64,
    /// The highest epoch so far, here or in the destination.
    pub epoch: AtomicU64,
    /// One for each reader that the source allows. A table takes one to be opened, and more once no
    /// other table is waiting, so that no open reading sits idle on its snapshot.
    pub readers: Semaphore,
    /// Where sealed packages go, if they are loaded in the same run.
    pub dock: Option<Dock>,
}

/// A table whose packages are all sealed.
pub(crate) struct Supplied {
    /// When its turn came.
    pub started: Instant,
    /// The rows that this run read for it.
    pub rows: u64,
}

impl Extractor {
    /// Copies a table into packages, from the start again after a passing fault.
    pub async fn extract(self: &Arc<Self>, request: &ReadRequest) -> Result<Supplied> {
        retry(Patience::Full, format!("table {}", request.table), || async {
            let _slot = self.readers.acquire().await.context("cannot start reading")?;
            Ok(Supplied { started: Instant::now(), rows: self.copy(request).await? })
        })
        .await
    }

    /// The clock orders copies made on different machines, and the counter guards against one that is behind.
    fn next_epoch(&self) -> u64 {
        let now = Timestamp::now().as_microsecond().unsigned_abs();
        self.epoch.fetch_max(now, Ordering::Relaxed);
        self.epoch.fetch_add(1, Ordering::Relaxed) + 1
    }

    async fn copy(self: &Arc<Self>, request: &ReadRequest) -> Result<u64> {
        let (epoch, read_at) = (self.next_epoch(), Timestamp::now());
        let reading: Arc<dyn Reading> = self.source.open(request).await?.into();
        fault::point("extract.opened")?;
        self.observer.observe(Event::Reading { table: &request.table, estimated_rows: reading.estimated_rows() });
        let mut manifest = Manifest {
            source: self.identity.clone(),
            default_schema: self.default_schema.clone(),
            table: request.table.clone(),
            epoch,
            sequence: 1,
            last: false,
            operation: Operation::ReplaceTable,
            resync: self.resync,
            run: self.run.clone(),
            read_at,
            shape: reading.shape().clone(),
            filter: request.settings.filter.clone(),
            parts: Vec::new(),
        };

        let (sender, mut parts) = mpsc::channel(1);
        let (unread, mut tasks) = (Arc::new(UnreadSlices::default()), JoinSet::new());
        for reader in 0..reading.slices().min(self.source.concurrency()) {
            let sink = PartSink::new(self.clone(), reading.clone(), &manifest, sender.clone());
            tasks.spawn(sink.read_slices(unread.clone(), reader > 0));
        }
        // From here the readers alone hold the source's snapshot, so it ends with the last of them.
        drop((sender, reading));

        let readers = async {
            while let Some(ended) = tasks.join_next().await {
                ended.context("a reader ended early")??;
            }
            Ok(())
        };
        let mut rows = 0;
        let sealer = async {
            while let Some(part) = parts.recv().await {
                rows += part.rows;
                manifest.parts.push(part);
                if manifest.bytes().max(manifest.long_value_bytes()) >= PACKAGE_BYTES.min(self.disk_budget / 8) {
                    self.seal(&mut manifest).await?;
                }
            }
            Ok(())
        };
        tokio::try_join!(readers, sealer)?;
        manifest.last = true;
        self.seal(&mut manifest).await?;
        Ok(rows)
    }

    /// Seals the package, and makes `manifest` that of the next one.
    async fn seal(&self, manifest: &mut Manifest) -> Result<()> {
        self.store.seal(manifest).await?;
        fault::point("extract.package_sealed")?;
        if let Some(dock) = &self.dock {
            dock.ship(manifest.clone()).await;
        }
        manifest.parts.clear();
        manifest.sequence += 1;
        Ok(())
    }
}
