//! The queue between extraction and loading, bounded in bytes on disk.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use waybill_core::TableId;
use waybill_package::Manifest;

/// The packages that are waiting share a transaction, up to these limits.
const BATCH_PACKAGES: usize = 100;
const BATCH_BYTES: u64 = 512 << 20;
const BATCH_LONG_VALUE_BYTES: u64 = 64 << 20;

/// Where sealed packages are handed to the loader.
#[derive(Clone)]
pub(crate) struct Dock {
    sender: mpsc::UnboundedSender<Shipment>,
    /// Counts mebibytes.
    backlog: Arc<Semaphore>,
    backlog_limit: u32,
}

struct Shipment {
    manifest: Manifest,
    _room: Option<OwnedSemaphorePermit>,
}

/// The loader's end of the queue.
pub(crate) struct Arrivals(mpsc::UnboundedReceiver<Shipment>);

/// One lane's consecutive packages, all of one copy.
pub(super) struct Consignment {
    pub table: TableId,
    pub packages: Vec<Manifest>,
}

impl Dock {
    /// A queue in which about `backlog_bytes` may wait.
    pub fn new(backlog_bytes: u64) -> (Self, Arrivals) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let backlog_limit = (backlog_bytes >> 20).clamp(1, 1 << 28) as u32;
        (Self { sender, backlog: Arc::new(Semaphore::new(backlog_limit as usize)), backlog_limit }, Arrivals(receiver))
    }

    /// Queues a package, once there is room. If the loader has stopped, it simply waits on disk.
    pub async fn ship(&self, manifest: Manifest) {
        let size = (manifest.bytes() >> 20).min(self.backlog_limit.into()) as u32;
        let room = self.backlog.clone().acquire_many_owned(size).await.ok();
        let _ = self.sender.send(Shipment { manifest, _room: room });
    }
}

impl Arrivals {
    /// What has arrived, by lane, with a guard that keeps its room taken. `None` once every dock is gone.
    pub(super) async fn next_batch(&mut self) -> Option<(Vec<Consignment>, impl Sized + use<>)> {
        let mut shipments = vec![self.0.recv().await?];
        let has_room = |shipments: &[Shipment]| {
            let total =
                |size: fn(&Manifest) -> u64| shipments.iter().map(|shipment| size(&shipment.manifest)).sum::<u64>();
            shipments.len() < BATCH_PACKAGES
                && total(Manifest::bytes) < BATCH_BYTES
                && total(Manifest::long_value_bytes) < BATCH_LONG_VALUE_BYTES
        };
        while has_room(&shipments)
            && let Ok(shipment) = self.0.try_recv()
        {
            shipments.push(shipment);
        }

        let (mut batch, mut rooms) = (Vec::<Consignment>::new(), Vec::new());
        for Shipment { manifest, _room: room } in shipments {
            rooms.push(room);
            match batch.iter_mut().find(|consignment| consignment.table == manifest.table) {
                Some(Consignment { packages, .. }) => {
                    // Packages of an attempt that the extraction gave up need not be loaded.
                    packages.retain(|earlier| earlier.epoch == manifest.epoch);
                    packages.push(manifest);
                }
                None => batch.push(Consignment { table: manifest.table.clone(), packages: vec![manifest] }),
            }
        }
        Some((batch, rooms))
    }
}
