//! Statements sent past the driver, which logs in but hides what a writer must see: whether a transaction is open,
//! what `COMMIT` answered, and the types of a result.

use std::{mem, sync::Arc};

use bytes::BytesMut;
use postgres_protocol::message::{
    backend::{DataRowBody, Message},
    frontend,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::fallible_iterator::FallibleIterator;
use waybill_core::{Context, Error};

use super::errors::{Answer, Report, Trouble};
use crate::{
    connection::{CopyOut, Lease, Link},
    failure::Failure,
};

const READ_BYTES: usize = 16 << 10;
/// The server takes in a whole message before it looks at any row, so a short one is still in its cache by then.
const COPY_MESSAGE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Idle,
    InTransaction,
    /// A reply is still to be read. If nobody is reading it, the line is of no further use.
    Busy,
}

/// What some statements gave.
#[derive(Default)]
pub struct Reply {
    pub rows: Vec<Vec<Option<String>>>,
    /// The last one's word on what it did, such as `UPDATE 3`.
    pub tag: String,
    pub has_rolled_back: bool,
}

/// A connection on loan. Dropped, it goes back to the pool if it is as good as new, and is closed otherwise.
pub struct Line {
    /// Empty only while it is being dropped.
    lease: Option<Lease>,
    link: Link,
    /// Statements that go before the first of each transaction, which is all that a pooler keeps together.
    pub prelude: Arc<str>,
    pub is_reusable: bool,
    status: Status,
    input: BytesMut,
    refusal: Option<Box<Report>>,
}

impl Line {
    pub fn new(lease: Lease, prelude: Arc<str>) -> Self {
        Self {
            link: lease.connection.wire.link().clone(),
            lease: Some(lease),
            prelude,
            is_reusable: true,
            status: Status::Idle,
            input: BytesMut::new(),
            refusal: None,
        }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.status == Status::InTransaction
    }

    /// Runs statements. Outside a transaction, they make one.
    pub async fn run(&mut self, sql: &str) -> Answer<Reply> {
        self.send(sql).await?;
        self.finish().await
    }

    /// Does some work in the open transaction, or else in one of its own.
    pub async fn in_transaction(&mut self, work: impl AsyncFnOnce(&mut Self) -> Answer<()>) -> Answer<()> {
        if self.is_in_transaction() {
            return work(self).await;
        }
        self.run("BEGIN").await?;
        work(self).await?;
        self.run("COMMIT").await.map(drop)
    }

    /// Sends statements, whose reply must then be read to its end with [`next`](Self::next).
    pub async fn send(&mut self, sql: &str) -> Answer<()> {
        let prelude = match self.status {
            Status::Idle => &*self.prelude,
            Status::InTransaction => "",
            Status::Busy => return Err(Failure::lost("an earlier statement was cut short").into()),
        };
        let mut message = BytesMut::new();
        frontend::query(&format!("{prelude}{sql}"), &mut message).context("cannot send a statement")?;
        self.status = Status::Busy;
        Ok(write(&mut self.link, &[&message]).await?)
    }

    /// The reply's next message, or `None` at its end. A refusal comes in place of the end. It is safe to cancel.
    pub async fn next(&mut self) -> Answer<Option<Message>> {
        loop {
            match Message::parse(&mut self.input).map_err(|_| Failure::garbled())? {
                Some(Message::ReadyForQuery(ready)) => {
                    self.status = if ready.status() == b'I' { Status::Idle } else { Status::InTransaction };
                    return self.refusal.take().map_or(Ok(None), |report| Err(Trouble::Refused(report)));
                }
                Some(Message::ErrorResponse(body)) => {
                    // After a failover, say, only a new connection would do better.
                    self.is_reusable = false;
                    self.refusal = Some(Box::new(Report::parse(body.fields())?));
                }
                Some(Message::NoticeResponse(_) | Message::ParameterStatus(_) | Message::NotificationResponse(_)) => {}
                Some(message) => return Ok(Some(message)),
                None => self.receive().await?,
            }
        }
    }

