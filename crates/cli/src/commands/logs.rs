use serde_json::json;
use waybill_core::Error;
use waybill_project::{hide_password, history::History};

use crate::{
    answer::{Answer, Outcome},
    session::Session,
    terminal::text,
};

#[derive(clap::Args)]
pub struct Args {
    /// A run's id or its last six characters, or an integration for its latest run [default: the latest run]
    run: Option<String>,
}

pub fn run(session: &Session, args: &Args) -> Outcome {
    let history = History::open(&session.project.work_dir())?;
    let run = match &args.run {
        None => history.runs(None, 1)?.pop(),
        Some(name) => Some(history.find(name)?.ok_or_else(|| {
            Error::usage(format!("there is no run `{}`", hide_password(name))).with_remedy("`waybill runs` lists them.")
        })?),
    };
    let Some(run) = run else {
        return Ok(Answer::new("No runs yet.", json!({"run": null, "lines": []})));
    };
    let lines = history.log(&run)?;
    let mut shown =
        format!("Run {}: {} of {}, {}\n", run.id, run.command, text::integration(&run.integration), run.status);
    shown.extend(
        lines
            .iter()
            .map(|line| format!("{} {:5} {}\n", text::moment(line.at), line.level, text::paragraph(&line.message))),
    );
    Ok(Answer::new(shown, json!({"run": run, "lines": lines})))
}
