use serde_json::json;

use crate::{
    answer::{Answer, Outcome},
    session::Session,
    target::Target,
};

/// Every source that Waybill has is typed, so no package is ever raw.
pub fn run(session: &Session, target: &Target) -> Outcome {
    let definitions = target.definitions_with_packages(&session.project)?;
    let integrations: Vec<_> = definitions.iter().map(|definition| json!({"name": definition.name})).collect();
    Ok(Answer::new(
        "Nothing to normalize: a database's rows are extracted straight to Parquet. The next step is `waybill load`.",
        json!({"integrations": integrations, "tables": []}),
    ))
}
