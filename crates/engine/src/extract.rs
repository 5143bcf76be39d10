//! The extract step: one table of a source to one copy's packages.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};
use waybill_core::{
    Context, Origin, Result, Source, SourceIdentity, TableId, blocking, fault,
    source::{Batch, ReadRequest, Reading, Sink},
};
use waybill_package::{CopyId, Manifest, Operation, PackageStore, Part, PartWriter};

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
    pub open_readings: Semaphore,
    pub running_slices: Semaphore,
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
            let _slot = self.open_readings.acquire().await.context("cannot start reading")?;
            let copy = CopyId { lane: CopyId::lane_of(&request.table), epoch: self.next_epoch() };
            Ok(Supplied { started: Instant::now(), rows: self.copy(request, &copy).await? })
        })
        .await
    }

    /// The clock orders copies made on different machines, and the counter guards against one that is behind.
    fn next_epoch(&self) -> u64 {
        let now = Timestamp::now().as_microsecond().unsigned_abs();
        self.epoch.fetch_max(now, Ordering::Relaxed);
        self.epoch.fetch_add(1, Ordering::Relaxed) + 1
    }

    async fn copy(self: &Arc<Self>, request: &ReadRequest, copy: &CopyId) -> Result<u64> {
        let read_at = Timestamp::now();
        let reading: Arc<dyn Reading> = self.source.open(request).await?.into();
        fault::point("extract.opened")?;
        self.observer.observe(Event::Reading { table: &request.table, estimated_rows: reading.estimated_rows() });
        let mut manifest = Manifest {
            source: self.identity.clone(),
            default_schema: self.default_schema.clone(),
            table: request.table.clone(),
            epoch: copy.epoch,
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
        let mut slices = JoinSet::new();
        for slice in 0..reading.slices() {
            let sink = PartSink {
                extractor: self.clone(),
                reading: reading.clone(),
                table: request.table.clone(),
                copy: copy.clone(),
                read_at,
                request: String::new(),
                writer: None,
                parts: sender.clone(),
            };
            slices.spawn(sink.read(slice));
        }
        // From here the slices alone hold the source's snapshot, so it ends with the last of them.
        drop((sender, reading));

        let readers = async {
            while let Some(ended) = slices.join_next().await {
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

/// Turns one slice into parts.
struct PartSink {
    extractor: Arc<Extractor>,
    reading: Arc<dyn Reading>,
    table: TableId,
    copy: CopyId,
    read_at: Timestamp,
    request: String,
    /// The part in progress, with the request that its rows came from.
    writer: Option<(String, PartWriter)>,
    parts: mpsc::Sender<Part>,
}

impl PartSink {
    async fn read(mut self, slice: usize) -> Result<()> {
        let (extractor, reading) = (self.extractor.clone(), self.reading.clone());
        let _slot = extractor.running_slices.acquire().await.context("cannot start reading")?;
        reading.read(slice, &mut self).await?;
        self.end_part().await
    }

    async fn end_part(&mut self) -> Result<()> {
        let Some((_, writer)) = self.writer.take() else { return Ok(()) };
        let encoded = blocking(|| writer.finish()).await?;
        let part = self.extractor.store.put_part(&self.copy, encoded).await?;
        fault::point("extract.part_written")?;
        self.parts.send(part).await.context("the copy was given up")
    }

    fn new_part(&self) -> Result<(String, PartWriter)> {
        let (run, request) = (self.extractor.run.clone(), self.request.clone());
        let origin = Origin { id: fastrand::i64(1..), read_at: self.read_at, run, request };
        Ok((self.request.clone(), PartWriter::new(self.reading.shape(), origin)?))
    }
}

#[async_trait]
impl Sink for PartSink {
    fn origin(&mut self, request: String) {
        self.request = request;
    }

    async fn write(&mut self, batch: Batch) -> Result<()> {
        let rows = batch.rows as u64;
        if rows == 0 {
            return Ok(());
        }
        if self.writer.as_ref().is_some_and(|(request, writer)| *request != self.request || writer.is_full()) {
            self.end_part().await?;
        }
        let (request, mut writer) = self.writer.take().map_or_else(|| self.new_part(), Ok)?;
        self.writer = Some(blocking(|| writer.write(batch).map(|()| (request, writer))).await?);
        self.extractor.observer.observe(Event::Read { table: &self.table, rows });
        Ok(())
    }
}