    async fn receive(&mut self) -> Answer<()> {
        self.input.reserve(READ_BYTES);
        let failure = match self.link.read_buf(&mut self.input).await {
            Ok(1..) => return Ok(()),
            Ok(0) => Failure::lost("the server closed it"),
            Err(cause) => cause.into(),
        };
        Err(self.refusal.take().map_or_else(|| failure.into(), Trouble::Refused))
    }

    async fn finish(&mut self) -> Answer<Reply> {
        let mut reply = Reply::default();
        while let Some(message) = self.next().await? {
            match message {
                Message::DataRow(row) => {
                    reply.rows.push(values(&row)?.into_iter().map(|value| value.map(str::to_owned)).collect());
                }
                Message::CommandComplete(done) => {
                    done.tag()?.clone_into(&mut reply.tag);
                    reply.has_rolled_back |= reply.tag == "ROLLBACK";
                }
                Message::RowDescription(_) | Message::EmptyQueryResponse => {}
                _ => return Err(Failure::garbled().into()),
            }
        }
        Ok(reply)
    }

    /// Starts a `COPY ... FROM STDIN`.
    pub async fn start_copy(&mut self, sql: &str) -> Answer<()> {
        self.send(sql).await?;
        loop {
            match self.next().await? {
                Some(Message::CopyInResponse(_)) => return Ok(()),
                Some(Message::CommandComplete(_)) => {}
                _ => return Err(Failure::garbled().into()),
            }
        }
    }

    /// Sends some of its data. It listens meanwhile, since a server that has failed only throws the rest away.
    pub async fn copy_data(&mut self, data: &[u8]) -> Answer<()> {
        let mut link = self.link.clone();
        let sending = async {
            for body in data.chunks(COPY_MESSAGE_BYTES) {
                let [a, b, c, d] = (body.len() as u32 + 4).to_be_bytes();
                write(&mut link, &[&[b'd', a, b, c, d], body]).await?;
            }
            Ok(())
        };
        let interruption = tokio::select! {
            biased;
            message = self.next() => message,
            sent = sending => return sent,
        };
        // Half a message may have gone out.
        self.status = Status::Busy;
        Err(interruption.err().unwrap_or_else(|| Failure::garbled().into()))
    }

    pub async fn end_copy(&mut self) -> Answer<()> {
        let mut message = BytesMut::new();
        frontend::copy_done(&mut message);
        write(&mut self.link, &[&message]).await?;
        self.finish().await.map(drop)
    }

    /// Hands a query's rows to `read`, which must take them all or fail. A transaction must be open.
    pub async fn copy_out(&mut self, query: &str, read: impl AsyncFnOnce(CopyOut<'_>) -> Answer<()>) -> Answer<()> {
        let status = mem::replace(&mut self.status, Status::Busy);
        let lease = self.lease.as_mut().ok_or_else(Failure::garbled)?;
        read(lease.connection.wire.copy(query).await?).await?;
        self.status = status;
        Ok(())
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let is_as_new = self.is_reusable && self.status == Status::Idle && self.input.is_empty();
        self.lease.take().filter(|_| is_as_new).into_iter().for_each(Lease::put_back);
    }
}

async fn write(link: &mut Link, pieces: &[&[u8]]) -> std::io::Result<()> {
    for piece in pieces {
        link.write_all(piece).await?;
    }
    link.flush().await
}

/// A row's values, as the server printed them.
pub fn values(row: &DataRowBody) -> Answer<Vec<Option<&str>>> {
    let not_utf8 = |_| Error::failed("the database has no encoding, and holds text that is not UTF-8").into();
    let ranges = row.ranges().iterator();
    ranges.map(|range| range?.map(|range| str::from_utf8(&row.buffer()[range]).map_err(not_utf8)).transpose()).collect()
}
