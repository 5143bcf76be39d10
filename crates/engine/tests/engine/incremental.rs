//! Syncs that build on earlier ones: digests, their log, and copies that were cut short.

use std::time::Duration;

use arrow::array::StringArray;
use waybill_core::{
    Error, LogicalType,
    destination::Effect,
    source::{OddValue, Oddity},
};
use waybill_engine::{Outcome, SchemaChange};

use crate::support::{Project, Rows, TINY_BUDGET, only_error};

const ROWS: &str = "SELECT id, v FROM shop_t ORDER BY id";

pub fn rows(values: &[(i64, &str)]) -> Rows {
    let (ids, texts): (Vec<_>, Vec<_>) = values.iter().copied().unzip();
    Rows::ids(ids).with_text("v", &texts)
}

#[tokio::test]
async fn only_scopes_that_differ_are_read_and_only_rows_that_differ_are_written() {
    let project = Project::new().with_scopes();
    project.source.set("t", rows(&[(1, "a"), (2, "b"), (3, "c"), (4, "d")]));
    project.sync().await;
    let stamps = "SELECT id, _wb_synced_at, _wb_origin FROM shop_t WHERE id IN (1, 4) ORDER BY id";
    let (before, files) = (project.query(stamps).await, project.files(""));
    assert_eq!(project.sync().await.tables[0].rows, 0);
    assert_eq!(project.files(""), files);

    project.source.set("t", rows(&[(1, "a"), (2, "B"), (4, "d"), (5, "e")]));
    let report = project.sync().await.tables.remove(0);
    let effect = Some(Effect { added: 1, updated: 1, deleted: 1 });
    assert_eq!((report.rows, report.outcome), (3, Outcome::Loaded { rows: 4, effect }));
    assert_eq!(project.query(ROWS).await, ["1|a", "2|B", "4|d", "5|e"]);
    assert_eq!(project.query(stamps).await, before);

    // Row 4 moved, and must go with its new scope.
    project.source.set("t", rows(&[(1, "a"), (2, "B"), (6, "f"), (5, "e")]));
    project.sync().await;
    assert_eq!(project.query(ROWS).await, ["1|a", "2|B", "5|e", "6|f"]);
}

#[tokio::test]
async fn a_copy_that_was_cut_short_goes_on_while_the_source_changes() {
    for loses_packages in [false, true] {
        let mut project = Project::new().with_scopes();
        project.pipeline.disk_budget = TINY_BUDGET;
        project.source.set("t", rows(&[(1, "a"), (2, "b"), (3, "c"), (4, "d"), (5, "e")]));
        project.source.fail_next("t", Error::failed("the source broke"));
        only_error(&project.try_sync().await.unwrap());
        assert_eq!(project.query("SELECT count(*) FROM duckdb_tables() WHERE table_name = 'shop_t'").await, ["0"]);
        if loses_packages {
            project.sync_until_staged().await;
        }

        project.source.set("t", rows(&[(1, "A"), (2, "b"), (3, "c"), (5, "e")]));
        assert_eq!(project.sync().await.tables[0].rows, 2);
        assert_eq!(project.query(ROWS).await, ["1|A", "2|b", "3|c", "5|e"]);
        assert_eq!(project.query("SELECT row_count FROM _wb_state").await, ["4"]);
    }
}

impl Project {
    /// Loads what waits, and then loses the packages.
    async fn sync_until_staged(&self) {
        self.load().await;
        std::fs::remove_dir_all(self.pipeline.store.root()).unwrap();
        std::fs::create_dir(self.pipeline.store.root()).unwrap();
    }
}

#[tokio::test]
async fn a_passing_fault_costs_only_the_rows_that_were_not_sealed() {
    let project = Project::new().with_scopes();
    project.source.set("t", Rows::ids(0..10));
    project.source.fail_next("t", Error::transient("the connection was cut"));
    assert_eq!(project.sync().await.tables[0].rows, 10);
    assert_eq!(project.source.calls.lock().unwrap().iter().filter(|call| *call == "read t").count(), 11);
    assert_eq!(project.query("SELECT count(*), count(DISTINCT id) FROM shop_t").await, ["10|10"]);
}

#[tokio::test(start_paused = true)]
async fn a_long_copy_goes_on_under_new_snapshots() {
    let project = Project::new().with_scopes();
    *project.source.pace.lock().unwrap() = Duration::from_secs(20 * 60);
    project.source.set("t", Rows::ids(0..12));
    assert_eq!(project.sync().await.tables[0].rows, 12);
    assert!(project.source.calls.lock().unwrap().iter().filter(|call| *call == "open t").count() > 1);
    assert_eq!(project.query("SELECT count(*), count(DISTINCT id) FROM shop_t").await, ["12|12"]);
}

