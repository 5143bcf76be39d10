//! One table's copy, which a thread reads ahead of the engine.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::{
    runtime::Handle,
    sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
};
use waybill_core::{
    Context, Error, Result, Shape,
    source::{BATCH_BYTES, Batch, ReadRequest, Reading, Sink},
};

use crate::{
    batch::BatchBuilder,
    database::{Database, Job, Session},
    errors::Explain,
    query::Query,
    survey,
};

/// The thread reads this far without waiting for the engine, so that a smaller table is let go of as
/// soon as SQLite has given its rows.
const READ_AHEAD_BYTES: usize = 64 << 20;

/// A batch, with its share of [`READ_AHEAD_BYTES`].
type Parcel = (Batch, OwnedSemaphorePermit);

/// What is known before the first row.
struct Header {
    shape: Shape,
    rows: Option<u64>,
    statement: String,
}

pub struct TableReading {
    header: Header,
    rest: Mutex<Option<(mpsc::UnboundedReceiver<Parcel>, Job<()>)>>,
}

impl TableReading {
    pub async fn start(database: &Arc<Database>, request: ReadRequest) -> Result<Self> {
        let (announce, header) = oneshot::channel();
        let (sender, batches) = mpsc::unbounded_channel();
        let outlet = Outlet { sender, room: Arc::new(Semaphore::new(READ_AHEAD_BYTES)) };
        let job = database.spawn(move |session| copy(session, &request, announce, &outlet));
        match header.await {
            Ok(header) => Ok(Self { header, rest: Mutex::new(Some((batches, job))) }),
            Err(_) => job.finish().await.and(Err(stopped())),
        }
    }
}

#[async_trait]
impl Reading for TableReading {
    fn shape(&self) -> &Shape {
        &self.header.shape
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.header.rows
    }

    /// Two connections cannot be given the same moment of a database.
    fn slices(&self) -> usize {
        1
    }

    async fn read(&self, _slice: usize, sink: &mut dyn Sink) -> Result<()> {
        let (mut batches, job) = self.rest.lock().await.take().ok_or_else(stopped)?;
        sink.origin(self.header.statement.clone());
        while let Some((batch, _room)) = batches.recv().await {
            sink.write(batch).await?;
        }
        job.finish().await
    }
}

fn copy(session: &Session, request: &ReadRequest, announce: oneshot::Sender<Header>, outlet: &Outlet) -> Result<()> {
    let query = Query::plan(session, request)?;
    let survey = survey::run(&session.connection, &query).explain()?;
    let mut header = Header { statement: query.copy(), shape: query.shape, rows: survey.rows };
    header.shape.columns.iter_mut().zip(&survey.forms).for_each(|(column, form)| column.ty = form.ty);
    let mut statement = session.connection.prepare(&header.statement).explain()?;
    announce.send(header).map_err(|_| stopped())?;

    let (mut rows, mut batch) = (statement.raw_query(), BatchBuilder::new(&survey.forms, query.encoding));
    while let Some(row) = rows.next().explain()? {
        batch.append(row).explain()?;
        if batch.bytes() >= BATCH_BYTES {
            outlet.send(&mut batch)?;
        }
    }
    if batch.bytes() > 0 { outlet.send(&mut batch) } else { Ok(()) }
}

/// The thread's end of a queue that is bounded in bytes.
struct Outlet {
    sender: mpsc::UnboundedSender<Parcel>,
    room: Arc<Semaphore>,
}

impl Outlet {
    /// Waits for room. Dropping the reading drops the queued batches, which ends the wait.
    fn send(&self, batch: &mut BatchBuilder) -> Result<()> {
        let room = self.room.clone().acquire_many_owned(batch.bytes().min(READ_AHEAD_BYTES) as u32);
        let room = Handle::current().block_on(room).context("waiting to hand rows over")?;
        self.sender.send((batch.finish(), room)).map_err(|_| stopped())
    }
}

fn stopped() -> Error {
    Error::unfinished("the read was stopped")
}
