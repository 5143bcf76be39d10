//! Waybill's own tables: `_wb_state`, `_wb_origins` and `_wb_rejects`.

use std::collections::HashMap;

use waybill_core::{
    Context, Error, LaneState, LogicalType, Origin, Position, Result, TableName,
    destination::{Capabilities, REJECT_COLUMNS, Reject, RejectFilter},
};

use crate::{
    Dialect, Session,
    dialect::{definitions, list},
};

/// `state` holds the whole [`LaneState`] as JSON. The rest repeats parts of it, for people and for the fence.
const STATE_COLUMNS: [(&str, LogicalType); 11] = [
    ("lane", LogicalType::Text),
    ("format_version", LogicalType::Int64),
    ("integration", LogicalType::Text),
    ("source_table", LogicalType::Text),
    ("table_name", LogicalType::Text),
    ("row_count", LogicalType::Int64),
    ("synced_at", LogicalType::TimestampTz),
    ("epoch", LogicalType::Int64),
    ("last_package", LogicalType::Int64),
    ("published", LogicalType::Boolean),
    ("state", LogicalType::Text),
];

const ORIGIN_COLUMNS: [(&str, LogicalType); 10] = [
    ("id", LogicalType::Int64),
    ("integration", LogicalType::Text),
    ("source", LogicalType::Text),
    ("source_table", LogicalType::Text),
    ("table_name", LogicalType::Text),
    ("request", LogicalType::Text),
    ("read_at", LogicalType::TimestampTz),
    ("run", LogicalType::Text),
    ("lane", LogicalType::Text),
    ("epoch", LogicalType::Int64),
];

const STATE: &str = "_wb_state";
const ORIGINS: &str = "_wb_origins";
const REJECTS: &str = "_wb_rejects";

/// The own tables, as one session reaches them.
#[derive(Clone, Copy)]
pub(crate) struct Ledger<'a> {
    pub session: &'a dyn Session,
    pub capabilities: &'a Capabilities,
    pub schema: &'a Option<String>,
}

/// Some rows' origin, with the state of the lane that staged them and the source that gave them.
pub(crate) type StagedOrigin<'a> = (&'a LaneState, &'a str, &'a Origin);

