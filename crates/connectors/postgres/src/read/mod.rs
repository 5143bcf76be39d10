//! Reading one table under one snapshot.
//!
//! The *leader* is the transaction that locked the table and took the snapshot. It lasts until every slice has been
//! read, and reads slices itself. While it is busy, a *worker* joins the snapshot for one slice.

mod plan;
mod slices;
pub mod transaction;
mod watcher;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use async_trait::async_trait;
pub use plan::Plan;
use tokio::sync::{Mutex, MutexGuard};
use tokio_postgres::error::SqlState;
pub use watcher::Watcher;
use watcher::{Crew, Membership, gave_way};
use waybill_core::{
    Result, Shape,
    source::{Checkpoint, Continuity, Digests, ReadRequest, Reading, Sink, Wanted},
};

use crate::{
    connection::{Lease, Pool},
    decode::Decoder,
    failure::{Failure, Outcome},
};

pub struct TableReading {
    plan: Plan,
    /// The name that workers import the snapshot by. A table of one slice has none.
    snapshot: Option<String>,
    pool: Arc<Pool>,
    crew: Arc<Crew>,
    /// Empty once all is read, or a read on it has been dropped.
    leader: Mutex<Option<Transaction>>,
    /// Cleared when a worker cannot join, as behind a balancer that sends it to another server.
    takes_workers: AtomicBool,
    unread: AtomicUsize,
}

/// A connection that holds the table's lock and sees the snapshot.
struct Transaction {
    membership: Membership,
    lease: Lease,
}

enum Reader<'a> {
    Leader(MutexGuard<'a, Option<Transaction>>),
    Worker(Box<Transaction>),
}

impl TableReading {
    pub async fn open(
        pool: &Arc<Pool>,
        watcher: &Arc<Watcher>,
        request: &ReadRequest,
        slice_pages: u32,
    ) -> Outcome<Self> {
        let mut lease = pool.lease().await?;
        let (plan, process) = match Plan::make(&mut lease.connection, request, slice_pages).await {
            Ok(made) => made,
            Err(failure) => {
                lease.give_back().await;
                return Err(failure);
            }
        };
        let snapshot = plan.export_snapshot(&mut lease.connection.wire).await?;
        let crew = watcher.new_crew();
        Ok(Self {
            leader: Mutex::new(Some(Transaction::new(lease, process, &crew))),
            takes_workers: AtomicBool::new(true),
            unread: AtomicUsize::new(plan.slices()),
            pool: pool.clone(),
            plan,
            snapshot,
            crew,
        })
    }

    async fn read_slice(&self, slice: usize, sink: &mut dyn Sink) -> Outcome<()> {
        match self.find_reader().await? {
            Reader::Leader(mut seat) => {
                // Taken from its seat, it is closed if this future is dropped with rows still on their way.
                let mut leader = seat.take().ok_or_else(|| Failure::lost("an earlier read was cut short"))?;
                self.copy(&mut leader, slice, sink).await?;
                *seat = Some(leader);
            }
            Reader::Worker(mut worker) => {
                self.copy(&mut worker, slice, sink).await?;
                worker.end().await;
            }
        }
        if self.unread.fetch_sub(1, Ordering::AcqRel) == 1
            && let Some(leader) = self.leader.lock().await.take()
        {
            leader.end().await;
        }
        Ok(())
    }

    /// The leader or a place in the pool, whichever is free first. The leader always comes free, so readings that
    /// fill the pool between them still finish.
    async fn find_reader(&self) -> Outcome<Reader<'_>> {
        while let Some(snapshot) = self.snapshot.as_ref().filter(|_| self.takes_workers.load(Ordering::Relaxed)) {
            let place = tokio::select! {
                biased;
                seat = self.leader.lock() => return Ok(Reader::Leader(seat)),
                place = self.pool.place() => place?,
            };
            let joined = async {
                let Some(mut lease) = self.pool.occupy(place).await? else { return Ok(None) };
                let process = self.plan.join(&mut lease.connection, snapshot).await?;
                Outcome::Ok(Some(Transaction::new(lease, process, &self.crew)))
            };
            match joined.await {
                Ok(Some(worker)) => return Ok(Reader::Worker(Box::new(worker))),
                Ok(None) => {}
                Err(failure) if failure.is(&SqlState::LOCK_NOT_AVAILABLE) => {
                    return Err(gave_way().into());
                }
                Err(failure) => {
                    tracing::debug!("reading on one connection: {}", waybill_core::Error::from(failure).message());
                    self.takes_workers.store(false, Ordering::Relaxed);
                }
            }
        }
        Ok(Reader::Leader(self.leader.lock().await))
    }

    async fn copy(&self, transaction: &mut Transaction, slice: usize, sink: &mut dyn Sink) -> Outcome<()> {
        let query = self.plan.query(slice);
        let mut copy = transaction.lease.connection.wire.copy(&query).await?;
        sink.origin(query);
        let mut decoder = Decoder::new(&self.plan.shape.columns, &self.plan.codecs);
        while let Some(mut rows) = copy.rows().await? {
            let mut rest = &mut rows[..];
            while !rest.is_empty() {
                let taken = decoder.decode(rest)?;
                rest = &mut rest[taken..];
                if decoder.is_full() {
                    sink.write(decoder.finish()?).await?;
                }
            }
        }
        if !decoder.is_empty() {
            sink.write(decoder.finish()?).await?;
        }
        Ok(())
    }
}

impl Transaction {
    fn new(lease: Lease, process: i32, crew: &Arc<Crew>) -> Self {
        Self { membership: crew.enlist(process, lease.connection.wire.link()), lease }
    }

    async fn end(self) {
        // First, so that the watcher cannot close the connection under its next borrower.
        drop(self.membership);
        self.lease.give_back().await;
    }
}

#[async_trait]
impl Reading for TableReading {
    fn shape(&self) -> &Shape {
        &self.plan.shape
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.plan.estimated_rows
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint::default()
    }

    fn continuity(&self) -> Continuity {
        Continuity::default()
    }

    async fn digests(&self) -> Result<Digests> {
        Ok(Digests::new())
    }

    async fn choose(&mut self, _: Wanted) -> Result<usize> {
        Ok(self.plan.slices())
    }

    async fn read(&self, slice: usize, sink: &mut dyn Sink) -> Result<Digests> {
        self.crew.run(async { Ok(self.read_slice(slice, sink).await?) }).await.map(|()| Digests::new())
    }
}
