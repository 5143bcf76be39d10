//! Locks a table, takes a snapshot, and works out the queries that read it.

use tokio_postgres::error::SqlState;
use waybill_core::{Error, Shape, TableId, TableKind, settings::HiddenRows, source::ReadRequest};

use super::{slices, transaction::begin};
use crate::{
    catalog::{self, Relation, Scope, Storage},
    connection::{Connection, Row, Wire},
    decode::Codec,
    failure::{Failure, Outcome},
    sql::{identifier, list, literal, on_catalog, table_name},
};

/// Before this version, each range of pages is a scan of the whole table.
const RANGE_SCANS_SINCE: u32 = 14;
/// How often to start again on a table that changes between its snapshot and its lock.
const ATTEMPTS: usize = 3;
/// Asked in each transaction, since a pooler may give each another process.
const PROCESS: &str = "SELECT pg_backend_pid()";

/// How to read one table under one snapshot.
pub struct Plan {
    pub shape: Shape,
    /// One for each column of the shape.
    pub codecs: Vec<Codec>,
    pub estimated_rows: Option<u64>,
    table: TableId,
    oid: u32,
    hidden_rows: HiddenRows,
    /// `LOCK` is refused on materialized views and foreign tables, and with column grants.
    is_lockable: bool,
    /// Up to the `WHERE`.
    select: String,
    conditions: Vec<String>,
    cuts: Vec<u32>,
}

/// A table as the transaction that holds its lock sees it.
struct Held {
    relation: Relation,
    storage: Storage,
    is_lockable: bool,
    process: i32,
}

impl Plan {
    /// Leaves the connection in the transaction that holds the lock and the snapshot, and gives its process's id.
    pub async fn make(connection: &mut Connection, request: &ReadRequest, slice_pages: u32) -> Outcome<(Self, i32)> {
        let Held { relation, storage, is_lockable, process } = hold(connection, request).await?;
        let Connection { wire, server } = connection;
        let shape = request.settings.shape(&relation.table)?;
        relation.check_rights(&shape, &server.role)?;
        let attributes = shape.columns.iter().filter_map(|column| relation.attribute(column.id));
        let codecs: Vec<_> = attributes.map(|attribute| attribute.codec).collect();
        let fields = shape.columns.iter().zip(&codecs).map(|(column, codec)| codec.select(&identifier(&column.name)));
        let name = table_name(&request.table);

        let mut conditions = Vec::new();
        if !relation.is_populated {
            tracing::warn!("the materialized view {} has not been refreshed, so it holds no rows", request.table);
            conditions.push("false".to_owned());
        }
        if let Some(filter) = &request.settings.filter {
            conditions.push(enclose(wire, &name, filter).await?);
        }

        // An heir may be anything, such as an extension's compressed chunk with no `ctid`.
        let has_ranges = server.major_version >= RANGE_SCANS_SINCE && relation.may_read_all && !relation.has_heirs;
        let lengths: Option<Vec<_>> = storage.leaves.iter().map(|leaf| leaf.pages).collect();
        let cuts = lengths.filter(|_| has_ranges && server.exports_snapshots);
        let cuts = cuts.map_or_else(Vec::new, |lengths| slices::cuts(lengths, slice_pages));
        if relation.is_partitioned && !cuts.is_empty() {
            // Attaching a partition does not wait for our lock, and only the later slices would see its rows.
            conditions.push(format!("tableoid = ANY ('{{{}}}')", list(storage.leaves.iter().map(|leaf| leaf.oid))));
        }

        let plan = Self {
            select: format!("SELECT {} FROM {name}", list(fields)),
            estimated_rows: storage.estimated_rows().filter(|_| request.settings.filter.is_none()),
            table: request.table.clone(),
            oid: relation.oid,
            hidden_rows: request.settings.hidden_rows,
            shape,
            codecs,
            is_lockable,
            conditions,
            cuts,
        };
        Ok((plan, process))
    }

    /// The name that other connections can join the snapshot by, if there are several slices.
    pub async fn export_snapshot(&self, wire: &mut Wire) -> Outcome<Option<String>> {
        if self.cuts.is_empty() {
            return Ok(None);
        }
        let [names] = wire.query("SELECT pg_catalog.pg_export_snapshot()").await?;
        first(&names)?.get(0).map(Some)
    }

    /// Starts another connection's transaction under the plan's snapshot, and gives its process's id.
    ///
    /// It never waits for the lock. Whoever it would wait behind is waiting for the plan's own transaction, and the
    /// server cannot see that circle.
    pub async fn join(&self, connection: &mut Connection, snapshot: &str) -> Outcome<i32> {
        let (name, begin) = (table_name(&self.table), begin(&connection.server, self.hidden_rows));
        let import = format!("SET TRANSACTION SNAPSHOT {};", literal(snapshot));
        let enter = match self.is_lockable {
            true => format!("LOCK TABLE {name} IN ACCESS SHARE MODE NOWAIT; {import}"),
            false => format!("SET LOCAL lock_timeout = '1ms'; {import} {}", touch(&name)),
        };
        let queries = Storage::query(&self.table) + PROCESS;
        let sql = format!("{begin} {enter} {}", on_catalog(&queries));
        let [storage, process] = connection.wire.query(&sql).await?;
        match Storage::new(&storage)?.is_as_seen(self.oid) {
            true => first(&process)?.get(0),
            false => Err(changed()),
        }
    }

