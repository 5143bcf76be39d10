use std::{sync::Arc, time::Duration};

use arrow::{
    array::{Array, AsArray},
    compute::cast,
    datatypes::{DataType, Int64Type},
};
use async_trait::async_trait;
use tokio::{sync::Notify, task::JoinHandle};
use waybill_core::{
    Endpoint, Error, Result, Source, TableId,
    settings::TableSettings,
    source::{Batch, Digests, ReadRequest, Reading, Sink, Wanted},
};
use waybill_postgres::{Environment, PostgresSource};
use waybill_testkit::{
    Collector, Contents,
    postgres::{Database, PASSWORD, Server},
    read_table,
};

/// The source's own sessions on the current database.
pub const OUR_SESSIONS: &str = "pg_stat_activity WHERE datname = current_database() AND application_name = 'waybill'";

/// A new database on the shared server, after these statements.
pub fn database(sql: &str) -> Database {
    let database = Server::shared().database();
    database.execute(sql);
    database
}

/// Statements that make a table `t` of the ids from 1 to `rows`, about 60 to a page.
pub fn numbered(rows: usize) -> String {
    format!("CREATE TABLE t (id int, pad text); INSERT INTO t SELECT generate_series(1, {rows}), repeat('x', 100);")
}

/// A source that sees only these variables, so that no test reaches a server or a file of the developer's.
pub fn source_with(url: &str, variables: &[(&str, &str)]) -> Result<PostgresSource> {
    PostgresSource::new(&Endpoint::new(url, "/"), &variables.iter().copied().collect())
}

pub fn source(url: &str) -> PostgresSource {
    source_with(url, &[]).unwrap()
}

pub fn capped(url: &str, max_connections: usize) -> PostgresSource {
    let endpoint = Endpoint { max_connections: Some(max_connections), ..Endpoint::new(url, "/") };
    PostgresSource::new(&endpoint, &Environment::default()).unwrap()
}

/// Makes a role, runs statements in which `{role}` stands for it, and gives its name and address.
pub fn login(database: &Database, sql: &str) -> (String, String) {
    let role = database.create_role();
    database.execute(&sql.replace("{role}", &role));
    let url = database.url_as(&role, PASSWORD);
    (role, url)
}

pub fn request(table: &str) -> ReadRequest {
    ReadRequest { table: TableId::new(table), settings: TableSettings::default() }
}

pub fn filtered(table: &str, filter: &str) -> ReadRequest {
    let mut request = request(table);
    request.settings.filter = Some(filter.to_owned());
    request
}

pub async fn read(source: &dyn Source, table: &str) -> Contents {
    read_table(source, &request(table)).await.unwrap()
}

/// The sorted values of an integer column.
pub fn integers<'a>(parts: impl IntoIterator<Item = &'a Contents>, column: &str) -> Vec<i64> {
    let arrays = parts.into_iter().map(|part| cast(part.column(column), &DataType::Int64).unwrap());
    let mut all: Vec<_> = arrays.flat_map(|array| array.as_primitive::<Int64Type>().values().to_vec()).collect();
    all.sort_unstable();
    all
}

#[track_caller]
pub fn assert_ids<'a>(parts: impl IntoIterator<Item = &'a Contents>, last: i64) {
    let ids = integers(parts, "id");
    assert!(ids.iter().copied().eq(1..=last), "{} ids are not those from 1 to {last}", ids.len());
}

/// A column's values as Arrow's own cast spells them.
pub fn texts(array: &dyn Array) -> Vec<Option<String>> {
    cast(array, &DataType::Utf8).unwrap().as_string::<i32>().iter().map(|text| text.map(str::to_owned)).collect()
}

/// Connects, and gives the outcome.
pub async fn connect(url: &str, variables: &[(&str, &str)]) -> Result<()> {
    source_with(url, variables)?.discover().await.map(drop)
}

/// The value of an expression in the source's own session, by way of a view.
pub async fn observe(database: &Database, source: &dyn Source, expression: &str) -> String {
    database.execute(&format!(
        "CREATE OR REPLACE VIEW observed AS SELECT ({expression})::text COLLATE \"C\" AS it; GRANT SELECT ON observed TO PUBLIC"
    ));
    texts(read(source, "observed").await.column("it")).remove(0).unwrap()
}

/// Asserts that an error says all these things, has a remedy, and shows no password.
#[track_caller]
pub fn assert_says(error: &Error, parts: &[&str]) {
    let text = error.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
    assert!(error.remedy().is_some() && !text.contains(PASSWORD), "{text}");
}

/// Fails a test that would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it took too long")
}

/// Runs statements on another thread, so that the source's own tasks go on meanwhile.
pub fn in_background(database: &Database, sql: &str) -> JoinHandle<()> {
    let (database, sql) = (database.clone(), sql.to_owned());
    tokio::task::spawn_blocking(move || database.execute(&sql))
}

/// A reading of all of a table's rows.
pub struct Whole {
    pub reading: Arc<dyn Reading>,
    pub slices: usize,
}

pub async fn open(source: &dyn Source, table: &str) -> Whole {
    Whole::open(source, &request(table)).await
}

impl Whole {
    pub async fn open(source: &dyn Source, request: &ReadRequest) -> Self {
        let mut reading = source.open(request, None).await.unwrap();
        let slices = reading.choose(Wanted::All).await.unwrap();
        Self { reading: reading.into(), slices }
    }

    pub async fn read(&self, slice: usize) -> Result<Contents> {
        let mut collector = Collector::new(self.reading.shape());
        self.reading.read(slice, &mut collector).await.map(|_| collector.finish())
    }

    pub async fn read_at_once(&self) -> Result<Vec<Contents>> {
        futures::future::try_join_all((0..self.slices).map(|slice| self.read(slice))).await
    }

    /// Starts to read a slice into a sink that never takes its first batch, and returns once it is stuck there.
    pub async fn stall(&self, slice: usize) -> JoinHandle<Result<Digests>> {
        let (reading, is_stuck) = (self.reading.clone(), Arc::new(Notify::new()));
        let mut sink = Stuck(is_stuck.clone());
        let task = tokio::spawn(async move { reading.read(slice, &mut sink).await });
        soon(is_stuck.notified()).await;
        task
    }
}

struct Stuck(Arc<Notify>);

#[async_trait]
impl Sink for Stuck {
    fn origin(&mut self, _: String) {}

    async fn write(&mut self, _: Batch) -> Result<()> {
        self.0.notify_one();
        std::future::pending().await
    }
}
