use serde_json::{Value, json};
use waybill_core::{Error, TableId};
use waybill_engine::{ColumnDifference, Comparison, Difference, DifferenceKind, Verdict};

use crate::{
    answer::{Outcome, Status},
    run::{self, Job, Run, Step, TableResult},
    session::Session,
    target::Target,
    terminal::{Grid, text},
};

const SHOWN_CHARACTERS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Rewrite the rows that differ, and no others
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(session: &Session, args: &Args) -> Outcome {
    let compare = async |job: &Job| {
        let verdicts = job.pipeline.verify(job.source()?, job.destination()?, &job.options, args.repair).await?;
        // Keys and values stay out of the log.
        for verdict in &verdicts {
            verdict.result.iter().for_each(|found| tracing::info!("{}: {}", verdict.name, result(found)));
        }
        Ok(verdicts)
    };
    Ok(run::answer(&run::each(session, Step::Verify, &args.target, compare).await?, describe))
}

impl TableResult for Verdict {
    fn name(&self) -> &TableId {
        &self.name
    }

    fn error(&self) -> Option<&Error> {
        self.result.as_ref().err()
    }

    fn status(&self) -> Status {
        match &self.result {
            Ok(found) if found.differences() > 0 && !found.repaired => Status::Differences,
            Ok(_) => Status::Done,
            Err(error) => Status::of(error),
        }
    }

    fn rows(&self) -> u64 {
        self.result.as_ref().map_or(0, |found| found.source_rows)
    }

    fn rejected(&self) -> u64 {
        0
    }

    fn json(&self) -> Value {
        let mut members = json!(self.result.as_ref().ok());
        members["table"] = json!(self.table.as_ref().map(ToString::to_string));
        members["status"] = json!(self.status());
        members["differences"] = json!(self.result.as_ref().ok().map(Comparison::differences));
        members
    }
}

fn result(found: &Comparison) -> String {
    let counts = text::counts(&[(found.missing, "missing"), (found.extra, "extra"), (found.changed, "changed")]);
    let verdict = match counts {
        Some(counts) if found.repaired => format!("repaired: {counts}"),
        Some(counts) => format!("differs: {counts}"),
        None => "equal".to_owned(),
    };
    if found.behind == 0 { verdict } else { format!("{verdict}; {} behind", text::number(found.behind)) }
}

fn describe(run: &Run<Verdict>) -> String {
    let mut grid = Grid::new(["Table", "Copied to", "Source rows", "Warehouse rows", "Result"]).with_numbers(2..4);
    let mut listings = Vec::new();
    for verdict in run.tables() {
        let [source, warehouse, result] = match &verdict.result {
            Ok(found) => [text::number(found.source_rows), text::number(found.warehouse_rows), result(found)],
            Err(error) => ["", "", Status::of(error).word()].map(str::to_owned),
        };
        let copy = verdict.table.as_ref().map(ToString::to_string).unwrap_or_default();
        grid.row([verdict.name.to_string(), copy, source, warehouse, result]);
        let differing = verdict.result.iter().filter(|found| found.differences() > 0);
        listings.extend(differing.map(|found| listing(&verdict.name, found)));
    }
    [vec![grid.to_string()], listings, vec![conclusion(run)]].concat().join("\n\n")
}

fn conclusion(run: &Run<Verdict>) -> String {
    let sum = |count: fn(&Comparison) -> u64| run.tables().iter().flat_map(|table| &table.result).map(count).sum();
    let all: u64 = sum(Comparison::differences);
    // A repair syncs its table too.
    let behind = sum(|found| if found.repaired { 0 } else { found.behind });
    let open = sum(|found| if found.repaired { 0 } else { found.differences() });
    let finding = match (all, open) {
        (0, _) if run.tables().iter().any(|table| table.result.is_err()) => String::new(),
        (0, _) => ": no differences".to_owned(),
        (_, 0) => format!(": {} repaired", text::count(all, "difference")),
        _ => format!(": {}. Run it again with --repair to rewrite those rows", text::count(open, "difference")),
    };
    let mut lines = format!("Verified {} in {}{finding}.", run.share_done(), text::duration(run.elapsed));
    if behind > 0 {
        lines +=
            &format!("\nThe source has changed {} since the last sync. That is no damage.", text::count(behind, "row"));
    }
    lines
}

/// The first rows that differ, each with its columns beneath it.
fn listing(table: &TableId, found: &Comparison) -> String {
    let mut lines = vec![format!("{table}:")];
    for Difference { key, kind, columns } in &found.examples {
        let row = text::clip(key.as_deref().unwrap_or("a row"), SHOWN_CHARACTERS);
        lines.push(match kind {
            DifferenceKind::Missing => format!("  {row} is missing from the warehouse"),
            DifferenceKind::Extra => format!("  {row} is extra in the warehouse"),
            DifferenceKind::Changed => format!("  {row} has other values"),
        });
        lines.extend(columns.iter().map(|ColumnDifference { column, source, warehouse }| {
            let (source, warehouse) = (quoted(source.as_deref()), quoted(warehouse.as_deref()));
            match kind {
                DifferenceKind::Missing => format!("    {column}: {source}"),
                DifferenceKind::Extra => format!("    {column}: {warehouse}"),
                DifferenceKind::Changed => {
                    format!("    {column}: {source} in the source, {warehouse} in the warehouse")
                }
            }
        }));
    }
    let unlisted = found.differences().saturating_sub(found.examples.len() as u64);
    lines.extend((unlisted > 0).then(|| format!("  and {} more", text::number(unlisted))));
    lines.iter().map(|line| text::safe(line)).collect::<Vec<_>>().join("\n")
}

/// In quotes, so that blanks show, and NULL differs from the word.
fn quoted(value: Option<&str>) -> String {
    value.map_or("NULL".to_owned(), |value| format!("'{}'", text::clip(value, SHOWN_CHARACTERS).replace('\'', "''")))
}
