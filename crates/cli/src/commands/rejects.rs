use std::collections::HashSet;

use serde_json::json;
use waybill_core::{
    Destination, Error, LaneState, Result,
    destination::{Reject, RejectFilter},
};
use waybill_project::{Problems, hide_password};

use crate::{
    answer::{Answer, Outcome},
    scope::Scope,
    session::Session,
    terminal::{Grid, text},
};

const SHOWN_CHARACTERS: usize = 60;
/// A word of this many hexadecimal digits is an id, even in the place of a name.
const ID_DIGITS: usize = 12;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the values that did not fit
    List {
        #[command(flatten)]
        choice: Choice,
        /// The most to show
        #[arg(long, default_value_t = 100, value_name = "COUNT")]
        limit: u32,
    },
    /// Agree to do without them, so that syncs end with exit code 0 again
    Accept(Choice),
}

#[derive(clap::Args)]
pub struct Choice {
    /// Only this integration's
    name: Option<String>,
    /// Only those with these ids
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Only this table's, by its name in the source or in the destination
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// Look at this destination rather than the project's integrations
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// Also those that were accepted before
    #[arg(long)]
    all: bool,
}

pub async fn run(session: &Session, command: &Command) -> Outcome {
    match command {
        Command::List { choice, limit } => list(session, choice, *limit as usize).await,
        Command::Accept(choice) => accept(session, choice).await,
    }
}

async fn list(session: &Session, choice: &Choice, limit: usize) -> Outcome {
    let mut rejects = Vec::new();
    for (scope, filter) in choice.resolve(session).await? {
        rejects
            .extend(session.with_destination(&scope.warehouse, async |at| at.rejects(&filter, limit + 1).await).await?);
    }
    let has_more = rejects.len() > limit;
    rejects.truncate(limit);
    let mut grid = Grid::new(["Id", "Table", "Key", "Column", "Value", "Reason"]);
    for Reject { id, table, key, column, reason, value, accepted } in &rejects {
        let [key, value] = [key.as_deref().unwrap_or_default(), value].map(|cell| text::clip(cell, SHOWN_CHARACTERS));
        grid.row([
            id,
            table,
            &*key,
            column,
            &*value,
            &format!("{reason}{}", if *accepted { " (accepted)" } else { "" }),
        ]);
    }
    let mut shown = grid.or("No open rejects.");
    if has_more {
        shown += "\n\nThere are more: raise --limit, or query _wb_rejects.";
    }
    if rejects.iter().any(|reject| !reject.accepted) {
        shown += "\n\nEach stands as NULL in its row. Mend it in the source and sync again, or run `waybill rejects accept`.";
    }
    Ok(Answer::new(shown, json!({"rejects": rejects, "more": has_more})))
}

async fn accept(session: &Session, choice: &Choice) -> Outcome {
    let mut accepted = 0;
    for (scope, filter) in choice.resolve(session).await? {
        accepted += session.with_destination(&scope.warehouse, async |at| at.accept(&filter).await).await?;
    }
    Ok(Answer::new(format!("Accepted {}.", text::count(accepted, "reject")), json!({"accepted": accepted})))
}

impl Choice {
    /// A filter for each scope that has any chosen table. A table or id that matches nothing is an
    /// error, before anything is accepted.
    async fn resolve(&self, session: &Session) -> Result<Vec<(Scope, RejectFilter)>, Problems> {
        let is_id = |word: &&String| word.len() >= ID_DIGITS && word.chars().all(|c| c.is_ascii_hexdigit());
        let name = self.name.as_ref().filter(|word| !is_id(word));
        let ids: Vec<_> = self.name.iter().filter(is_id).chain(&self.ids).cloned().collect();
        let (mut resolved, mut matched) = (Vec::new(), HashSet::new());
        for scope in Scope::all(&session.project, name.map(String::as_str), self.to.as_deref())? {
            let filter = session.with_destination(&scope.warehouse, async |destination| {
                let lanes = scope.lanes(&session.project, destination).await?;
                self.filter(&lanes, &ids, destination, &mut matched).await
            });
            resolved.extend(filter.await?.map(|filter| (scope, filter)));
        }
        let wanted = self.tables.iter().map(|table| ("table", table)).chain(ids.iter().map(|id| ("reject", id)));
        let unknown = wanted.filter(|(_, word)| !matched.contains(*word)).map(|(kind, word)| {
            Error::usage(format!("there is no {kind} `{}`", hide_password(word)))
                .with_remedy("`waybill rejects list` shows the tables and ids.")
        });
        Problems::unless_empty(unknown.collect()).map(|()| resolved)
    }

    /// Also adds the tables and ids that it finds to `matched`.
    async fn filter(
        &self,
        lanes: &[LaneState],
        ids: &[String],
        destination: &dyn Destination,
        matched: &mut HashSet<String>,
    ) -> Result<Option<RejectFilter>> {
        let mut filter = RejectFilter { lanes: Vec::new(), ids: ids.to_vec(), with_accepted: true };
        for lane in lanes {
            let names = [lane.source_table.to_string(), lane.table.to_string()].map(|name| name.to_lowercase());
            let naming: Vec<_> = self.tables.iter().filter(|table| names.contains(&table.to_lowercase())).collect();
            filter.lanes.extend((self.tables.is_empty() || !naming.is_empty()).then(|| lane.lane.clone()));
            matched.extend(naming.into_iter().cloned());
        }
        if filter.lanes.is_empty() {
            return Ok(None);
        }
        for id in ids {
            let only_this = RejectFilter { ids: vec![id.clone()], ..filter.clone() };
            matched.extend(destination.rejects(&only_this, 1).await?.pop().map(|reject| reject.id));
        }
        Ok(Some(RejectFilter { with_accepted: self.all, ..filter }))
    }
}
