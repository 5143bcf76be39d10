//! The result of a step, as a table and as JSON.

use serde_json::{Value, json};
use waybill_core::Error;
use waybill_engine::{Outcome, TableReport};

use super::{Run, Step, rows_moved, table_status};
use crate::{
    answer::{Answer, Status},
    findings::Findings,
    terminal::{Grid, text},
};

pub(super) fn answer(step: Step, runs: &[Run]) -> Answer {
    let tables = runs.iter().flat_map(|run| run.tables().iter().map(|table| table_json(run, table)));
    let integrations = runs.iter().map(|run| {
        json!({
            "name": run.definition.name,
            "run": run.id,
            "status": run.status(),
            "error": run.error().map(Error::to_string),
            "seconds": run.elapsed.as_secs_f64(),
        })
    });
    let data = json!({"tables": tables.collect::<Value>(), "integrations": integrations.collect::<Value>()});
    let shown: Vec<_> = runs.iter().filter(|run| !run.tables().is_empty()).map(|run| describe(step, run)).collect();
    let status = runs.iter().map(Run::status).max().unwrap_or_default();
    Answer { status, ..Answer::new(shown.join("\n\n"), data).with_errors(errors(runs)) }
}

pub(super) fn errors(runs: &[Run]) -> Vec<Error> {
    let mut findings = Findings::default();
    for run in runs {
        run.result.as_ref().err().into_iter().for_each(|error| findings.add(&run.definition.name, None, error));
        for table in run.tables() {
            table.error().into_iter().for_each(|error| findings.add(&run.definition.name, Some(&table.name), error));
        }
    }
    findings.into_errors()
}

fn table_json(run: &Run, table: &TableReport) -> Value {
    json!({
        "integration": run.definition.name,
        "name": table.name.to_string(),
        "table": table.table.as_ref().map(ToString::to_string),
        "status": table_status(table),
        "error": table.error().map(Error::to_string),
        "rows": table.rows,
        "loaded": if matches!(table.outcome, Outcome::Loaded { .. }) { rows_moved(table) } else { 0 },
        "rejected": table.rejected,
        "seconds": table.elapsed.as_secs_f64(),
    })
}

fn describe(step: Step, run: &Run) -> String {
    let mut grid = Grid::new(["Table", "Copied to", "Rows", "Time", "Result"]).with_numbers(2..4);
    for table in run.tables() {
        let if_done = |cell: String| if table.error().is_none() { cell } else { String::new() };
        grid.row([
            table.name.to_string(),
            table.table.as_ref().map_or("packages".to_owned(), ToString::to_string),
            if_done(text::number(rows_moved(table))),
            if_done(text::duration(table.elapsed)),
            match (&table.outcome, table_status(table)) {
                (_, Status::Rejects) => format!("done, {}", text::count(table.rejected, "reject")),
                (Outcome::UpToDate, _) => "already loaded".to_owned(),
                (_, status) => status.word().to_owned(),
            },
        ]);
    }

    let (ending, name) = (run.ending(), &run.definition.name);
    let done = run.tables().iter().filter(|table| table.error().is_none()).count() as u64;
    let share = if done == ending.tables { String::new() } else { format!("{} of ", text::number(done)) };
    let verb = match step {
        Step::Sync | Step::Resync => "Synced",
        Step::Extract => "Extracted",
        Step::Load => "Loaded",
    };
    let owner = if name.is_empty() { String::new() } else { format!(" of {name}") };
    let (tables, rows) = (text::count(ending.tables, "table"), text::count(ending.rows, "row"));
    let mut lines = format!("{grid}\n\n{verb} {share}{tables}{owner}: {rows} in {}.", text::duration(run.elapsed));
    if ending.rejected > 0 {
        let mut command = vec!["waybill rejects list".to_owned()];
        command.extend((!name.is_empty()).then(|| text::shell_word(name)));
        let destination = &run.definition.destination;
        command.extend(
            destination.name.is_none().then(|| format!("--to {}", text::shell_word(&destination.url.to_string()))),
        );
        lines += &format!("\n{} did not fit: see `{}`.", text::count(ending.rejected, "value"), command.join(" "));
    }
    lines
}
