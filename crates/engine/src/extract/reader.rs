//! One reader of a table: slices in, parts out.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use waybill_core::{
    Context, Origin, Result, TableId, blocking, fault,
    source::{Batch, Reading, Sink},
};
use waybill_package::{CopyId, Manifest, Part, PartWriter};

use super::Extractor;
use crate::Event;

/// Hands a reading's slices to its readers.
#[derive(Default)]
pub(super) struct UnreadSlices {
    next: AtomicUsize,
    all_taken: CancellationToken,
}

impl UnreadSlices {
    fn take(&self, slices: usize) -> Option<usize> {
        let slice = self.next.fetch_add(1, Ordering::Relaxed);
        if slice + 1 >= slices {
            self.all_taken.cancel();
        }
        (slice < slices).then_some(slice)
    }
}

/// Turns slices into parts.
pub(super) struct PartSink {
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
    pub fn new(extractor: Arc<Extractor>, reading: Arc<dyn Reading>, of: &Manifest, parts: mpsc::Sender<Part>) -> Self {
        let (table, copy, read_at) = (of.table.clone(), of.id().copy, of.read_at);
        Self { extractor, reading, table, copy, read_at, request: String::new(), writer: None, parts }
    }

    /// Reads slices until none is left. A table's first reader has the slot that opened it; an extra
    /// one waits for its own.
    pub async fn read_slices(mut self, unread: Arc<UnreadSlices>, is_extra: bool) -> Result<()> {
        let (extractor, reading) = (self.extractor.clone(), self.reading.clone());
        let _slot = match is_extra {
            true => unread.all_taken.run_until_cancelled(extractor.readers.acquire()).await,
            false => None,
        };
        while let Some(slice) = unread.take(reading.slices()) {
            reading.read(slice, &mut self).await?;
            self.end_part().await?;
        }
        Ok(())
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
