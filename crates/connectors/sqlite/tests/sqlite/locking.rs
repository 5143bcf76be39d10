use std::time::Duration;

use tokio::time::{sleep, timeout};
use waybill_core::{
    ErrorKind, LogicalType,
    source::{BATCH_BYTES, Wanted},
};
use waybill_testkit::read_slices;

use crate::fixture::{Fixture, assert_explains, cells, numbers, request};

const ONE_ROW: &str = "CREATE TABLE t (n INT); INSERT INTO t VALUES (1)";

/// `t`, and a view of it that is larger than what a reading holds in memory.
fn with_large_view(journal_mode: &str) -> Fixture {
    Fixture::new(&format!(
        "PRAGMA journal_mode = {journal_mode}; CREATE TABLE t (n INT); {} INSERT INTO t SELECT n FROM numbers;
         CREATE VIEW large AS SELECT n, zeroblob(1000000) AS padding FROM t",
        numbers(100)
    ))
}

fn can_write(db: &Fixture) -> bool {
    db.application().execute_batch("UPDATE t SET n = n + 1").is_ok()
}

async fn wait_until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(30), poll).await.unwrap();
}

#[tokio::test]
async fn a_writers_lock_is_a_passing_fault() {
    let db = Fixture::new(ONE_ROW);
    let writer = db.application();
    writer.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let error = db.source.discover().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
    assert_explains(&error, "app.db: another program has the database locked", "again");
    drop(writer);
    assert_eq!(db.read("t").await.rows, 1);
}

#[tokio::test]
async fn wal_gives_what_is_committed_and_no_more() {
    let db = Fixture::new(&format!("PRAGMA journal_mode = WAL; {ONE_ROW}"));
    let writer = db.application();
    writer.execute_batch("INSERT INTO t VALUES (2); BEGIN EXCLUSIVE; INSERT INTO t VALUES (3)").unwrap();
    assert_eq!(cells(db.read("t").await.column("n")), ["1", "2"]);
}

#[tokio::test]
async fn a_reading_is_of_one_moment_and_comes_in_bounded_batches() {
    let db = with_large_view("WAL");
    let mut reading = db.source.open(&request("large"), None).await.unwrap();
    db.application().execute_batch("UPDATE t SET n = 'changed'; INSERT INTO t VALUES (0)").unwrap();
    let contents = read_slices(&mut *reading, Wanted::All).await.unwrap();
    assert_eq!((reading.estimated_rows(), contents.shape.columns[0].ty), (Some(100), LogicalType::Int64));
    assert_eq!(cells(contents.column("n")), (1..=100).map(|n| n.to_string()).collect::<Vec<_>>());
    assert_eq!(contents.batches, 100_usize.div_ceil(BATCH_BYTES.div_ceil(1_000_000)));
}

#[tokio::test]
async fn a_small_table_is_let_go_before_its_rows_are_taken() {
    let db = Fixture::new(ONE_ROW);
    let mut reading = db.source.open(&request("t"), None).await.unwrap();
    assert!(can_write(&db));
    assert_eq!(cells(read_slices(&mut *reading, Wanted::All).await.unwrap().column("n")), ["1"]);
}

#[tokio::test]
async fn wanting_no_rows_lets_writers_in() {
    let db = with_large_view("DELETE");
    let mut reading = db.source.open(&request("large"), None).await.unwrap();
    assert_eq!(reading.choose(Wanted::Scopes(Vec::new())).await.unwrap(), 0);
    assert!(can_write(&db));
}

#[tokio::test]
async fn dropping_a_reading_lets_writers_in() {
    let db = with_large_view("DELETE");
    let reading = db.source.open(&request("large"), None).await.unwrap();
    assert!(!can_write(&db));
    drop(reading);
    wait_until(|| can_write(&db)).await;
}

#[tokio::test]
async fn dropping_an_opening_stops_an_endless_query() {
    let db = Fixture::new(&format!(
        "{ONE_ROW}; CREATE VIEW endless AS {} SELECT count(*) FROM numbers",
        numbers(i64::MAX as u64)
    ));
    let endless = request("endless");
    tokio::select! {
        _ = db.source.open(&endless, None) => panic!("the query ended"),
        () = wait_until(|| !can_write(&db)) => {}
    }
    wait_until(|| can_write(&db)).await;
    assert_eq!(db.read("t").await.rows, 1);
}
