//! One table's [`Reading`].

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use tokio::sync::Mutex;
use waybill_core::{
    Error, Result, Shape, TableId,
    source::{Checkpoint, Continuity, Digests, ReadRequest, Reading, Sink, Wanted},
};

use crate::{
    database::Database,
    memo::Memo,
    scopes::{Scoping, Slice},
    snapshot::Findings,
    worker::{Worker, stopped},
};

/// The tables that turned out to hold values which their checkpoint knows nothing of. Their next reading scans all rows.
pub type Suspects = Arc<Mutex<HashSet<TableId>>>;

pub struct TableReading {
    database: Arc<Database>,
    suspects: Suspects,
    request: ReadRequest,
    shape: Shape,
    rows: u64,
    checkpoint: Checkpoint,
    continuity: Continuity,
    /// Two connections cannot be given the same moment of a database, so slices are read one at a time.
    state: Mutex<State>,
}

struct State {
    findings: Findings,
    worker: Option<Worker>,
    /// Those that have been read are gone.
    slices: Vec<Option<Slice>>,
}

impl TableReading {
    pub async fn start(
        database: Arc<Database>,
        suspects: Suspects,
        request: ReadRequest,
        last: Option<Memo>,
    ) -> Result<Self> {
        let may_skip_rows = !suspects.lock().await.contains(&request.table);
        let (findings, worker) = Worker::start(&database, request.clone(), last, may_skip_rows).await?;
        suspects.lock().await.remove(&request.table);
        Ok(Self {
            database,
            suspects,
            request,
            shape: findings.shape.clone(),
            rows: findings.rows,
            checkpoint: Checkpoint::new(&findings.memo)?,
            continuity: findings.continuity,
            state: Mutex::new(State { findings, worker: Some(worker), slices: Vec::new() }),
        })
    }

    /// Takes a snapshot of all rows in place of one of the recent rows. The checkpoint of that earlier moment still
    /// holds, as it only makes the next reading start further back.
    async fn cover_all_rows(&self, state: &mut State) -> Result<()> {
        if !state.findings.continuity.recent {
            return Ok(());
        }
        state.worker.take().ok_or_else(stopped)?.finish().await?;
        let last = Some(state.findings.memo.clone());
        let (findings, worker) = Worker::start(&self.database, self.request.clone(), last, false).await?;
        if findings.shape != self.shape || findings.forms != state.findings.forms {
            self.suspects.lock().await.insert(self.request.table.clone());
            return Err(Error::transient("rows whose cursor did not move no longer fit the columns' types or the key")
                .with_remedy("Run `waybill resync` for this table."));
        }
        (state.findings, state.worker) = (findings, Some(worker));
        Ok(())
    }
}

#[async_trait]
impl Reading for TableReading {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn estimated_rows(&self) -> Option<u64> {
        Some(self.rows)
    }

    fn checkpoint(&self) -> Checkpoint {
        self.checkpoint.clone()
    }

    fn continuity(&self) -> Continuity {
        self.continuity
    }

    async fn digests(&self) -> Result<Digests> {
        let mut state = self.state.lock().await;
        self.cover_all_rows(&mut state).await?;
        Ok(state.findings.digests.clone())
    }

    async fn choose(&mut self, wanted: Wanted) -> Result<usize> {
        let mut state = self.state.lock().await;
        if wanted != Wanted::Recent {
            self.cover_all_rows(&mut state).await?;
        }
        let Findings { memo: Memo { scoping, .. }, digests, rows, bytes, .. } = &state.findings;
        let slices = match (wanted, scoping) {
            _ if *rows == 0 => Vec::new(),
            (Wanted::Recent, _) | (Wanted::All, Scoping::Buckets(_)) => vec![Slice::All],
            (Wanted::All, _) => scoping.slices(&digests.keys().copied().collect::<Vec<_>>(), digests, *bytes),
            (Wanted::Scopes(scopes), _) => scoping.slices(&scopes, digests, *bytes),
        };
        if slices.is_empty() {
            state.worker.take().ok_or_else(stopped)?.finish().await?;
        }
        state.slices = slices.into_iter().map(Some).collect();
        Ok(state.slices.len())
    }

    async fn read(&self, slice: usize, sink: &mut dyn Sink) -> Result<Digests> {
        let mut state = self.state.lock().await;
        let slice = state.slices.get_mut(slice).and_then(Option::take);
        let (slice, worker) = slice.zip(state.worker.take()).ok_or_else(stopped)?;
        let (is_whole, is_last) = (!state.findings.continuity.recent, state.slices.iter().all(Option::is_none));
        let (digests, worker) = worker.read(slice, is_whole, is_last, sink).await?;
        state.worker = worker;
        Ok(digests)
    }
}
