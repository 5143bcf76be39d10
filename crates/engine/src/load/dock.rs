//! The queue between extraction and loading, bounded in bytes on disk.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, timeout_at},
};
use waybill_core::{TableId, fault};
use waybill_package::Manifest;

/// The packages that are waiting share a transaction, up to these limits.
const BATCH_PACKAGES: usize = 250;
const BATCH_BYTES: u64 = 512 << 20;
const BATCH_LONG_VALUE_BYTES: u64 = 64 << 20;
/// Tables smaller than this cost mostly their transaction, so they wait a little for others.
const SMALL_BATCH_BYTES: u64 = 2 << 20;
const SMALL_BATCH_WAIT: Duration = Duration::from_millis(100);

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
    is_final: bool,
    _room: Option<OwnedSemaphorePermit>,
}

/// The loader's end of the queue.
pub(crate) struct Arrivals {
    receiver: mpsc::UnboundedReceiver<Shipment>,
    /// One that could not join the last batch.
    held: Option<Shipment>,
}

/// One lane's consecutive packages, all of one epoch.
pub(super) struct Consignment {
    pub table: TableId,
    pub packages: Vec<Manifest>,
    /// Whether the run has no more for the lane.
    pub is_final: bool,
}

impl Dock {
    /// A queue in which about `backlog_bytes` may wait.
    pub fn new(backlog_bytes: u64) -> (Self, Arrivals) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let backlog_limit = (backlog_bytes >> 20).clamp(1, 1 << 28) as u32;
        (
            Self { sender, backlog: Arc::new(Semaphore::new(backlog_limit as usize)), backlog_limit },
            Arrivals { receiver, held: None },
        )
    }

    /// Queues a package, once there is room. If the loader has stopped, it simply waits on disk.
    pub async fn ship(&self, manifest: Manifest, is_final: bool) {
        let size = (manifest.bytes() >> 20).min(self.backlog_limit.into()) as u32;
        let room = self.backlog.clone().acquire_many_owned(size).await.ok();
        let _ = self.sender.send(Shipment { manifest, is_final, _room: room });
    }
}

impl Arrivals {
    /// What has arrived, by lane, with a guard that keeps its room taken. `None` once every dock is gone.
    pub(super) async fn next_batch(&mut self) -> Option<(Vec<Consignment>, impl Sized + use<>)> {
        let mut next = match self.held.take() {
            None => Some(self.receiver.recv().await?),
            held => held,
        };
        let (mut batch, mut rooms, mut bytes, mut long_value_bytes) = (Vec::<Consignment>::new(), Vec::new(), 0, 0);
        let started = Instant::now();
        while let Some(shipment) = next.take() {
            let consignment = batch.iter_mut().find(|consignment| consignment.table == shipment.manifest.table);
            let is_of_another_epoch = |earlier: &Manifest| earlier.epoch != shipment.manifest.epoch;
            if consignment.iter().flat_map(|consignment| &consignment.packages).any(is_of_another_epoch) {
                self.held = Some(shipment);
                break;
            }
            let Shipment { manifest, is_final, _room: room } = shipment;
            rooms.push(room);
            bytes += manifest.bytes();
            long_value_bytes += manifest.long_value_bytes();
            match consignment {
                Some(consignment) => {
                    consignment.packages.push(manifest);
                    consignment.is_final = is_final;
                }
                None => batch.push(Consignment { table: manifest.table.clone(), packages: vec![manifest], is_final }),
            }
            if rooms.len() < fault::size(BATCH_PACKAGES, 2)
                && bytes < BATCH_BYTES
                && long_value_bytes < BATCH_LONG_VALUE_BYTES
            {
                let wait = if is_final && bytes < SMALL_BATCH_BYTES { SMALL_BATCH_WAIT } else { Duration::ZERO };
                next = timeout_at(started + wait, self.receiver.recv()).await.ok().flatten();
            }
        }
        Some((batch, rooms))
    }
}
