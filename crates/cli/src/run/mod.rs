//! Runs a step of the engine for each integration: its lock, its history, its progress and its result.

mod summary;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use waybill_core::{Error, Result};
use waybill_engine::{Pipeline, Report, RunOptions, TableReport};
use waybill_package::PackageStore;
use waybill_project::{
    Definition,
    history::{Ending, Recorder},
};

use crate::{
    answer::{Outcome, Status},
    session::Session,
    target::Target,
    terminal::Progress,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Sync,
    Resync,
    Extract,
    Load,
}

impl Step {
    fn command(self) -> &'static str {
        match self {
            Self::Sync => "sync",
            Self::Resync => "resync",
            Self::Extract => "extract",
            Self::Load => "load",
        }
    }
}

/// What became of one integration.
struct Run {
    definition: Definition,
    /// `None` if it could not start.
    id: Option<String>,
    result: Result<Report>,
    elapsed: Duration,
}

impl Run {
    fn tables(&self) -> &[TableReport] {
        self.result.as_ref().map_or(&[], |report| &report.tables)
    }

    fn status(&self) -> Status {
        let own = self.result.as_ref().err().map(Status::of).unwrap_or_default();
        self.tables().iter().map(table_status).fold(own, Status::max)
    }

    fn error(&self) -> Option<&Error> {
        self.result.as_ref().err().or(self.tables().iter().find_map(TableReport::error))
    }

    fn ending(&self) -> Ending {
        Ending {
            status: self.status().word().to_owned(),
            tables: self.tables().len() as u64,
            rows: self.tables().iter().map(rows_moved).sum(),
            rejected: self.tables().iter().map(|table| table.rejected).sum(),
            error: self.error().map(Error::to_string),
        }
    }
}

fn table_status(table: &TableReport) -> Status {
    table.error().map_or(if table.rejected > 0 { Status::Rejects } else { Status::Done }, Status::of)
}

/// The rows that were loaded, or else read. A load by hand reads none.
pub fn rows_moved(table: &TableReport) -> u64 {
    match table.outcome {
        waybill_engine::Outcome::Loaded { rows } => rows,
        _ => table.rows,
    }
}

/// One integration after another. A failure does not stop the later ones, and Ctrl-C does.
pub async fn all(session: &Session, step: Step, target: &Target) -> Outcome {
    let definitions = match step {
        Step::Load => target.definitions_with_packages(&session.project)?,
        _ => target.definitions(&session.project)?,
    };
    let mut runs = Vec::new();
    for definition in definitions {
        let (only, as_extracted) = (target.narrowing().to_vec(), definition.source.is_none());
        let options = RunOptions { only, resync: step == Step::Resync, as_extracted };
        let mut run = Run { definition, id: None, result: Err(Session::stopped()), elapsed: Duration::ZERO };
        if !session.cancel.is_cancelled()
            && let Err(error) = perform(session, step, &options, &mut run).await
        {
            run.result = Err(error);
        }
        runs.push(run);
    }
    Ok(summary::answer(step, &runs))
}

/// Fails only if the run cannot start. What it then comes to is in `run`.
async fn perform(session: &Session, step: Step, options: &RunOptions, run: &mut Run) -> Result<()> {
    let (started, definition) = (Instant::now(), &run.definition);
    // Wrong addresses are refused before any file is made.
    let integration = session.project.integration(definition)?;
    let source = (step != Step::Load).then(|| session.source(definition)).transpose()?;
    let destination = (step != Step::Extract).then(|| session.destination(&definition.destination)).transpose()?;
    if definition.settings.since.is_some() && source.is_some() {
        tracing::warn!("`since` has no effect, because no table is read by date: every row is copied");
    }

    let work_dir = session.project.work_dir();
    let claim = work_dir.claim(&definition.name)?;
    let recorder = Arc::new(Recorder::start(&work_dir, &claim, step.command())?);
    session.journal.record_to(Some(recorder.clone()));
    source.iter().zip(&definition.source).for_each(|(_, address)| tracing::info!("source: {address}"));
    destination.iter().for_each(|_| tracing::info!("destination: {}", definition.destination.url));
    let progress = Progress::start(&session.journal, &definition.name, &session.cancel);
    let pipeline = Pipeline {
        integration,
        store: Arc::new(PackageStore::new(work_dir.packages(&definition.name))),
        run: recorder.id().to_owned(),
        disk_budget: definition.settings.disk_budget,
        observer: progress.observer(),
        cancel: session.cancel.clone(),
    };
    run.result = match (&source, &destination) {
        (Some(source), Some(destination)) => pipeline.sync(source, &**destination, options).await,
        (Some(source), None) => pipeline.extract(source, options).await,
        (None, Some(destination)) => pipeline.load(&**destination, options).await,
        (None, None) => Ok(Report::default()),
    };
    if let Some(destination) = &destination {
        session.close(&**destination, run.error().is_none()).await;
    }
    drop(progress);
    session.journal.record_to(None);

    (run.id, run.elapsed) = (Some(pipeline.run), started.elapsed());
    summary::errors(std::slice::from_ref(run)).iter().for_each(|error| recorder.log("error", &error.to_string()));
    // After a failure, such as a full disk, this would only repeat the cause.
    if let (Err(unrecorded), None) = (recorder.finish(&run.ending()), run.error()) {
        tracing::warn!("{unrecorded}");
    }
    Ok(())
}
