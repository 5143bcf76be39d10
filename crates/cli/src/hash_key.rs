//! The key that `hash` uses: finding it, making the first, and noticing that it is lost.

use waybill_core::{Destination, Error, LaneState, Result};
use waybill_engine::{HashKey, lanes_of};
use waybill_project::{Definition, HASH_KEY};

use crate::{run::Step, session::Session};

/// The key for a run, if it needs one. Only a step that makes packages makes a key.
pub async fn obtain(
    session: &Session,
    step: Step,
    definition: &Definition,
    destination: Option<&dyn Destination>,
) -> Result<Option<HashKey>> {
    let project = &session.project;
    if !definition.settings.hashes() {
        // A load with no settings cannot tell whether its packages have hashes.
        let at_hand = definition.source.is_none().then(|| project.hash_key().ok()).flatten().flatten();
        return Ok(at_hand.as_ref().map(HashKey::new));
    }
    if let Some(key) = project.hash_key()? {
        return Ok(Some(HashKey::new(&key)));
    }
    if let Some(destination) = destination.filter(|_| step != Step::Resync) {
        match session.unless_stopped(loss(session, definition, destination)).await {
            Ok(Some(loss)) => return Err(loss),
            Err(error) if step != Step::Extract || session.cancel.is_cancelled() => return Err(error),
            _ => {}
        }
    }
    if matches!(step, Step::Load | Step::Verify) {
        return Err(unset());
    }
    let key = project.generate_hash_key()?;
    tracing::warn!(
        "a hash key was made, and put in the secret store. Back it up: `waybill secret export-hash-key` prints it.\n\
         Without it, a table with hashed columns cannot be synced, only copied afresh."
    );
    Ok(Some(HashKey::new(&key)))
}

/// For a project with no key: the error, if the warehouse has hashes that one made.
pub async fn loss(session: &Session, definition: &Definition, destination: &dyn Destination) -> Result<Option<Error>> {
    let lanes = lanes_of(&session.project.integration(definition)?, destination).await?;
    let has_hashes = |lane: &&LaneState| lane.published.columns.iter().any(|column| column.hash_key.is_some());
    Ok(lanes.iter().find(has_hashes).map(|lane| {
        Error::usage(format!("{} was hashed with a key, and {HASH_KEY} is not set", lane.table)).with_remedy(format!(
            "Export that key, or store it with `waybill secret set {HASH_KEY}`. If it is lost, `waybill resync` makes \
             a new one, and clears the old hashes."
        ))
    }))
}

pub fn unset() -> Error {
    Error::usage(format!("there is no hash key: {HASH_KEY} is not set"))
        .with_remedy("Export it, or run `waybill sync`: the first that hashes a column makes one.")
}
