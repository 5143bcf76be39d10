//! Repeated, failed and competing loads.

use waybill_core::{Error, ErrorKind};
use waybill_engine::Outcome;

use crate::support::{Project, Rows, TINY_BUDGET, only_error};

const IDS: &str = "SELECT id FROM shop_t ORDER BY id";
const STAGING_TABLES: &str = "SELECT table_name FROM duckdb_tables() WHERE table_name LIKE '_wb_stage%'";

#[tokio::test]
async fn a_repeated_load_does_nothing() {
    let mut project = Project::new();
    project.source.set("t", Rows::ids([1, 2, 3]));
    project.extract().await;
    assert!(matches!(project.load().await[..], [Outcome::Loaded { rows: 3, .. }]));
    let first = project.query("FROM shop_t ORDER BY id").await;
    std::fs::remove_file(project.pipeline.store.root().join("loaded.json")).unwrap();
    assert_eq!(project.load().await, [Outcome::UpToDate]);
    assert_eq!(project.query("FROM shop_t ORDER BY id").await, first);
}

#[tokio::test]
async fn a_failed_or_repeated_reload_never_empties_the_table() {
    let mut project = Project::new();
    project.pipeline.disk_budget = TINY_BUDGET;
    project.source.set("t", Rows::ids([1, 2, 3]));
    project.sync().await;

    project.source.fail_next("t", Error::failed("the source broke"));
    assert_eq!(only_error(&project.try_sync().await.unwrap()).message(), "the source broke");
    assert_eq!(project.query(IDS).await, ["1", "2", "3"]);
    for _ in 0..2 {
        project.sync().await;
        assert_eq!(project.query(IDS).await, ["1", "2", "3"]);
    }
    project.source.set("t", Rows::ids([]));
    project.sync().await;
    assert_eq!(project.query("SELECT count(*) FROM shop_t").await, ["0"]);
    assert_eq!(project.query(STAGING_TABLES).await, [""; 0]);
}

#[tokio::test]
async fn a_passing_fault_starts_the_copy_again() {
    let mut project = Project::new();
    project.pipeline.disk_budget = TINY_BUDGET;
    project.source.set("t", Rows::ids([1, 2, 3]));
    project.source.fail_next("t", Error::transient("the connection was cut"));
    project.source.fail_next("t", Error::busy("a migration is waiting"));
    assert_eq!(project.sync().await.tables[0].rows, 3);
    assert_eq!(project.query(IDS).await, ["1", "2", "3"]);
    assert_eq!(project.query("SELECT count(*) FROM _wb_origins").await, ["3"]);
    assert_eq!(project.query(STAGING_TABLES).await, [""; 0]);
}

#[tokio::test]
async fn one_table_failing_to_read_or_to_load_does_not_stop_the_others() {
    let mut project = Project::new();
    for table in ["a", "b", "c"] {
        project.source.set(table, Rows::ids([1]).with_text("v", &["x"]));
    }
    project.source.fail_next("a", Error::failed("no right"));
    assert_eq!(only_error(&project.try_sync().await.unwrap()).message(), "no right");

    // Loaded by hand, all three share a transaction at first.
    project.query("CREATE UNIQUE INDEX once ON shop_b (v)").await;
    for table in ["a", "b", "c"] {
        project.source.set(table, Rows::ids([1, 2]).with_text("v", &["hunter2", "hunter2"]));
    }
    project.extract().await;
    let outcomes = project.load().await;
    let [Outcome::Loaded { rows: 2, .. }, Outcome::Failed(error), Outcome::Loaded { rows: 2, .. }] = &outcomes[..]
    else {
        panic!("{outcomes:?}");
    };
    assert!(error.message().contains("unique index") && !error.to_string().contains("hunter2"), "{error}");
    assert_eq!(project.query("SELECT v FROM shop_b").await, ["x"]);
}

#[tokio::test]
async fn an_older_copy_never_replaces_a_newer_one() {
    let mut older = Project::new();
    let newer = Project::with_destination(older.destination.clone());
    older.source.set("t", Rows::ids([1]));
    older.extract().await;
    newer.source.set("t", Rows::ids([2]));
    newer.sync().await;
    assert_eq!(older.load().await, [Outcome::UpToDate]);
    assert_eq!(older.query(IDS).await, ["2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_writers_at_once_one_wins_and_the_other_loses_cleanly() {
    let mut first = Project::new();
    let mut second = Project::with_destination(first.destination.clone());
    first.source.set("t", Rows::ids(0..20));
    second.source.set("t", Rows::ids(100..120));
    (first.pipeline.disk_budget, second.pipeline.disk_budget) = (TINY_BUDGET, TINY_BUDGET);
    for _ in 0..5 {
        let reports = <[_; 2]>::from(tokio::join!(first.try_sync(), second.try_sync())).map(Result::unwrap);
        let errors: Vec<_> = reports.iter().filter_map(|report| report.tables[0].error()).collect();
        assert!(errors.len() < 2 && errors.iter().all(|error| error.kind() == ErrorKind::Unfinished), "{errors:?}");
        let rows = first.query("SELECT count(*), count(DISTINCT id), max(id) - min(id) FROM shop_t").await;
        assert_eq!(rows, ["20|20|19"]);
    }
}

#[tokio::test]
async fn cancelling_leaves_tables_as_they_were() {
    let project = Project::new();
    project.source.set("t", Rows::ids([1]));
    project.sync().await;
    project.source.set("t", Rows::ids([2, 3]));
    (0..8).for_each(|_| project.source.fail_next("t", Error::transient("still down")));
    let cancel = async {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        project.pipeline.cancel.cancel();
    };
    let (report, ()) = tokio::join!(project.try_sync(), cancel);
    assert_eq!(report.map_or_else(|error| error, |report| only_error(&report)).kind(), ErrorKind::Unfinished);
    assert_eq!(project.query(IDS).await, ["1"]);
}

/// An open reading holds a snapshot, a lock and a connection.
#[tokio::test]
async fn a_table_that_is_open_does_not_wait_for_another_tables_slices() {
    let project = Project::new();
    for table in ["a", "b", "c"] {
        project.source.set(table, Rows::ids(0..20));
    }
    project.sync().await;
    let calls = project.source.calls.lock().unwrap();
    for table in ["a", "b", "c"] {
        let [opened, read] =
            ["open", "read"].map(|call| calls.iter().position(|made| *made == format!("{call} {table}")).unwrap());
        assert!(read - opened < 5, "{calls:?}");
    }
}
