//! The four modes, in DuckDB and on a warehouse with no transactions.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use arrow::array::{Float64Array, Int64Array};
use waybill_core::{Error, LogicalType, settings::Mode};
use waybill_engine::SchemaChange;

use crate::{
    incremental::rows,
    support::{Project, Rows, only_error},
};

const MODES: [Mode; 4] = [Mode::Mirror, Mode::SoftDelete, Mode::History, Mode::Append];
const BEFORE: [(i64, &str); 4] = [(1, "same"), (2, "old"), (3, "gone"), (4, "moved")];
const AFTER: [(i64, &str); 4] = [(1, "same"), (2, "new"), (4, "moved"), (5, "added")];
/// Each row, and whether it is current.
const MARKED: &str = "SELECT id, v, CASE WHEN _wb_scope IS NULL THEN 'past' ELSE 'now' END FROM shop_t ORDER BY 1, 2";

fn expected(mode: Mode, has_key: bool) -> Vec<&'static str> {
    let mut rows = vec!["1|same|now", "2|new|now", "4|moved|now", "5|added|now"];
    match mode {
        Mode::Mirror => {}
        Mode::SoftDelete if has_key => rows.push("3|gone|past"),
        _ => rows.extend(["2|old|past", "3|gone|past"]),
    }
    rows.sort_unstable();
    rows
}

fn set(project: &mut Project, mode: Mode, has_key: bool) {
    (project.settings().mode, project.settings().key) = (mode, (!has_key).then(Vec::new));
}

#[tokio::test]
async fn each_mode_holds_what_it_should_and_a_resync_changes_none_of_it() {
    for (mode, has_key) in MODES.into_iter().flat_map(|mode| [(mode, true), (mode, false)]) {
        let mut project = Project::new().with_scopes();
        set(&mut project, mode, has_key);
        for values in [BEFORE, AFTER] {
            project.source.set("t", rows(&values));
            project.sync().await;
        }
        for resync in [false, true] {
            project.options.resync = resync;
            project.sync().await;
            assert_eq!(project.query(MARKED).await, expected(mode, has_key), "{mode}, key: {has_key}");
        }
    }
}

/// Cuts a merge short after its first write, then after its second, and so on to its last.
#[tokio::test(flavor = "multi_thread")]
async fn a_merge_that_is_cut_short_after_any_write_can_be_run_again() {
    for (mode, has_key) in MODES.into_iter().flat_map(|mode| [(mode, true), (mode, false)]) {
        for cut_after in 1.. {
            let (project, warehouse) = crate::seam::project();
            let mut project = project.with_scopes();
            set(&mut project, mode, has_key);
            project.source.set("t", rows(&BEFORE));
            project.sync().await;

            let (was_cut, mut writes) = (Arc::new(AtomicBool::new(false)), 0);
            let cut = was_cut.clone();
            *warehouse.after_write.lock().unwrap() = Box::new(move |connection| {
                let current = "SELECT sum(id) FROM shop_t WHERE _wb_scope IS NOT NULL";
                let seen: i64 = connection.query_row(current, [], |row| row.get(0)).unwrap();
                assert!(seen == 10 || seen == 12, "a reader saw half a merge: {seen}");
                writes += 1;
                cut.fetch_or(writes == cut_after, Ordering::Relaxed);
                if writes == cut_after { Err(Error::failed("the reply was lost")) } else { Ok(()) }
            });
            project.source.set("t", rows(&AFTER));
            let _ = project.try_sync().await;
            if !was_cut.load(Ordering::Relaxed) {
                assert!(cut_after > 15, "the sync made only {cut_after} writes");
                break;
            }

            project.sync().await;
            let case = format!("{mode}, key: {has_key}, cut after write {cut_after}");
            assert_eq!(project.query(MARKED).await, expected(mode, has_key), "{case}");
            let unknown = "SELECT count(*) FROM shop_t WHERE _wb_origin NOT IN (SELECT id FROM _wb_origins)";
            assert_eq!(project.query(unknown).await, ["0"], "{case}");
            assert_eq!(project.query("SELECT row_count FROM _wb_state").await, ["4"], "{case}");
        }
    }
}

#[tokio::test]
async fn values_that_only_compare_equal_are_another_version() {
    let mut project = Project::new();
    project.settings().mode = Mode::History;
    for value in [0.0, -0.0, f64::NAN, f64::NAN] {
        project.source.set("t", Rows::ids([1]).with("v", LogicalType::Float64, Float64Array::from(vec![value])));
        project.sync().await;
    }
    assert_eq!(project.query("SELECT v FROM shop_t ORDER BY _wb_valid_from").await, ["0.0", "-0.0", "nan"]);
}

