//! The connections that share one snapshot.
//!
//! The *leader* is the transaction that locked the table and took the snapshot. It lasts until the reading ends, and
//! runs queries itself. While it is busy, a *worker* joins the snapshot for one turn.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tokio::sync::{Mutex, MutexGuard, OnceCell};
use tokio_postgres::error::SqlState;

use super::{
    hold::{Entry, first},
    watcher::{Crew, Membership, gave_way},
};
use crate::{
    connection::{Lease, Pool, Wire},
    failure::{Failure, Outcome},
};

/// A connection that holds the table's lock and sees the snapshot.
pub struct Transaction {
    membership: Membership,
    lease: Lease,
}

impl Transaction {
    pub fn new(lease: Lease, process: i32, crew: &Arc<Crew>) -> Self {
        Self { membership: crew.enlist(process, lease.connection.wire.link()), lease }
    }

    pub fn wire(&mut self) -> &mut Wire {
        &mut self.lease.connection.wire
    }

    /// Ends it, and keeps its connection.
    pub async fn roll_back(self) -> Outcome<Lease> {
        let mut lease = self.leave_crew();
        lease.connection.wire.execute("ROLLBACK").await.map(|()| lease)
    }

    async fn end(self) {
        self.leave_crew().give_back().await;
    }

    /// This comes first, so that the watcher cannot close the connection under its next transaction.
    fn leave_crew(self) -> Lease {
        drop(self.membership);
        self.lease
    }
}

pub struct Team {
    pub crew: Arc<Crew>,
    entry: Entry,
    pool: Arc<Pool>,
    /// Empty once the reading has ended, or a turn of the leader's has been dropped.
    leader: Mutex<Option<Transaction>>,
    /// The name that workers import the snapshot by, if the role may export it.
    snapshot: OnceCell<Option<String>>,
    /// Also cleared when a worker cannot join, as behind a balancer that sends it to another server.
    takes_workers: AtomicBool,
}

/// The use of one transaction. If it is dropped before it has ended, rows may still be on their way, so its
/// connection is closed.
pub struct Turn<'a> {
    transaction: Transaction,
    /// Where the leader goes back to.
    seat: Option<MutexGuard<'a, Option<Transaction>>>,
}

impl Turn<'_> {
    pub fn wire(&mut self) -> &mut Wire {
        self.transaction.wire()
    }

    pub async fn end(self) {
        match self.seat {
            Some(mut seat) => *seat = Some(self.transaction),
            None => self.transaction.end().await,
        }
    }
}

impl Team {
    pub fn new(leader: Transaction, entry: Entry, pool: Arc<Pool>, crew: Arc<Crew>) -> Self {
        let (leader, takes_workers) = (Mutex::new(Some(leader)), AtomicBool::new(true));
        Self { crew, entry, pool, leader, snapshot: OnceCell::new(), takes_workers }
    }

    /// Until this, the leader takes every turn.
    pub async fn invite_workers(&self) -> Outcome<()> {
        let export = async || {
            let mut turn = seated(self.leader.lock().await)?;
            let name = match turn.transaction.lease.connection.server.exports_snapshots {
                true => {
                    let [names] = turn.wire().query("SELECT pg_catalog.pg_export_snapshot()").await?;
                    Some(first(&names)?.get(0)?)
                }
                false => None,
            };
            turn.end().await;
            Outcome::Ok(name)
        };
        self.snapshot.get_or_try_init(export).await.map(drop)
    }

    /// From now on, the leader takes every turn.
    pub fn dismiss_workers(&self) {
        self.takes_workers.store(false, Ordering::Relaxed);
    }

    /// The leader or a place in the pool, whichever is free first. The leader always comes free, so readings that
    /// fill the pool between them still finish.
    pub async fn turn(&self) -> Outcome<Turn<'_>> {
        let snapshot = self.snapshot.get().and_then(Option::as_ref);
        while let Some(snapshot) = snapshot.filter(|_| self.takes_workers.load(Ordering::Relaxed)) {
            let place = tokio::select! {
                biased;
                seat = self.leader.lock() => return seated(seat),
                place = self.pool.place() => place?,
            };
            let joined = async {
                let Some(mut lease) = self.pool.occupy(place).await? else { return Ok(None) };
                let process = self.entry.join(&mut lease.connection, snapshot).await?;
                Outcome::Ok(Some(Transaction::new(lease, process, &self.crew)))
            };
            match joined.await {
                Ok(Some(transaction)) => return Ok(Turn { transaction, seat: None }),
                Ok(None) => {}
                Err(failure) if failure.is(&SqlState::LOCK_NOT_AVAILABLE) => return Err(gave_way().into()),
                Err(failure) => {
                    tracing::debug!("reading on one connection: {}", waybill_core::Error::from(failure).message());
                    self.dismiss_workers();
                }
            }
        }
        seated(self.leader.lock().await)
    }

    /// Frees the table, and gives the leader's connection back.
    pub async fn end(&self) {
        if let Some(leader) = self.leader.lock().await.take() {
            leader.end().await;
        }
    }
}

fn seated(mut seat: MutexGuard<'_, Option<Transaction>>) -> Outcome<Turn<'_>> {
    let transaction = seat.take().ok_or_else(|| Failure::lost("an earlier read was cut short"))?;
    Ok(Turn { transaction, seat: Some(seat) })
}