#[tokio::test]
async fn lost_digests_or_staged_rows_make_it_read_everything() {
    let mut project = Project::new().with_scopes();
    project.source.set("t", rows(&[(1, "a"), (2, "b")]));
    project.sync().await;
    project.query("DELETE FROM _wb_digests").await;
    project.source.set("t", rows(&[(1, "a"), (2, "B")]));
    assert_eq!(project.sync().await.tables[0].rows, 2);

    project.pipeline.disk_budget = TINY_BUDGET;
    project.source.set("t", rows(&[(1, "x"), (2, "y"), (3, "z")]));
    project.source.fail_next("t", Error::failed("the source broke"));
    only_error(&project.try_sync().await.unwrap());
    project.load().await;
    let staging = project.query("SELECT table_name FROM duckdb_tables() WHERE table_name LIKE '_wb_stage%'").await;
    project.query(&format!("DELETE FROM {} WHERE id = 1", staging[0])).await;
    assert_eq!(project.sync().await.tables[0].rows, 3);
    assert_eq!(project.query(ROWS).await, ["1|x", "2|y", "3|z"]);
}

#[tokio::test]
async fn the_log_of_digests_does_not_grow_for_ever() {
    let (project, _) = crate::seam::project();
    let project = project.with_scopes();
    for round in 0..120 {
        project.source.set("t", rows(&[(1, "a"), (2, &round.to_string())]));
        assert_eq!(project.sync().await.tables[0].rows, if round == 0 { 2 } else { 1 });
    }
    let records = project.query("SELECT count(*) FROM _wb_digests WHERE piece = 0").await;
    assert!(records[0].parse::<u32>().unwrap() < 30, "{records:?}");
}

#[tokio::test]
async fn changes_are_loaded_only_onto_the_rows_that_they_were_found_against() {
    let mut project = Project::new().with_scopes();
    let other = Project::with_destination(project.destination.clone()).with_scopes();
    other.source.set("t", rows(&[(1, "a"), (2, "b")]));
    other.sync().await;
    project.source.set("t", rows(&[(1, "a"), (2, "B")]));
    project.extract().await;

    project.destination = Project::new().destination;
    let outcomes = format!("{:?}", project.load().await);
    assert!(outcomes.contains("changes to rows that this warehouse does not have"), "{outcomes}");
    project.sync().await;
    assert_eq!(project.query(ROWS).await, ["1|a", "2|B"]);
}

#[tokio::test]
async fn a_reject_goes_with_its_scope() {
    let project = Project::new().with_scopes();
    let prices = |nan_rows: &[usize]| {
        let prices: StringArray = (0..3).map(|row| (!nan_rows.contains(&row)).then_some("1")).collect();
        let mut rows = Rows::ids([1, 2, 3]).with("price", LogicalType::Decimal { precision: 5, scale: 2 }, prices);
        let nan = |row: &usize| OddValue { row: *row, column: 1, oddity: Oddity::OutOfRange, text: "NaN".into() };
        rows.odd_values = nan_rows.iter().map(nan).collect();
        rows
    };
    for (nan_rows, keys) in [(&[0, 1][..], &[1, 2][..]), (&[0, 2], &[1, 3]), (&[], &[])] {
        project.source.set("t", prices(nan_rows));
        assert_eq!(project.sync().await.tables[0].rejected, keys.len() as u64);
        let keys: Vec<_> = keys.iter().map(|id| format!(r#"{{"id":{id}}}"#)).collect();
        assert_eq!(project.query("SELECT row_key FROM _wb_rejects ORDER BY 1").await, keys);
        assert_eq!(project.verify(false).await.differences(), 0);
    }
}

#[tokio::test]
async fn a_key_that_comes_to_repeat_in_another_scope_fails_the_table() {
    let mut project = Project::new().with_scopes();
    project.settings().key = Some(vec!["v".to_owned()]);
    project.source.set("t", rows(&[(1, "a"), (2, "b")]));
    project.sync().await;
    project.source.set("t", rows(&[(1, "a"), (2, "b"), (3, "a")]));
    for _ in 0..2 {
        assert!(only_error(&project.try_sync().await.unwrap()).message().contains("`v` is not unique"));
        assert_eq!(project.query(ROWS).await, ["1|a", "2|b"]);
    }
    project.source.set("t", rows(&[(1, "a"), (2, "b"), (3, "c")]));
    project.sync().await;
    assert_eq!(project.query(ROWS).await, ["1|a", "2|b", "3|c"]);
}

#[tokio::test]
async fn a_dropped_table_is_reported_once_and_is_stale_until_it_comes_back() {
    let project = Project::new().with_scopes();
    project.source.set("t", Rows::ids([1]));
    project.sync().await;
    project.source.remove("t");
    let is_stale = async || project.destination.lanes().await.unwrap()[0].published.is_stale;
    assert_eq!(project.try_sync().await.unwrap().tables[0].changes, [SchemaChange::TableStale]);
    assert!(project.sync().await.tables.is_empty() && is_stale().await);
    project.source.set("t", Rows::ids([1]));
    project.sync().await;
    assert!(!is_stale().await);
}

#[tokio::test]
async fn merges_leave_duckdb_no_trail_of_small_row_groups() {
    let project = Project::new().with_scopes();
    for last in 1..8 {
        project.source.set("t", Rows::ids(0..last));
        project.sync().await;
        project.destination.close().await.unwrap();
    }
    let groups = project.query("SELECT count(DISTINCT row_group_id) FROM pragma_storage_info('shop_t')").await;
    assert_eq!(groups, ["1"]);
}