    pub fn slices(&self) -> usize {
        self.cuts.len() + 1
    }

    pub fn query(&self, slice: usize) -> String {
        let conditions: Vec<_> = slices::conditions(&self.cuts, slice).chain(self.conditions.iter().cloned()).collect();
        match conditions.is_empty() {
            true => self.select.clone(),
            false => format!("{} WHERE {}", self.select, conditions.join(" AND ")),
        }
    }
}

/// Locks the table before the snapshot is taken where that is allowed, and makes sure that the two agree.
async fn hold(connection: &mut Connection, request: &ReadRequest) -> Outcome<Held> {
    let (mut is_lockable, mut attempts) = (true, 0);
    while attempts < ATTEMPTS {
        match try_to_hold(connection, request, is_lockable).await {
            Ok(Some(held)) => return Ok(held),
            Ok(None) => attempts += 1,
            Err(failure) if is_lockable && (failure.is_missing_right() || failure.is(&SqlState::WRONG_OBJECT_TYPE)) => {
                is_lockable = false;
            }
            Err(failure) if failure.is_missing_right() => {
                return name_missing_right(connection, request).await.and(Err(failure));
            }
            Err(failure) => return Err(failure),
        }
        connection.wire.execute("ROLLBACK").await?;
    }
    Err(changed())
}

async fn try_to_hold(connection: &mut Connection, request: &ReadRequest, is_lockable: bool) -> Outcome<Option<Held>> {
    let name = table_name(&request.table);
    let sql = format!(
        "{begin} {lock} {touch} {queries}",
        begin = begin(&connection.server, request.settings.hidden_rows),
        lock = if is_lockable { format!("LOCK TABLE {name} IN ACCESS SHARE MODE;") } else { String::new() },
        touch = touch(&name),
        queries = on_catalog(&(Scope::One(&request.table).queries() + &Storage::query(&request.table) + PROCESS)),
    );
    let [tables, columns, indexes, storage, process] = connection.wire.query(&sql).await?;
    let (storage, process) = (Storage::new(&storage)?, first(&process)?.get(0)?);
    let relation = catalog::describe(connection, [tables, columns, indexes]).await?.into_values().next();
    let Some(relation) = relation.filter(|relation| storage.is_as_seen(relation.oid)) else {
        return Ok(None);
    };
    let is_sound =
        relation.table.kind != TableKind::View || Storage::all_locked_are_as_seen(&mut connection.wire).await?;
    Ok(is_sound.then_some(Held { relation, storage, is_lockable, process }))
}

/// Planning a query locks all that it would read, and checks rights and row security, without reading anything.
fn touch(name: &str) -> String {
    format!("EXPLAIN (COSTS OFF) SELECT FROM {name};")
}

/// The server names one missing right at a time, and not its remedy. This fails with all of them, if it finds any.
async fn name_missing_right(connection: &mut Connection, request: &ReadRequest) -> Outcome<()> {
    let begin = begin(&connection.server, HiddenRows::Fail);
    let sql = format!("ROLLBACK; {begin} {}", on_catalog(&Scope::One(&request.table).queries()));
    let rows = connection.wire.query(&sql).await?;
    for relation in catalog::describe(connection, rows).await?.values() {
        relation.check_rights(&request.settings.shape(&relation.table)?, &connection.server.role)?;
    }
    Ok(())
}

/// Puts the user's condition in parentheses that it cannot leave: the server must accept it both with and without them.
async fn enclose(wire: &mut Wire, table: &str, filter: &str) -> Outcome<String> {
    let filter = filter.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
    let enclosed = if filter.contains("--") { format!("({filter}\n)") } else { format!("({filter})") };
    for condition in [filter, &enclosed] {
        wire.plan(&format!("SELECT FROM {table} WHERE {condition}")).await.map_err(|failure| {
            let is_about_access = failure.is(&SqlState::INSUFFICIENT_PRIVILEGE);
            match Error::from(failure) {
                error if is_about_access || error.is_passing() => error,
                error => Error::usage(format!("`where` is not a valid condition: {}", error.message()))
                    .with_remedy("Write one condition in PostgreSQL's SQL, such as `region = 'EU'`."),
            }
        })?;
    }
    Ok(enclosed)
}

fn first(rows: &[Row]) -> Outcome<&Row> {
    rows.first().ok_or_else(Failure::garbled)
}

fn changed() -> Failure {
    Error::busy("the table was rewritten as it was being opened").with_remedy("Run the command again.").into()
}
