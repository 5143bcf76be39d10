use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio_postgres::error::SqlState;

use super::{Connection, login::Dialer};
use crate::{
    address::Address,
    failure::{Failure, Outcome},
    lock,
};

/// A connection that was closed counts against the server's limits until its process has gone.
const WAITS_FOR_ROOM: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(250)];

/// A source's connections: those for reading, and one more for watching them.
pub struct Pool {
    dialer: Dialer,
    max_connections: usize,
    /// As `max_connections`, within the server's limits. The first connection finds it out.
    allowed: OnceCell<usize>,
    places: Arc<Semaphore>,
    /// How many places there are, free or taken.
    readers: Mutex<usize>,
    idle: Mutex<Vec<Connection>>,
}

/// The right to one connection.
pub struct Place(OwnedSemaphorePermit);

/// A connection on loan. Dropping it closes it.
pub struct Lease {
    pub connection: Connection,
    pool: Arc<Pool>,
    _place: Place,
}

impl Pool {
    pub fn new(address: Address, max_connections: usize) -> Self {
        let readers = readers_among(max_connections).min(Semaphore::MAX_PERMITS);
        Self {
            dialer: Dialer::new(address),
            max_connections,
            allowed: OnceCell::new(),
            places: Arc::new(Semaphore::new(readers)),
            readers: Mutex::new(readers),
            idle: Mutex::default(),
        }
    }

    pub fn address(&self) -> &Address {
        &self.dialer.address
    }

    pub fn readers(&self) -> usize {
        *lock(&self.readers)
    }

    /// Waits for a connection, in turn.
    pub async fn lease(self: &Arc<Self>) -> Outcome<Lease> {
        loop {
            if let Some(lease) = self.occupy(self.place().await?).await? {
                return Ok(lease);
            }
        }
    }

    /// Waits for a free place, in turn.
    pub async fn place(&self) -> Outcome<Place> {
        self.allowed.get_or_try_init(|| self.learn_limit()).await?;
        self.places.clone().acquire_owned().await.map(Place).map_err(Failure::lost)
    }

    /// Finds or makes a connection. If the server has room only for those in use, the pool loses this place instead.
    pub async fn occupy(self: &Arc<Self>, place: Place) -> Outcome<Option<Lease>> {
        let idle = std::iter::from_fn(|| lock(&self.idle).pop()).find(|idle| idle.wire.link.is_quiet());
        let connection = match idle {
            Some(connection) => Ok(connection),
            None => self.connect().await,
        };
        match connection {
            Ok(connection) => Ok(Some(Lease { connection, pool: self.clone(), _place: place })),
            Err(failure) if failure.is(&SqlState::TOO_MANY_CONNECTIONS) && self.give_up(place) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// The connection beside the readers', unless only one is allowed in all. A reader makes room for it if need be.
    pub async fn connect_watcher(&self) -> Outcome<Option<Connection>> {
        if self.allowed.get() == Some(&1) {
            return Ok(None);
        }
        let connection = self.connect().await;
        if connection.as_ref().is_err_and(|failure| failure.is(&SqlState::TOO_MANY_CONNECTIONS))
            && self.readers() > 1
            && self.give_up(self.place().await?)
        {
            lock(&self.idle).pop();
        }
        connection.map(Some)
    }

    /// Closes the connections that are not on loan.
    pub fn close_idle(&self) {
        lock(&self.idle).clear();
    }

    async fn learn_limit(&self) -> Outcome<usize> {
        let first = self.connect().await?;
        let allowed = first.server.connection_limit.unwrap_or(usize::MAX).clamp(1, self.max_connections);
        lock(&self.idle).push(first);
        let mut readers = lock(&self.readers);
        *readers -= self.places.forget_permits(readers.saturating_sub(readers_among(allowed)));
        Ok(allowed)
    }

    async fn connect(&self) -> Outcome<Connection> {
        for wait in WAITS_FOR_ROOM {
            match self.dialer.connect().await {
                Err(failure) if failure.is(&SqlState::TOO_MANY_CONNECTIONS) => tokio::time::sleep(wait).await,
                outcome => return outcome,
            }
        }
        self.dialer.connect().await
    }

    /// Takes a place away for good, unless it is the last.
    fn give_up(&self, Place(permit): Place) -> bool {
        let mut readers = lock(&self.readers);
        let can_spare = *readers > 1;
        if can_spare {
            permit.forget();
            *readers -= 1;
        }
        can_spare
    }
}

fn readers_among(connections: usize) -> usize {
    connections.saturating_sub(1).max(1)
}

impl Lease {
    /// Ends its transaction, and keeps it for the next borrower if it is sound.
    pub async fn give_back(mut self) {
        if self.connection.wire.execute("ROLLBACK").await.is_ok() {
            self.put_back();
        }
    }

    /// Keeps it for the next borrower. It must be sound, and have no transaction.
    pub fn put_back(self) {
        lock(&self.pool.idle).push(self.connection);
    }
}