impl Ledger<'_> {
    pub fn dialect(&self) -> &dyn Dialect {
        self.session.dialect()
    }

    fn name(&self, table: &str) -> TableName {
        TableName { schema: self.schema.clone(), name: self.capabilities.folding.apply(table) }
    }

    fn table(&self, table: &str) -> String {
        self.dialect().table(&self.name(table))
    }

    /// Own columns are named so that statements need not quote them.
    pub fn columns(&self, columns: &[(&str, LogicalType)]) -> Vec<(String, LogicalType)> {
        columns.iter().map(|(name, ty)| (self.capabilities.folding.apply(name), *ty)).collect()
    }

    /// `_wb_state` is made last, so it stands for all three.
    pub async fn exists(&self) -> Result<bool> {
        Ok(self.session.describe(&[self.name(STATE)]).await?.iter().all(Option::is_some))
    }

    pub async fn create(&self) -> Result<()> {
        let create = |table, columns: &[(&str, LogicalType)], constraint: &str| {
            let columns = list(definitions(self.dialect(), &self.columns(columns)));
            format!("CREATE TABLE IF NOT EXISTS {} ({columns}{constraint})", self.table(table))
        };
        let schema = self.schema.iter().map(|schema| create_schema(self.dialect(), schema));
        let tables = [
            create(ORIGINS, &ORIGIN_COLUMNS, ""),
            create(REJECTS, &REJECT_COLUMNS, ""),
            // Without the key, two first writers of a lane would both commit.
            create(STATE, &STATE_COLUMNS, ", PRIMARY KEY (lane)"),
        ];
        self.session.execute_all(schema.chain(tables).collect()).await
    }

    pub async fn lanes(&self) -> Result<Vec<LaneState>> {
        let rows = self.session.rows(&format!("SELECT lane, format_version, state FROM {}", self.table(STATE))).await?;
        let decode = |row| {
            let [lane, format, state] = fields(row);
            if format.parse().is_ok_and(|format: u32| format > LaneState::FORMAT) {
                return Err(Error::failed(format!(
                    "the warehouse's {STATE} has format {format}, from a newer Waybill"
                ))
                .with_remedy("Upgrade Waybill."));
            }
            serde_json::from_str(&state).map_err(|cause| {
                Error::failed(format!("the row of lane {lane} in the warehouse's {STATE} is damaged: {cause}"))
                    .with_remedy("Delete that row and sync again. Its table will be copied anew.")
            })
        };
        rows.into_iter().map(decode).collect()
    }

    /// Records new states, each only if its lane is still where it was thought to be.
    pub async fn move_lanes(&self, moves: &[(Option<&LaneState>, &LaneState)]) -> Result<()> {
        let (table, mut new_lanes, mut new_rows, mut moved_rows) =
            (self.table(STATE), Vec::new(), Vec::new(), Vec::new());
        for (before, after) in moves {
            let values = list(self.state_values(after)?);
            if let Some(Position { epoch, sequence, published }) = before.map(|before| before.position) {
                moved_rows.push(format!("({values}, {epoch}, {sequence}, {published})"));
            } else {
                new_lanes.push(after.lane.clone());
                new_rows.push(format!("({values})"));
            }
        }
        if !moved_rows.is_empty() {
            let names = STATE_COLUMNS.map(|(name, _)| name);
            let update = format!(
                "WITH moves ({}, was_epoch, was_package, was_published) AS (VALUES {}) \
                 UPDATE {table} AS stored SET {} FROM moves WHERE stored.lane = moves.lane AND stored.epoch = was_epoch \
                 AND stored.last_package = was_package AND stored.published = was_published",
                names.join(", "),
                moved_rows.join(", "),
                list(names[1..].iter().map(|name| format!("{name} = moves.{name}"))),
            );
            if self.session.execute(&update).await? != moved_rows.len() as u64 {
                return Err(moved());
            }
        }
        if !new_rows.is_empty() {
            if self.count(&table, &self.is_in("lane", &new_lanes)).await? > 0 {
                return Err(moved());
            }
            self.session.execute(&format!("INSERT INTO {table} VALUES {}", list(new_rows))).await?;
        }
        Ok(())
    }

    /// Fails if the lane is no longer at `state`.
    pub async fn expect_lane(&self, state: &LaneState) -> Result<()> {
        let Position { epoch, sequence, published } = state.position;
        let lane = self.dialect().text(&state.lane);
        let is_there =
            format!("lane = {lane} AND epoch = {epoch} AND last_package = {sequence} AND published = {published}");
        if self.count(&self.table(STATE), &is_there).await? == 1 { Ok(()) } else { Err(moved()) }
    }

    fn state_values(&self, state: &LaneState) -> Result<[String; STATE_COLUMNS.len()]> {
        let dialect = self.dialect();
        Ok([
            dialect.text(&state.lane),
            LaneState::FORMAT.to_string(),
            dialect.text(&state.integration),
            dialect.text(&state.source_table.to_string()),
            dialect.text(&state.table.to_string()),
            state.published.rows.to_string(),
            state.synced_at.map_or_else(
                || format!("CAST(NULL AS {})", dialect.type_name(LogicalType::TimestampTz)),
                |at| dialect.timestamp(at),
            ),
            state.position.epoch.to_string(),
            state.position.sequence.to_string(),
            state.position.published.to_string(),
            dialect.text(&serde_json::to_string(state).context("cannot encode a lane's state")?),
        ])
    }

    pub async fn add_origins(&self, origins: &[StagedOrigin<'_>]) -> Result<()> {
        if origins.is_empty() {
            return Ok(());
        }
        let (dialect, table) = (self.dialect(), self.table(ORIGINS));
        if !dialect.has_transactions() {
            let ids = list(origins.iter().map(|(.., origin)| origin.id.to_string()));
            self.session.execute(&format!("DELETE FROM {table} WHERE id IN ({ids})")).await?;
        }
        let text = |text: &str| dialect.text(&text[..text.floor_char_boundary(self.capabilities.max_value_bytes)]);
        let row = |(state, source, origin): &StagedOrigin| {
            let values: [String; ORIGIN_COLUMNS.len()] = [
                origin.id.to_string(),
                text(&state.integration),
                text(source),
                text(&state.source_table.to_string()),
                text(&state.table.to_string()),
                text(&origin.request),
                dialect.timestamp(origin.read_at),
                text(&origin.run),
                text(&state.lane),
                state.position.epoch.to_string(),
            ];
            format!("({})", list(values))
        };
        self.session.execute(&format!("INSERT INTO {table} VALUES {}", list(origins.iter().map(row)))).await.map(drop)
    }

    /// Deletes the origins of these lanes' earlier copies, which no row has any more.
    pub async fn retire_origins(&self, published: &[&LaneState]) -> Result<()> {
        if published.is_empty() {
            return Ok(());
        }
        let lanes: Vec<_> = published.iter().map(|state| state.lane.clone()).collect();
        // No two lanes of a run have the same epoch.
        let epochs = list(published.iter().map(|state| state.position.epoch.to_string()));
        let (table, lanes) = (self.table(ORIGINS), self.is_in("lane", &lanes));
        self.session.execute(&format!("DELETE FROM {table} WHERE {lanes} AND epoch NOT IN ({epochs})")).await.map(drop)
    }

    /// Makes those in `staged` a lane's only rejects. One that was accepted stays so.
    pub async fn replace_rejects(&self, lane: &str, staged: Option<&TableName>) -> Result<()> {
        let (table, lane) = (self.table(REJECTS), self.dialect().text(lane));
        let delete = format!("DELETE FROM {table} WHERE lane = {lane}");
        let Some(staged) = staged.map(|staged| self.dialect().table(staged)) else {
            return self.session.execute(&delete).await.map(drop);
        };
        let accepted = format!("SELECT id FROM {table} WHERE lane = {lane} AND accepted");
        let carry_over = format!("UPDATE {staged} SET accepted = true WHERE id IN ({accepted})");
        self.session.execute_all(vec![carry_over, delete, format!("INSERT INTO {table} SELECT * FROM {staged}")]).await
    }

    pub async fn open_rejects(&self) -> Result<HashMap<String, u64>> {
        let query = format!("SELECT lane, count(*) FROM {} WHERE NOT accepted GROUP BY lane", self.table(REJECTS));
        let rows = self.session.rows(&query).await?.into_iter().map(fields);
        rows.map(|[lane, count]| Ok((lane, count.parse().context("cannot count rejects")?))).collect()
    }

    pub async fn rejects(&self, filter: &RejectFilter, limit: usize) -> Result<Vec<Reject>> {
        let query = format!(
            "SELECT id, table_name, row_key, column_name, reason, value, CASE WHEN accepted THEN 1 ELSE 0 END \
             FROM {} WHERE {} ORDER BY table_name, row_key, column_name LIMIT {}",
            self.table(REJECTS),
            self.matches(filter),
            limit.min(i64::MAX as usize),
        );
        let reject = |[id, table, key, column, reason, value, accepted]: [String; 7]| {
            let key = Some(key).filter(|key| !key.is_empty());
            Reject { id, table, key, column, reason, value, accepted: accepted == "1" }
        };
        Ok(self.session.rows(&query).await?.into_iter().map(fields).map(reject).collect())
    }

    pub async fn accept(&self, filter: &RejectFilter) -> Result<u64> {
        let open = self.matches(&RejectFilter { with_accepted: false, ..filter.clone() });
        self.session.execute(&format!("UPDATE {} SET accepted = true WHERE {open}", self.table(REJECTS))).await
    }

    fn matches(&self, filter: &RejectFilter) -> String {
        let mut conditions = vec![self.is_in("lane", &filter.lanes)];
        conditions.extend((!filter.ids.is_empty()).then(|| self.is_in("id", &filter.ids)));
        conditions.extend((!filter.with_accepted).then(|| "NOT accepted".to_owned()));
        conditions.join(" AND ")
    }

    fn is_in(&self, column: &str, values: &[String]) -> String {
        match values {
            [] => "1 = 0".to_owned(),
            _ => format!("{column} IN ({})", list(values.iter().map(|value| self.dialect().text(value)))),
        }
    }

    /// How many rows of a quoted table meet a condition.
    pub async fn count(&self, table: &str, condition: &str) -> Result<u64> {
        let rows = self.session.rows(&format!("SELECT count(*) FROM {table} WHERE {condition}")).await?;
        let [count] = fields(rows.into_iter().next().unwrap_or_default());
        count.parse().context(format_args!("cannot count the rows of {table}"))
    }
}

pub(crate) fn create_schema(dialect: &dyn Dialect, schema: &str) -> String {
    format!("CREATE SCHEMA IF NOT EXISTS {}", dialect.schema(schema))
}

/// A row's first values, with NULL as nothing.
fn fields<const N: usize>(row: Vec<Option<String>>) -> [String; N] {
    let mut values = row.into_iter();
    std::array::from_fn(|_| values.next().flatten().unwrap_or_default())
}

fn moved() -> Error {
    Error::unfinished("another sync loaded this table meanwhile")
        .with_remedy("Run this one again, if it is still needed.")
}
