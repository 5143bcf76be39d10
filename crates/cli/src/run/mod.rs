//! Runs a step of the engine for each integration: its lock, its history, its progress and its result.

mod summary;
pub mod tally;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use waybill_core::{Destination, Error, Result, Source, TableId, settings::Integration};
use waybill_engine::{Pipeline, Report, RunOptions};
use waybill_package::PackageStore;
use waybill_project::{
    Definition, Problems,
    history::{Ending, Recorder},
};

use crate::{
    answer::{Answer, Outcome, Status},
    findings::Findings,
    hash_key, notes,
    session::Session,
    target::Target,
    terminal::{Progress, text},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Sync,
    Resync,
    Extract,
    Load,
    Verify,
}

impl Step {
    fn command(self) -> &'static str {
        match self {
            Self::Sync => "sync",
            Self::Resync => "resync",
            Self::Extract => "extract",
            Self::Load => "load",
            Self::Verify => "verify",
        }
    }
}

/// What a run needs to know of one table's result, whatever the step.
pub trait TableResult {
    fn name(&self) -> &TableId;
    fn error(&self) -> Option<&Error>;
    fn status(&self) -> Status;
    /// The rows that the run history counts.
    fn rows(&self) -> u64;
    fn rejected(&self) -> u64;
    /// Its members in the JSON document, beyond those that every step has.
    fn json(&self) -> Value;
}

/// What became of one integration.
pub struct Run<T> {
    pub definition: Definition,
    /// `None` if it could not start.
    id: Option<String>,
    result: Result<Vec<T>>,
    pub elapsed: Duration,
}

impl<T: TableResult> Run<T> {
    pub fn tables(&self) -> &[T] {
        self.result.as_deref().unwrap_or_default()
    }

    fn status(&self) -> Status {
        let own = self.result.as_ref().err().map(Status::of).unwrap_or_default();
        self.tables().iter().map(T::status).fold(own, Status::max)
    }

    fn error(&self) -> Option<&Error> {
        self.result.as_ref().err().or(self.tables().iter().find_map(T::error))
    }

    pub fn ending(&self) -> Ending {
        Ending {
            status: self.status().word().to_owned(),
            tables: self.tables().len() as u64,
            rows: self.tables().iter().map(T::rows).sum(),
            rejected: self.tables().iter().map(T::rejected).sum(),
            error: self.error().map(Error::to_string),
        }
    }

    /// `2 of 3 tables of shop`, counting those that did not fail.
    pub fn share_done(&self) -> String {
        let (all, name) = (self.tables().len(), &self.definition.name);
        let done = self.tables().iter().filter(|table| table.error().is_none()).count();
        let share = if done == all { String::new() } else { format!("{} of ", text::number(done as u64)) };
        let owner = if name.is_empty() { String::new() } else { format!(" of {name}") };
        format!("{share}{}{owner}", text::count(all, "table"))
    }

    fn table_json(&self, table: &T) -> Value {
        let mut members = table.json();
        members["integration"] = json!(self.definition.name);
        members["name"] = json!(table.name().to_string());
        members["error"] = json!(table.error().map(Error::to_string));
        members
    }

    fn json(&self) -> Value {
        json!({
            "name": self.definition.name,
            "run": self.id,
            "status": self.status(),
            "error": self.error().map(Error::to_string),
            "seconds": self.elapsed.as_secs_f64(),
        })
    }
}

/// What a step works with. An end that it needs has been opened without error.
pub struct Job {
    pub pipeline: Pipeline,
    pub options: RunOptions,
    source: Result<Arc<dyn Source>>,
    destination: Result<Arc<dyn Destination>>,
}

impl Job {
    pub fn source(&self) -> Result<&Arc<dyn Source>> {
        self.source.as_ref().map_err(Error::clone)
    }

    pub fn destination(&self) -> Result<&dyn Destination> {
        self.destination.as_deref().map_err(Error::clone)
    }
}

pub async fn sync(session: &Session, target: &Target) -> Outcome {
    copy(session, Step::Sync, target, synchronize).await
}

pub async fn resync(session: &Session, target: &Target) -> Outcome {
    copy(session, Step::Resync, target, synchronize).await
}

pub async fn extract(session: &Session, target: &Target) -> Outcome {
    let work = async |job: &Job| job.pipeline.extract(job.source()?, job.destination().ok(), &job.options).await;
    copy(session, Step::Extract, target, work).await
}

pub async fn load(session: &Session, target: &Target) -> Outcome {
    copy(session, Step::Load, target, async |job| job.pipeline.load(job.destination()?, &job.options).await).await
}

async fn synchronize(job: &Job) -> Result<Report> {
    job.pipeline.sync(job.source()?, job.destination()?, &job.options).await
}

async fn copy(session: &Session, step: Step, target: &Target, work: impl AsyncFn(&Job) -> Result<Report>) -> Outcome {
    let runs = each(session, step, target, async |job| Ok(work(job).await?.tables)).await?;
    Ok(answer(&runs, |run| summary::describe(step, run)))
}

