//! One reader of a table: rows in, parts out.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc;
use waybill_core::{
    Context, Origin, Result, blocking, fault,
    source::{Batch, Digests, Sink},
};
use waybill_package::{Manifest, Part, PartWriter};

use super::{Extractor, SliceSink};
use crate::{Event, hashing::Mask};

/// Parts for the next package. A slice's parts come together, unless they are too large to wait.
pub(super) struct Delivery {
    pub parts: Vec<Part>,
    /// Whether some parts of the slice came before.
    pub is_continued: bool,
    /// The slice's digests, if these parts end it.
    pub digests: Option<Digests>,
}

/// Turns slices into parts.
pub(super) struct PartSink {
    extractor: Arc<Extractor>,
    /// The reading's first package.
    package: Arc<Manifest>,
    mask: Mask,
    request: String,
    /// The part in progress, with the request that its rows came from.
    writer: Option<(String, PartWriter)>,
    /// The slice's parts that are stored and not delivered.
    held: Vec<Part>,
    has_delivered: bool,
    deliveries: mpsc::Sender<Delivery>,
}

impl PartSink {
    pub fn new(
        extractor: Arc<Extractor>,
        package: Arc<Manifest>,
        mask: Mask,
        deliveries: mpsc::Sender<Delivery>,
    ) -> Self {
        let (request, held) = (String::new(), Vec::new());
        Self { extractor, package, mask, request, writer: None, held, has_delivered: false, deliveries }
    }

    async fn end_part(&mut self) -> Result<()> {
        let Some((_, writer)) = self.writer.take() else { return Ok(()) };
        let encoded = blocking(|| writer.finish()).await?;
        self.held.push(self.extractor.store.put_part(&self.package.id().copy, encoded).await?);
        fault::point("extract.part_written")
    }

    async fn deliver(&mut self, digests: Option<Digests>) -> Result<()> {
        let is_continued = std::mem::replace(&mut self.has_delivered, digests.is_none());
        let delivery = Delivery { parts: std::mem::take(&mut self.held), is_continued, digests };
        self.deliveries.send(delivery).await.context("the copy was given up")
    }

    fn new_part(&self) -> Result<(String, PartWriter)> {
        let (run, request) = (self.extractor.run.clone(), self.request.clone());
        let origin = Origin { id: fastrand::i64(1..), read_at: self.package.read_at, run, request };
        Ok((self.request.clone(), PartWriter::new(&self.package.shape, origin)?))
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
            if self.held.iter().map(Part::weight).sum::<u64>() >= self.extractor.package_bytes() {
                self.deliver(None).await?;
            }
        }
        let ((request, mut writer), mask) =
            (self.writer.take().map_or_else(|| self.new_part(), Ok)?, self.mask.clone());
        self.writer = Some(blocking(move || writer.write(mask.batch(batch)?).map(|()| (request, writer))).await?);
        self.extractor.observer.observe(Event::Read { table: &self.package.table, rows });
        Ok(())
    }
}

#[async_trait]
impl SliceSink for PartSink {
    async fn end_slice(&mut self, digests: Digests) -> Result<()> {
        self.end_part().await?;
        self.deliver(Some(self.mask.digests(digests))).await
    }
}