#[tokio::test]
async fn a_history_changes_type_and_gains_a_column_under_a_users_index() {
    let mut project = Project::new().with_scopes();
    project.settings().mode = Mode::History;
    let numbers = |ty, value: i64| Rows::ids([1]).with("v", ty, Int64Array::from(vec![value]));
    project.source.set("t", numbers(LogicalType::Int32, 1));
    project.sync().await;
    project.query("CREATE INDEX by_v ON shop_t (v); COMMENT ON COLUMN shop_t.v IS 'mine'").await;
    project.source.set("t", numbers(LogicalType::Int64, 1 << 40));
    project.sync().await;
    project.source.set("t", numbers(LogicalType::Int64, 1 << 40).with_text("note", &["filled"]));
    assert_eq!(project.sync().await.tables[0].changes, [SchemaChange::ColumnAdded { column: "note".to_owned() }]);

    let versions = "SELECT v, note, _wb_active FROM shop_t ORDER BY _wb_valid_from";
    assert_eq!(project.query(versions).await, ["1|NULL|false", "1099511627776|filled|true"]);
    assert_eq!(project.query("SELECT index_name FROM duckdb_indexes()").await, ["by_v"]);
    assert_eq!(project.query("SELECT count(*) FROM duckdb_columns() WHERE comment = 'mine'").await, ["1"]);
}

#[tokio::test]
async fn leaving_a_mode_takes_a_resync_and_keeps_the_past_in_another_table() {
    for (from, to) in MODES.into_iter().flat_map(|from| MODES.map(|to| (from, to))).filter(|(from, to)| from != to) {
        let mut project = Project::new().with_scopes();
        project.settings().mode = from;
        for values in [BEFORE, AFTER] {
            project.source.set("t", rows(&values));
            project.sync().await;
        }
        project.settings().mode = to;
        if from != Mode::Mirror {
            assert!(only_error(&project.try_sync().await.unwrap()).to_string().contains("waybill resync"));
            assert_eq!(project.query(MARKED).await, expected(from, true));
            project.options.resync = true;
        }
        let changes = project.sync().await.tables.remove(0).changes;
        let [SchemaChange::ModeChanged { archive, .. }] = &changes[..] else { panic!("{changes:?}") };
        assert_eq!(project.query(MARKED).await, expected(Mode::Mirror, true), "{from} to {to}");
        assert_eq!(archive.is_some(), from != Mode::Mirror);
        if let Some(archive) = archive {
            assert_eq!(project.query(&format!("SELECT v FROM {archive} WHERE id = 3")).await, ["gone"]);
        }

        project.options.resync = false;
        project.source.set("t", rows(&AFTER[..3]));
        project.sync().await;
        let last = project.query("SELECT count(*) FROM shop_t WHERE id = 5 AND _wb_scope IS NULL").await;
        assert_eq!(last, [if to == Mode::Mirror { "0" } else { "1" }], "{from} to {to}");
    }
}

#[tokio::test]
async fn a_history_whose_state_was_deleted_is_not_taken_for_a_mirror() {
    let mut project = Project::new();
    project.settings().mode = Mode::History;
    for values in [BEFORE, AFTER] {
        project.source.set("t", rows(&values));
        project.sync().await;
    }
    project.query("DELETE FROM _wb_state").await;
    project.settings().mode = Mode::Mirror;
    assert!(only_error(&project.try_sync().await.unwrap()).message().contains("not filled in the mode `mirror`"));
    project.settings().mode = Mode::History;
    project.sync().await;
    assert_eq!(project.query(MARKED).await, expected(Mode::History, true));
}

#[tokio::test]
async fn a_stale_columns_values_stay_as_a_version_when_its_name_comes_back() {
    let mut project = Project::new();
    project.settings().mode = Mode::History;
    for rows in [rows(&[(1, "old")]), Rows::ids([1]), rows(&[(1, "new")])] {
        project.source.set("t", rows);
        project.sync().await;
    }
    assert_eq!(project.query("SELECT v FROM shop_t ORDER BY _wb_valid_from").await, ["old", "new"]);
}

#[tokio::test]
async fn numbers_that_become_text_make_no_versions_of_their_spelling() {
    for has_key in [true, false] {
        let mut project = Project::new();
        set(&mut project, Mode::History, has_key);
        let decimal = LogicalType::Decimal { precision: 9, scale: 3 };
        project.source.set("t", Rows::ids([1, 2, 3]).with("v", decimal, Float64Array::from(vec![10.0, 2.5, 7.0])));
        project.sync().await;
        project.source.set("t", rows(&[(1, "10"), (2, "2.5"), (3, "70")]));
        project.sync().await;
        assert_eq!(project.query(MARKED).await, ["1|10|now", "2|2.5|now", "3|7.000|past", "3|70|now"]);
    }
}

#[tokio::test]
async fn a_row_that_a_user_inserted_is_repaired_in_every_mode() {
    for (mode, has_key) in MODES.into_iter().flat_map(|mode| [(mode, true), (mode, false)]) {
        let mut project = Project::new().with_scopes();
        set(&mut project, mode, has_key);
        project.source.set("t", rows(&BEFORE));
        project.sync().await;
        project.query("INSERT INTO shop_t (id, v) VALUES (9, 'stray')").await;
        assert_eq!(project.verify(true).await.extra, 1, "{mode}, key: {has_key}");
        assert_eq!(project.verify(false).await.differences(), 0, "{mode}, key: {has_key}");
    }
}
