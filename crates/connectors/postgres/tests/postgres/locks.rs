//! The source's own statements come first.

use waybill_core::{ErrorKind, Source};
use waybill_testkit::postgres::Database;

use crate::support::*;

const MIGRATION: &str = "SET lock_timeout = '30s'; ALTER TABLE t ADD more int";

fn wait_for_no_locks(database: &Database) {
    database.wait_until(&format!("SELECT count(*) = 0 FROM {OUR_SESSIONS} AND xact_start IS NOT NULL"));
}

#[tokio::test]
async fn a_reading_gives_way_between_slices() {
    let database = database(&(numbered(900) + "CREATE TABLE other AS TABLE t"));
    let source = source(&login(&database, "GRANT SELECT ON t, other TO {role}").1).with_slice_pages(2);
    let (reading, bystander) = (open(&source, "t").await, open(&source, "other").await);
    in_background(&database, MIGRATION).await.unwrap();

    let error = reading.read_at_once().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
    assert_ids(&bystander.read_at_once().await.unwrap(), 900);
    assert_eq!(read(&source, "t").await.shape.columns.len(), 3);
}

#[tokio::test]
async fn a_reading_gives_way_while_its_sinks_are_stalled() {
    // Each slice is far more than the sockets hold, so the server is stuck in a write.
    let database = database("CREATE TABLE t AS SELECT repeat('x', 100000) AS pad FROM generate_series(1, 600)");
    let source = source(&login(&database, "GRANT SELECT ON t TO {role}").1).with_slice_pages(50);
    let reading = open(&source, "t").await;
    let reads = [reading.stall(0).await, reading.stall(1).await];
    in_background(&database, MIGRATION).await.unwrap();
    for read in reads {
        assert_eq!(soon(read).await.unwrap().unwrap_err().kind(), ErrorKind::Busy);
    }
}

#[tokio::test]
async fn a_reading_gives_way_while_the_server_is_sending_nothing() {
    let database = database(&numbered(1));
    let reading = Whole::open(&source(&database.url()), &filtered("t", "pg_sleep(100) IS NULL")).await;
    let (read, migration) = tokio::join!(reading.read_at_once(), in_background(&database, MIGRATION));
    migration.unwrap();
    assert_eq!(read.unwrap_err().kind(), ErrorKind::Busy);
}

#[tokio::test]
async fn a_worker_never_queues_behind_a_migration() {
    let database = database(&(numbered(900) + "REVOKE EXECUTE ON FUNCTION pg_blocking_pids FROM PUBLIC"));
    // This role's watcher sees nothing, so it is the worker that must notice.
    let source = source(&login(&database, "GRANT SELECT ON t TO {role}").1).with_slice_pages(2);
    let reading = open(&source, "t").await;
    let _leader = reading.stall(0).await;
    let migration = in_background(&database, MIGRATION);
    database.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND relation = 't'::regclass");
    let error = reading.read(1).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
    migration.await.unwrap();
}

#[tokio::test]
async fn a_locked_table_is_not_waited_for() {
    let database = database(&numbered(1));
    let other = database.session();
    other.execute("BEGIN; LOCK t");
    let error = soon(source(&database.url()).open(&request("t"), None)).await.err().unwrap();
    assert_says(&error, &["locked"]);
    assert_eq!(error.kind(), ErrorKind::Busy);
}

#[tokio::test]
async fn locks_go_with_the_last_slice_or_with_the_reading() {
    let database = database(&numbered(900));
    let source = source(&database.url()).with_slice_pages(2);
    let finished = open(&source, "t").await;
    finished.read_at_once().await.unwrap();
    database.execute("BEGIN; LOCK t NOWAIT; COMMIT");

    drop(open(&source, "t").await);
    wait_for_no_locks(&database);
}

#[tokio::test]
async fn a_read_that_is_dropped_closes_its_connection() {
    let database = database(
        "CREATE VIEW t AS SELECT repeat('x', 1000000) FROM generate_series(1, 1000); CREATE TABLE u AS SELECT 1 AS id",
    );
    let source = capped(&database.url(), 1);
    let reading = open(&source, "t").await;
    let task = reading.stall(0).await;
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
    wait_for_no_locks(&database);
    assert_ids([&soon(read(&source, "u")).await], 1);
}
