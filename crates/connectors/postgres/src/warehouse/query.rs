//! Runs a user's own SQL, under the login's own search path and limits.

use postgres_protocol::message::backend::{Message, RowDescriptionBody};
use tokio_postgres::{error::SqlState, fallible_iterator::FallibleIterator, types::Type};
use waybill_core::{
    Error, Result,
    destination::{QuerySink, ValueKind},
};

use super::{
    errors::{Answer, Trouble},
    line::{Line, values},
};
use crate::{connection::Lease, read::transaction::settings};

/// `search_path` is set where the login's own lacks the schema that tables go into.
pub async fn run(lease: Lease, search_path: Option<&str>, sql: &str, sink: &mut dyn QuerySink) -> Result<()> {
    let is_a_limit = |setting: &&str| ["timeout", "parallel", "jit"].iter().any(|word| setting.contains(word));
    let settings = settings(&lease.connection.server).into_iter().filter(|setting| !is_a_limit(setting));
    let settings: Vec<_> = settings
        .map(str::to_owned)
        .chain(search_path.map(|path| format!("search_path = {path}")))
        .map(|setting| format!("SET LOCAL {setting}; "))
        .collect();
    let mut line = Line::new(lease, settings.concat().into());
    // It may be left with a setting, a lock or a temporary table.
    line.is_reusable = false;

    let mut completed = 0;
    let mut outcome = show(&mut line, sql, sink, &mut completed).await;
    // `VACUUM` and its like must be alone in their transaction.
    if completed == settings.len()
        && outcome.as_ref().is_err_and(|trouble| trouble.is(&SqlState::ACTIVE_SQL_TRANSACTION))
    {
        line.prelude = "".into();
        outcome = show(&mut line, sql, sink, &mut completed).await;
    }
    outcome.map_err(|trouble| match trouble {
        Trouble::Refused(report) if report.hint.is_empty() => Error::failed(report.message),
        Trouble::Refused(report) => Error::failed(report.message).with_remedy(report.hint),
        Trouble::Other(error) => error,
    })?;
    if line.is_in_transaction() {
        return Err(Error::failed("the statements left a transaction open, and it was rolled back")
            .with_remedy("End them with COMMIT."));
    }
    Ok(())
}

/// Gives `sink` the first result, and counts the statements that succeed.
async fn show(line: &mut Line, sql: &str, sink: &mut dyn QuerySink, completed: &mut usize) -> Answer<()> {
    line.send(sql).await?;
    let (mut results, mut kinds) = (0, Vec::new());
    while let Some(message) = line.next().await? {
        match message {
            Message::RowDescription(description) => {
                results += 1;
                if results == 1 {
                    let columns = columns(&description)?;
                    kinds = columns.iter().map(|(_, kind)| *kind).collect();
                    sink.columns(columns)?;
                }
            }
            Message::DataRow(row) if results == 1 => {
                let mut values = values(&row)?;
                for (value, _) in values.iter_mut().zip(&kinds).filter(|(_, kind)| **kind == ValueKind::Boolean) {
                    *value = value.map(|letter| if letter == "t" { "true" } else { "false" });
                }
                sink.row(&values)?;
            }
            Message::CommandComplete(_) => *completed += 1,
            Message::CopyInResponse(_) | Message::CopyOutResponse(_) => {
                let error = Error::usage("COPY cannot use standard input or output here");
                return Err(error.with_remedy("For CSV, write a SELECT and add `--format csv`.").into());
            }
            _ => {}
        }
    }
    if results > 1 {
        tracing::warn!("the statements gave {results} results, and only the first is shown");
    }
    Ok(())
}

fn columns(description: &RowDescriptionBody) -> std::io::Result<Vec<(String, ValueKind)>> {
    let kind = |oid| match Type::from_oid(oid) {
        Some(Type::BOOL) => ValueKind::Boolean,
        Some(Type::INT2 | Type::INT4 | Type::INT8 | Type::OID | Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC) => {
            ValueKind::Number
        }
        Some(Type::JSON | Type::JSONB) => ValueKind::Json,
        _ => ValueKind::Text,
    };
    description.fields().map(|field| Ok((field.name().to_owned(), kind(field.type_oid())))).collect()
}
