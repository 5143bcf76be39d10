//! From the arguments to an exit status.

use std::{ffi::OsString, path::PathBuf};

use clap::Parser;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use waybill_core::{Context, Error, Result};
use waybill_project::{Problems, Project, hide_password};

use crate::{
    answer::{Answer, Outcome, Status},
    commands::Command,
    session::Session,
    terminal::{self, Journal},
};

const EXIT_CODES: &str = "\
Exit codes: 0 done; 1 failed; 2 wrong usage or configuration; 3 done, with rejects that nobody has accepted \
or differences that `verify` found; 4 unfinished, so run it again.

New here? Try `waybill demo`.";

/// Keeps an exact copy of your databases in your warehouse.
#[derive(Parser)]
#[command(name = "waybill", bin_name = "waybill", version, after_help = EXIT_CODES, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The project's folder
    #[arg(long, global = true, value_name = "DIR", default_value = ".", help_heading = "Global options")]
    project: PathBuf,
    /// Lay [env.NAME] over the project file, with working files of its own
    #[arg(long, global = true, value_name = "NAME", help_heading = "Global options")]
    env: Option<String>,
    /// Print the result as one JSON document
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
}

pub fn run() -> Status {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(refusal) => return explain(refusal, &arguments),
    };
    let as_json = cli.json;
    execute(cli).unwrap_or_else(failure).deliver(as_json)
}

/// Scripts that read a sync's `tables` find them even when it could not start.
fn failure(problems: Problems) -> Answer {
    Answer::new("", json!({"tables": []})).with_errors(problems.0)
}

fn execute(cli: Cli) -> Outcome {
    if cli.command.creates_project() {
        std::fs::create_dir_all(&cli.project).context(format!("cannot create {}", cli.project.display()))?;
    }
    let session = Session::new(Project::open(&cli.project, cli.env.as_deref())?, Journal::install(), cli.json);
    let runtime = tokio::runtime::Runtime::new().context("cannot start worker threads")?;
    let outcome = runtime.block_on(async {
        if cli.command.stops_cleanly() {
            watch_signals(session.cancel.clone(), cli.json)?;
        }
        cli.command.run(&session).await
    });
    // Work that was abandoned on a blocking thread must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// The first Ctrl-C or SIGTERM asks for a clean stop. The second exits at once, which is as safe as any crash.
fn watch_signals(cancel: CancellationToken, as_json: bool) -> Result<()> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut next = async move || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };
    tokio::spawn(async move {
        next().await;
        cancel.cancel();
        next().await;
        // On a thread of its own, since a reader that has stalled may be holding up stdout.
        let farewell = tokio::task::spawn_blocking(move || failure(Session::stopped().into()).deliver(as_json));
        let _ = tokio::time::timeout(std::time::Duration::from_millis(200), farewell).await;
        std::process::exit(Status::Unfinished.exit_code().into());
    });
    Ok(())
}

/// Prints help, the version, or why the arguments are wrong.
fn explain(refusal: clap::Error, arguments: &[OsString]) -> Status {
    if !refusal.use_stderr() {
        let _ = refusal.print();
        return Status::Done;
    }
    // Clap quotes the argument that it does not like, which may be an address.
    let harmless: Vec<_> = arguments.iter().map(|argument| hide_password(&argument.to_string_lossy())).collect();
    let rendered = Cli::try_parse_from(&harmless).err().unwrap_or(refusal).render().to_string();
    let Some((message, advice)) = rendered.strip_prefix("error: ").and_then(|rest| rest.split_once("\n\n")) else {
        terminal::print_line(rendered.trim_end());
        return Status::Usage;
    };
    let advice: Vec<_> = advice.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let error = Error::usage(message).with_remedy(advice.join("\n"));
    failure(error.into()).deliver(harmless.iter().any(|argument| argument == "--json"))
}
