//! The thread that has a table's snapshot, and turns slices of it into batches ahead of the engine.

use std::sync::{
    Arc,
    mpsc::{Receiver, Sender, channel},
};

use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
};
use waybill_core::{
    Context, Error, Result,
    source::{BATCH_BYTES, Batch, Digests, ReadRequest, Sink},
};
use waybill_relational::Checksums;

use crate::{
    batch::BatchBuilder,
    database::{Database, Job, Session},
    errors::Explain,
    memo::Memo,
    record::{self, Record},
    scopes::Slice,
    snapshot::{self, Findings, Snapshot},
};

/// The thread reads this far without waiting for the engine, so that the table is let go of sooner.
const READ_AHEAD_BYTES: usize = 64 << 20;

/// Dropping it ends the thread and its transaction.
pub struct Worker {
    orders: Sender<Order>,
    job: Job<()>,
}

struct Order {
    slice: Slice,
    wants_digests: bool,
    is_last: bool,
    outlet: Outlet,
}

/// What the thread sends for a slice, in this order.
enum Parcel {
    Origin(String),
    /// With its share of [`READ_AHEAD_BYTES`].
    Batch(Batch, OwnedSemaphorePermit),
    End(Digests),
}

impl Worker {
    /// See [`snapshot::take`].
    pub async fn start(
        database: &Arc<Database>,
        request: ReadRequest,
        last: Option<Memo>,
        may_skip_rows: bool,
    ) -> Result<(Findings, Self)> {
        let ((announce, findings), (orders, inbox)) = (oneshot::channel(), channel());
        let job = database.spawn(move |session| {
            let (findings, snapshot) = snapshot::take(session, &request, last.as_ref(), may_skip_rows)?;
            if snapshot.stash.is_some() {
                session.release()?;
            }
            announce.send(findings).map_err(|_| stopped())?;
            serve(session, &snapshot, &inbox)
        });
        match findings.await {
            Ok(findings) => Ok((findings, Self { orders, job })),
            Err(_) => job.finish().await.and(Err(stopped())),
        }
    }

    /// Gives the slice's digests, and the worker back unless it `is_last`.
    pub async fn read(
        self,
        slice: Slice,
        wants_digests: bool,
        is_last: bool,
        sink: &mut dyn Sink,
    ) -> Result<(Digests, Option<Self>)> {
        let (sender, mut parcels) = mpsc::unbounded_channel();
        let outlet = Outlet { sender, room: Arc::new(Semaphore::new(READ_AHEAD_BYTES)) };
        self.orders.send(Order { slice, wants_digests, is_last, outlet }).map_err(|_| stopped())?;
        while let Some(parcel) = parcels.recv().await {
            match parcel {
                Parcel::Origin(statement) => sink.origin(statement),
                Parcel::Batch(batch, _room) => sink.write(batch).await?,
                Parcel::End(digests) if is_last => return self.finish().await.map(|()| (digests, None)),
                Parcel::End(digests) => return Ok((digests, Some(self))),
            }
        }
        self.finish().await.and(Err(stopped()))
    }

    /// Ends the thread, and tells whether what it read can be trusted.
    pub async fn finish(self) -> Result<()> {
        drop(self.orders);
        self.job.finish().await
    }
}

fn serve(session: &Session, snapshot: &Snapshot, orders: &Receiver<Order>) -> Result<()> {
    for order in orders {
        fill(session, snapshot, &order)?;
        if order.is_last {
            break;
        }
    }
    Ok(())
}

/// The digests are of the rows as they are sent, since a view or a filter need not give the same rows twice.
fn fill(session: &Session, snapshot: &Snapshot, order: &Order) -> Result<()> {
    let Order { slice, outlet, .. } = order;
    let (mut batch, mut checksums) = (BatchBuilder::new(&snapshot.forms), Checksums::default());
    each_record(session, snapshot, order, |record| {
        let scope = snapshot.scoping.scope(record, &snapshot.query.identifying);
        if !slice.holds(record.rowid, scope) {
            return Ok(());
        }
        if order.wants_digests {
            checksums.add(scope, record.hash());
        }
        batch.append(record.values(), scope);
        if batch.bytes() >= BATCH_BYTES { outlet.send_batch(&mut batch) } else { Ok(()) }
    })?;
    if batch.bytes() > 0 {
        outlet.send_batch(&mut batch)?;
    }
    outlet.send(Parcel::End(checksums.finish()))
}

/// Gives at least the rows of the order's slice, after naming the statement that they come from.
fn each_record(
    session: &Session,
    snapshot: &Snapshot,
    order: &Order,
    mut each: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let Snapshot { query, rows, forms, .. } = snapshot;
    if let (Slice::Rowids(ranges), None) = (&order.slice, &snapshot.stash)
        && let Some((first, last)) = ranges.first().zip(ranges.last())
    {
        let sql = query.copy_range(rows);
        order.outlet.send(Parcel::Origin(format!("{sql} -- ranges within {} and {}", first.start(), last.end())))?;
        let mut statement = session.connection.prepare(&sql).explain()?;
        return ranges.iter().try_for_each(|range| {
            statement.raw_bind_parameter(1, range.start()).explain()?;
            statement.raw_bind_parameter(2, range.end()).explain()?;
            record::scan(&mut statement, forms.len(), query.encoding, &mut each)
        });
    }
    let sql = query.copy(rows);
    order.outlet.send(Parcel::Origin(sql.clone()))?;
    match &snapshot.stash {
        Some(stash) => stash.records().try_for_each(each),
        None => record::scan(&mut session.connection.prepare(&sql).explain()?, forms.len(), query.encoding, each),
    }
}

/// The thread's end of a queue that is bounded in bytes.
struct Outlet {
    sender: mpsc::UnboundedSender<Parcel>,
    room: Arc<Semaphore>,
}

impl Outlet {
    fn send(&self, parcel: Parcel) -> Result<()> {
        self.sender.send(parcel).map_err(|_| stopped())
    }

    /// Waits for room. Dropping the read drops the queued batches, which ends the wait.
    fn send_batch(&self, batch: &mut BatchBuilder) -> Result<()> {
        let room = self.room.clone().acquire_many_owned(batch.bytes().min(READ_AHEAD_BYTES) as u32);
        let room = Handle::current().block_on(room).context("waiting to hand rows over")?;
        self.send(Parcel::Batch(batch.finish(), room))
    }
}

pub fn stopped() -> Error {
    Error::unfinished("the read was stopped")
}
