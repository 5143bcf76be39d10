use serde_json::json;
use waybill_core::Error;

use crate::{
    answer::{Answer, Outcome, Status},
    findings::Findings,
    run,
    session::Session,
    target::Target,
    terminal::{Grid, text},
};

#[derive(clap::Args)]
pub struct Args {
    /// Show what would be copied where, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(session: &Session, args: &Args) -> Outcome {
    if args.dry_run { dry_run(session, &args.target).await } else { run::sync(session, &args.target).await }
}

async fn dry_run(session: &Session, target: &Target) -> Outcome {
    let mut grid = Grid::new(["Table", "Would be copied to", "Columns", "Estimated rows"]).with_numbers(2..4);
    let (mut tables, mut findings) = (Vec::new(), Findings::default());
    for definition in target.definitions(&session.project)? {
        let planned = session.plan(&definition, target.narrowing()).await;
        let Ok(plan) = planned.inspect_err(|error| findings.add(&definition.name, None, error)) else {
            continue;
        };
        for planned in plan.tables.iter().filter(|planned| planned.settings.is_some()) {
            let (table, problem) = (&planned.table, planned.problem.as_ref());
            let copy = planned.target.as_ref().map(ToString::to_string).unwrap_or_default();
            let columns = planned.shape.iter().flat_map(|shape| &shape.columns).map(|column| &column.name);
            let columns: Vec<_> = columns.collect();
            tables.push(json!({
                "integration": definition.name,
                "name": table.id.to_string(),
                "table": copy,
                "status": problem.map_or("planned", |problem| Status::of(problem).word()),
                "error": problem.map(Error::to_string),
                "rows": 0,
                "rejected": 0,
                "columns": columns,
                "estimated_rows": table.estimated_rows,
            }));
            let estimate = table.estimated_rows.map(text::number).unwrap_or_default();
            match problem {
                Some(problem) => findings.add(&definition.name, Some(&table.id), problem),
                None => grid.row([table.id.to_string(), copy, columns.len().to_string(), estimate]),
            }
        }
    }
    let shown = format!("{}\n\nThis was a dry run: nothing was written.", grid.or("No table would be copied."));
    Ok(Answer::new(shown, json!({"dry_run": true, "tables": tables})).with_errors(findings.into_errors()))
}