/// One integration after another. A failure does not stop the later ones, and Ctrl-C does.
pub async fn each<T: TableResult>(
    session: &Session,
    step: Step,
    target: &Target,
    work: impl AsyncFn(&Job) -> Result<Vec<T>>,
) -> Result<Vec<Run<T>>, Problems> {
    let definitions = match step {
        Step::Load => target.definitions_with_packages(&session.project)?,
        _ => target.definitions(&session.project)?,
    };
    let mut runs = Vec::new();
    for definition in definitions {
        let mut run = Run { definition, id: None, result: Err(Session::stopped()), elapsed: Duration::ZERO };
        if !session.cancel.is_cancelled()
            && let Err(error) = perform(session, step, target, &work, &mut run).await
        {
            run.result = Err(error);
        }
        runs.push(run);
    }
    Ok(runs)
}

/// Fails only if the run cannot start. What it then comes to is in `run`.
async fn perform<T: TableResult>(
    session: &Session,
    step: Step,
    target: &Target,
    work: &impl AsyncFn(&Job) -> Result<Vec<T>>,
    run: &mut Run<T>,
) -> Result<()> {
    let (started, definition) = (Instant::now(), &run.definition);
    // Wrong addresses are refused before any file is made.
    let (source, destination) = (session.source(definition), session.destination(&definition.destination));
    let integration = integration(session, step, definition, source.as_ref().err(), destination.as_ref().err())?;

    let work_dir = session.project.work_dir();
    let claim = work_dir.claim(&definition.name)?;
    let recorder = Arc::new(Recorder::start(&work_dir, &claim, step.command())?);
    session.journal.record_to(Some(recorder.clone()));
    definition.source.iter().filter(|_| step != Step::Load).for_each(|address| tracing::info!("source: {address}"));
    destination.iter().for_each(|_| tracing::info!("destination: {}", definition.destination.url));
    let progress = Progress::start(&session.journal, &definition.name, &session.cancel);
    let to_close = destination.as_ref().ok().cloned();
    run.result = async {
        let pipeline = Pipeline {
            hash_key: hash_key::obtain(session, step, definition, to_close.as_deref()).await?,
            integration,
            store: Arc::new(PackageStore::new(work_dir.packages(&definition.name))),
            run: recorder.id().to_owned(),
            disk_budget: definition.settings.disk_budget,
            observer: progress.observer(),
            cancel: session.cancel.clone(),
        };
        let (only, as_extracted) = (target.narrowing().to_vec(), definition.source.is_none());
        let options = RunOptions { only, resync: step == Step::Resync, as_extracted };
        work(&Job { pipeline, options, source, destination }).await
    }
    .await;
    if let Some(destination) = &to_close {
        session.close(&**destination, run.error().is_none()).await;
    }
    drop(progress);
    session.journal.record_to(None);

    (run.id, run.elapsed) = (Some(recorder.id().to_owned()), started.elapsed());
    errors(std::slice::from_ref(run)).iter().for_each(|error| recorder.log("error", &error.to_string()));
    // After a failure, such as a full disk, this would only repeat the cause.
    if let (Err(unrecorded), None) = (recorder.finish(&run.ending()), run.error()) {
        tracing::warn!("{unrecorded}");
    }
    Ok(())
}

/// What to copy, unless an end that the step needs has a flaw in its address.
fn integration(
    session: &Session,
    step: Step,
    definition: &Definition,
    source_flaw: Option<&Error>,
    destination_flaw: Option<&Error>,
) -> Result<Integration> {
    let integration = session.project.integration(definition)?;
    let flaw = source_flaw.filter(|_| step != Step::Load).or(destination_flaw.filter(|_| step != Step::Extract));
    flaw.cloned().map_or(Ok(()), Err)?;
    if let Some(flaw) = destination_flaw {
        tracing::warn!("every row is read, since the destination cannot say what it has: {}", flaw.message());
    }
    if step != Step::Load && notes::has_idle_since(&integration.selection) {
        tracing::warn!("`since` has no effect, because no table has a cursor: every row is copied");
    }
    Ok(integration)
}

/// The runs as one answer. `describe` is given each that got as far as its tables.
pub fn answer<T: TableResult>(runs: &[Run<T>], describe: impl Fn(&Run<T>) -> String) -> Answer {
    let tables: Value = runs.iter().flat_map(|run| run.tables().iter().map(|table| run.table_json(table))).collect();
    let data = json!({"tables": tables, "integrations": runs.iter().map(Run::json).collect::<Value>()});
    let shown: Vec<_> = runs.iter().filter(|run| !run.tables().is_empty()).map(describe).collect();
    let status = runs.iter().map(Run::status).max().unwrap_or_default();
    Answer { status, ..Answer::new(shown.join("\n\n"), data).with_errors(errors(runs)) }
}

fn errors<T: TableResult>(runs: &[Run<T>]) -> Vec<Error> {
    let mut findings = Findings::default();
    for run in runs {
        run.result.as_ref().err().into_iter().for_each(|error| findings.add(&run.definition.name, None, error));
        for table in run.tables() {
            table.error().into_iter().for_each(|error| findings.add(&run.definition.name, Some(table.name()), error));
        }
    }
    findings.into_errors()
}
