use serde_json::json;
use waybill_core::{Error, Result, Source, settings::Integration};
use waybill_engine::{PlannedTable, check, plan};
use waybill_project::Definition;

use crate::{
    answer::{Answer, Outcome, Status},
    findings::Findings,
    session::Session,
    target::Target,
    terminal::text,
};

pub async fn run(session: &Session, target: &Target) -> Outcome {
    let (mut lines, mut checked, mut findings) = (Vec::new(), Vec::new(), Findings::default());
    for definition in target.definitions(&session.project)? {
        let problems = problems(session, &definition).await;
        let notes = notes(session, &definition).await;
        let verdict =
            if problems.is_empty() { "ready to sync".to_owned() } else { text::count(problems.len(), "problem") };
        lines.push(format!("{}: {verdict}", text::integration(&definition.name)));
        lines.extend(notes.iter().map(|note| format!("  note: {}", text::safe(note))));
        checked.push(json!({
            "name": definition.name,
            "status": problems.iter().map(Status::of).max().unwrap_or_default(),
            "problems": problems.iter().map(Error::to_string).collect::<Vec<_>>(),
            "notes": notes,
        }));
        problems.iter().for_each(|problem| findings.add(&definition.name, None, problem));
    }
    Ok(Answer::new(lines.join("\n"), json!({"integrations": checked})).with_errors(findings.into_errors()))
}

/// If one side cannot even be opened, the other is still looked at.
async fn problems(session: &Session, definition: &Definition) -> Vec<Error> {
    let (integration, source) = (session.project.integration(definition), session.source(definition));
    let mut problems: Vec<_> = integration.as_ref().err().into_iter().chain(source.as_ref().err()).cloned().collect();
    let readable = integration.ok().zip(source.ok());
    let both_sides = session.with_destination(&definition.destination, async |destination| match &readable {
        Some((integration, source)) => Ok(check(integration, &**source, Some(destination)).await),
        None => destination.check().await.map(|()| Vec::new()),
    });
    match (both_sides.await, &readable) {
        (Ok(found), _) => problems.extend(found),
        (Err(error), None) => problems.push(error),
        (Err(error), Some((integration, source))) => {
            problems.push(error);
            let alone = session.unless_stopped(async { Ok(check(integration, &**source, None).await) });
            problems.extend(alone.await.unwrap_or_else(|stopped| vec![stopped]));
        }
    }
    problems.dedup();
    problems
}

/// Settings that are valid, and do less than their writer may think.
async fn notes(session: &Session, definition: &Definition) -> Vec<String> {
    let schedule = definition.settings.schedule.as_ref().map(text::unscheduled);
    let ignoring = async {
        definition.settings.since?;
        let (integration, source) = (session.project.integration(definition).ok()?, session.source(definition).ok()?);
        let tables = chosen_tables(session, &integration, &*source).await.ok()?;
        Some(tables.iter().map(|planned| planned.table.id.to_string()).collect::<Vec<_>>())
    };
    let since = ignoring
        .await
        .map(|tables| format!("these tables ignore `since`, as none is read by date: {}", tables.join(", ")));
    schedule.into_iter().chain(since).collect()
}

async fn chosen_tables(session: &Session, integration: &Integration, source: &dyn Source) -> Result<Vec<PlannedTable>> {
    let mut tables = session.unless_stopped(plan(integration, source, None, &[])).await?.tables;
    tables.retain(|planned| planned.settings.is_some());
    Ok(tables)
}
