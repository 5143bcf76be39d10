use serde_json::{Value, json};
use waybill_core::{
    Column, ErrorKind, Result, TableKind,
    settings::{Integration, Method},
};
use waybill_engine::{Plan, PlannedTable, plan};
use waybill_project::Definition;

use crate::{
    answer::{Answer, Outcome},
    findings::Findings,
    session::Session,
    target::Target,
    terminal::{Grid, text},
};

pub async fn run(session: &Session, target: &Target) -> Outcome {
    let (mut shown, mut tables, mut findings) = (Vec::new(), Vec::new(), Findings::default());
    let definitions = target.definitions(&session.project)?;
    for definition in &definitions {
        let surveyed = survey(session, definition, target.narrowing(), &mut findings).await;
        let Ok(plan) = surveyed.inspect_err(|error| findings.add(&definition.name, None, error)) else {
            continue;
        };
        let owner = if definitions.len() > 1 { format!("[{}] ", definition.name) } else { String::new() };
        if plan.tables.is_empty() {
            shown.push(format!("{owner}The source has no tables."));
        }
        for planned in plan.tables.iter().filter(|planned| target.tables.is_empty() || planned.settings.is_some()) {
            planned.problem.iter().for_each(|problem| findings.add(&definition.name, Some(&planned.table.id), problem));
            shown.push(format!("{owner}{}", describe(planned)));
            tables.push(table_json(&definition.name, planned));
        }
    }
    Ok(Answer::new(shown.join("\n\n"), json!({"tables": tables})).with_errors(findings.into_errors()))
}

/// A mistyped name sends its writer here, so the tables are listed in spite of one.
async fn survey(session: &Session, definition: &Definition, only: &[String], findings: &mut Findings) -> Result<Plan> {
    let source = session.source(definition)?;
    let integration = Integration { selection: definition.settings.selection.clone(), ..Integration::default() };
    match session.unless_stopped(plan(&integration, &*source, None, only)).await {
        Err(error) if error.kind() == ErrorKind::Usage => {
            findings.add(&definition.name, None, &error);
            session.unless_stopped(plan(&Integration::default(), &*source, None, &[])).await
        }
        planned => planned,
    }
}

fn method(planned: &PlannedTable) -> Option<&'static str> {
    planned.settings.as_ref().map(|settings| match settings.method {
        Method::Auto | Method::Full => "full",
    })
}

fn key(planned: &PlannedTable) -> &[String] {
    planned.shape.as_ref().map_or(&planned.table.key, |shape| &shape.key)
}

fn is_withheld(planned: &PlannedTable, column: &Column) -> bool {
    planned.shape.as_ref().is_some_and(|shape| shape.withheld.contains(&column.name))
}

fn describe(planned: &PlannedTable) -> String {
    let table = &planned.table;
    let facts = [
        match table.kind {
            TableKind::Table => None,
            TableKind::MaterializedView => Some("materialized view".to_owned()),
            TableKind::View => Some("view".to_owned()),
        },
        table.estimated_rows.map(|rows| format!("about {}", text::count(rows, "row"))),
        Some(if key(planned).is_empty() { "no key".to_owned() } else { format!("key ({})", key(planned).join(", ")) }),
        Some(method(planned).map_or("not copied".to_owned(), |method| format!("method {method}"))),
    ];
    let mut grid = Grid::new(["Column", "Source type", "Arrives as"]);
    for column in &table.columns {
        let arrival = if is_withheld(planned, column) { "(left out)".to_owned() } else { column.ty.to_string() };
        grid.row([&column.name, &column.source_type, &arrival]);
    }
    let title = format!("{}: {}", table.id, facts.into_iter().flatten().collect::<Vec<_>>().join(", "));
    format!("{}\n  {}", text::safe(&title), text::paragraph(&grid.or("no columns")))
}

fn table_json(integration: &str, planned: &PlannedTable) -> Value {
    let columns = planned.table.columns.iter().map(|column| {
        json!({
            "name": column.name,
            "source_type": column.source_type,
            "type": column.ty.to_string(),
            "selected": planned.settings.is_some() && !is_withheld(planned, column),
        })
    });
    json!({
        "integration": integration,
        "name": planned.table.id.to_string(),
        "kind": planned.table.kind,
        "selected": planned.settings.is_some(),
        "method": method(planned),
        "key": key(planned),
        "estimated_rows": planned.table.estimated_rows,
        "columns": columns.collect::<Value>(),
    })
}
