//! Reads a reading's slices, several at a time.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use async_trait::async_trait;
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;
use waybill_core::{
    Context, Result,
    source::{Digests, Reading, Sink},
};

use super::Extractor;

/// Takes the slices of one reader, one after another.
#[async_trait]
pub(crate) trait SliceSink: Sink + 'static {
    /// The slice is whole, and has these digests.
    async fn end_slice(&mut self, digests: Digests) -> Result<()>;
}

/// Hands a reading's slices to its readers.
struct Unread {
    slices: usize,
    deadline: Option<Instant>,
    next: AtomicUsize,
    none_left: CancellationToken,
}

impl Unread {
    fn take(&self) -> Option<usize> {
        let is_late = self.next.load(Ordering::Relaxed) > 0 && self.deadline.is_some_and(|end| Instant::now() >= end);
        let slice = (!is_late).then(|| self.next.fetch_add(1, Ordering::Relaxed));
        if slice.is_none_or(|slice| slice + 1 >= self.slices) {
            self.none_left.cancel();
        }
        slice.filter(|slice| *slice < self.slices)
    }
}

impl Extractor {
    /// Starts readers, each with a sink of its own. The caller has the first one's slot, and the others wait for theirs.
    ///
    /// No slice is begun after the deadline. The result tells whether all were read.
    pub fn read_slices<S: SliceSink, F: FnMut() -> S>(
        self: &Arc<Self>,
        reading: Box<dyn Reading>,
        slices: usize,
        deadline: Option<Instant>,
        mut new_sink: F,
    ) -> impl Future<Output = Result<bool>> + use<S, F> {
        // The readers alone hold the source's snapshot, so it ends with the last of them.
        let (reading, mut readers) = (Arc::<dyn Reading>::from(reading), JoinSet::new());
        let unread = Arc::new(Unread { slices, deadline, next: 0.into(), none_left: CancellationToken::new() });
        for reader in 0..slices.min(self.source.concurrency()) {
            let (extractor, reading, unread, mut sink) = (self.clone(), reading.clone(), unread.clone(), new_sink());
            readers.spawn(async move {
                let _slot = match reader {
                    0 => None,
                    _ => unread.none_left.run_until_cancelled(extractor.readers.acquire()).await,
                };
                while let Some(slice) = unread.take() {
                    let digests = reading.read(slice, &mut sink).await?;
                    sink.end_slice(digests).await?;
                }
                Result::Ok(())
            });
        }
        async move {
            while let Some(ended) = readers.join_next().await {
                ended.context("a reader ended early")??;
            }
            Ok(unread.next.load(Ordering::Relaxed) >= slices)
        }
    }
}
