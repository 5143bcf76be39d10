use std::{collections::HashSet, time::Duration};

use serde_json::{Value, json};
use waybill_core::{ColumnStatus, Destination, LaneState, Result, settings::Mode};
use waybill_engine::with_tables;
use waybill_project::{
    Schedule,
    history::{History, RUNNING, Run},
};

use crate::{
    answer::{Answer, Outcome},
    findings::Findings,
    scope::{Scope, Subject},
    session::Session,
    terminal::{Grid, text},
};

/// A running sync keeps an embedded warehouse to itself, and that is no reason to withhold the rest.
const PATIENCE_DURING_A_RUN: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Only this integration
    name: Option<String>,
    /// Look at this destination rather than the project's integrations
    #[arg(long, value_name = "URL")]
    to: Option<String>,
}

/// What is known of one integration.
struct Standing {
    name: String,
    destination: String,
    schedule: Option<Schedule>,
    last_run: Option<Run>,
    /// Each with its open rejects. `None` if the destination did not tell.
    tables: Option<Vec<(LaneState, u64)>>,
}

pub async fn run(session: &Session, args: &Args) -> Outcome {
    let history = History::open(&session.project.work_dir())?;
    let last_runs = history.last_runs()?;
    let is_busy = last_runs.iter().any(|run| run.status == RUNNING);
    let (mut standings, mut findings) = (Vec::new(), Findings::default());
    for scope in Scope::all(&session.project, args.name.as_deref(), args.to.as_deref())? {
        let read = session.with_destination(&scope.warehouse, async |destination| {
            let patience = if is_busy { PATIENCE_DURING_A_RUN } else { Duration::MAX };
            tokio::time::timeout(patience, read_tables(session, &scope, destination)).await.ok().transpose()
        });
        let tables = match (read.await, &scope.subject) {
            (Ok(tables), _) => tables,
            (Err(error), Subject::Defined(definition)) => {
                findings.add(&definition.name, None, &error);
                None
            }
            (Err(error), _) => return Err(error.into()),
        };
        let mut names: Vec<String> = match &scope.subject {
            Subject::Everything if args.to.is_none() => last_runs.iter().map(|run| run.integration.clone()).collect(),
            _ => Vec::from_iter(scope.name().map(str::to_owned)),
        };
        if scope.name().is_none() {
            names.extend(tables.iter().flatten().map(|(lane, _)| lane.integration.clone()));
        }
        names.sort();
        names.dedup();
        for name in names {
            let is_own = |(lane, _): &&(LaneState, u64)| scope.name().is_some() || lane.integration == name;
            standings.push(Standing {
                destination: scope.warehouse.url.to_string(),
                schedule: if let Subject::Defined(own) = &scope.subject { own.settings.schedule.clone() } else { None },
                last_run: last_runs.iter().find(|run| run.integration == name).cloned(),
                tables: tables.as_ref().map(|tables| tables.iter().filter(is_own).cloned().collect()),
                name,
            });
        }
    }
    let mut shown: Vec<_> = standings.iter().map(Standing::describe).collect();
    shown.extend(shown.is_empty().then(|| "Nothing is set up yet. Try `waybill add`, or `waybill demo`.".to_owned()));
    let data = json!({"integrations": standings.iter().map(Standing::json).collect::<Value>()});
    Ok(Answer::new(shown.join("\n\n"), data).with_errors(findings.into_errors()))
}

async fn read_tables(session: &Session, scope: &Scope, destination: &dyn Destination) -> Result<Vec<(LaneState, u64)>> {
    let mut lanes = scope.lanes(&session.project, destination).await?;
    let present = with_tables(lanes.clone(), destination).await?;
    let present: HashSet<_> = present.iter().map(|lane| &lane.lane).collect();
    // A first copy has no table until it is whole.
    lanes.retain(|lane| present.contains(&lane.lane) || lane.staged.is_some());
    let open = destination.open_rejects().await?;
    let counts: Vec<_> = lanes.iter().map(|lane| open.get(&lane.lane).copied().unwrap_or_default()).collect();
    Ok(lanes.into_iter().zip(counts).collect())
}

/// `None` until the table exists.
fn mode(lane: &LaneState) -> Option<Mode> {
    lane.synced_at.map(|_| lane.published.mode)
}

fn stale_columns(lane: &LaneState) -> Vec<&str> {
    let stale = lane.published.columns.iter().filter(|column| column.status == ColumnStatus::Stale);
    stale.map(|column| column.field.name.as_str()).collect()
}

fn remarks(lane: &LaneState) -> impl Iterator<Item = String> {
    let stale = Some(stale_columns(lane).join(", ")).filter(|names| !names.is_empty());
    let stale = stale.map(|names| format!("stale columns, which the source has dropped: {names}"));
    let unfinished = lane.staged.as_ref().map(|staged| {
        format!("a copy is unfinished, with {} that readers do not see yet", text::count(staged.rows, "row"))
    });
    let dropped = lane.published.is_stale.then(|| "stale: the source has dropped the table".to_owned());
    dropped
        .into_iter()
        .chain(stale)
        .chain(unfinished)
        .map(|remark| text::safe(&format!("{}: {remark}", lane.table)).into_owned())
}

impl Standing {
    fn describe(&self) -> String {
        let last_run = self.last_run.as_ref().map_or("no run is recorded here".to_owned(), |run| {
            format!("last run: {} at {}, {}", run.command, text::moment(run.started_at), run.status)
        });
        let mut lines = vec![format!("{}, in {}", text::integration(&self.name), self.destination), last_run];
        lines.extend(
            self.last_run.iter().filter_map(|run| run.error.as_ref()).map(|error| format!("its error: {error}")),
        );
        lines.extend(self.schedule.as_ref().map(text::unscheduled));
        let mut grid = Grid::new(["Table", "Copied to", "Mode", "Rows", "Rejects", "As of"]).with_numbers(3..5);
        for (lane, open) in self.tables.iter().flatten() {
            grid.row([
                lane.source_table.to_string(),
                lane.table.to_string(),
                mode(lane).map(|mode| mode.to_string()).unwrap_or_default(),
                text::number(lane.published.rows),
                text::number(*open),
                lane.synced_at.map_or("never".to_owned(), text::moment),
            ]);
        }
        lines.push(grid.or(if self.tables.is_some() {
            "it has no tables there"
        } else {
            "its tables cannot be read now"
        }));
        lines.extend(self.tables.iter().flatten().flat_map(|(lane, _)| remarks(lane)));
        text::paragraph(&lines.join("\n"))
    }

    fn json(&self) -> Value {
        let table = |(lane, open): &(LaneState, u64)| {
            json!({
                "name": lane.source_table.to_string(),
                "table": lane.table.to_string(),
                "mode": mode(lane),
                "rows": lane.published.rows,
                "stale": lane.published.is_stale,
                "stale_columns": stale_columns(lane),
                "unfinished_rows": lane.staged.as_ref().map(|staged| staged.rows),
                "rejected": open,
                "synced_at": lane.synced_at,
            })
        };
        json!({
            "name": self.name,
            "destination": self.destination,
            "schedule": self.schedule.as_ref().map(ToString::to_string),
            "last_run": self.last_run,
            "tables": self.tables.as_ref().map(|tables| tables.iter().map(table).collect::<Value>()),
        })
    }
}
