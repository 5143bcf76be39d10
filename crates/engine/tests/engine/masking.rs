//! Columns that come to be hashed or left out when the table already has their values.

use arrow::array::Int64Array;
use waybill_core::{
    LogicalType,
    settings::{Method, Mode, TableSettings},
    source::{OddValue, Oddity},
};
use waybill_engine::{HashKey, RunOptions};

use crate::{
    incremental::rows,
    support::{Project, Rows, only_error},
};

/// HMAC-SHA256 under "a key", as `openssl dgst -sha256 -hmac` gives it.
const HASH_OF_1: &str = "839cd35aadba3cdc107c6ba694862940178a95e5e00ba2129d0206260a22fed4";
const HASH_OF_OLD: &str = "c848e670f7babe800f88353848ffbd0fad2c70df454bf48b22ae6d1988cc4518";

async fn history(mut project: Project) -> Project {
    project.settings().mode = Mode::History;
    for value in ["old", "new"] {
        project.source.set("t", rows(&[(1, value)]));
        project.sync().await;
    }
    project
}

#[tokio::test]
async fn hashing_later_keeps_the_versions_and_their_key() {
    for project in [Project::new(), crate::seam::project().0] {
        let mut project = history(project.with_scopes()).await;
        project.settings().hash = vec!["id".to_owned(), "v".to_owned()];
        project.sync().await;
        let versions = project.query("SELECT id, v FROM shop_t ORDER BY _wb_valid_from").await;
        assert_eq!(versions.len(), 2);
        assert_eq!(versions[0], format!("{HASH_OF_1}|{HASH_OF_OLD}"));
        assert!(versions[1].starts_with(HASH_OF_1) && versions[1].len() == 129, "{versions:?}");
        assert_eq!(project.files(".parquet").len(), 1, "the packages that held them in clear are gone");
        assert_eq!(project.verify(false).await.differences(), 0);
    }
}

#[tokio::test]
async fn another_key_is_refused_and_a_resync_leaves_none_of_the_old_hashes() {
    let mut project = Project::new().with_scopes();
    project.settings().hash = vec!["v".to_owned()];
    let mut project = history(project).await;
    let values = "SELECT v FROM shop_t ORDER BY _wb_valid_from";
    let before = project.query(values).await;

    project.pipeline.hash_key = Some(HashKey::new(&"another key".into()));
    assert!(only_error(&project.try_sync().await.unwrap()).message().contains("another key"));
    assert_eq!(project.query(values).await, before);
    project.options.resync = true;
    project.sync().await;
    let after = project.query(values).await;
    assert!(after.len() == 2 && after[0] == "NULL" && after[1].len() == 64 && after[1] != before[1], "{after:?}");
}

#[tokio::test]
async fn a_stale_column_can_be_left_out() {
    let mut project = history(Project::new().with_scopes()).await;
    project.source.set("t", Rows::ids([1]));
    project.sync().await;
    project.settings().exclude = vec!["v".to_owned()];
    for read in [1, 0] {
        assert_eq!(project.sync().await.tables[0].rows, read);
        assert_eq!(project.query("SELECT count(*) FROM duckdb_columns() WHERE column_name = 'v'").await, ["0"]);
    }
}

#[tokio::test]
async fn a_column_that_may_have_been_renamed_is_not_copied_in_clear() {
    let mut project = Project::new();
    project.settings().exclude_if_present = vec!["ssn".to_owned()];
    let with = |name| Rows::ids([1]).with(name, LogicalType::Int64, Int64Array::from(vec![123]));
    project.source.set("t", with("ssn"));
    project.sync().await;
    project.source.set("t", with("tax_id"));
    for resync in [false, true] {
        project.options.resync = resync;
        assert!(only_error(&project.try_sync().await.unwrap()).to_string().contains("If it was renamed"));
    }
    project.settings().exclude_if_present.push("tax_id".to_owned());
    project.options.resync = false;
    project.sync().await;
    assert_eq!(project.query("SELECT count(*) FROM duckdb_columns() WHERE column_name = 'tax_id'").await, ["0"]);
}

#[tokio::test]
async fn no_byte_of_a_masked_value_stays_in_duckdbs_file() {
    const SECRET: &str = "hunter2-4111";
    for (mode, hashes) in [(Mode::Mirror, false), (Mode::History, false), (Mode::History, true)] {
        let mut project = Project::new().with_scopes();
        project.settings().mode = mode;
        project.source.set("other", Rows::ids([7]));
        project.source.set("t", rows(&[(1, SECRET)]));
        project.sync().await;
        project.query("CREATE VIEW mine AS FROM shop_other; CREATE INDEX by_id ON shop_other (id)").await;
        project.destination.close().await.unwrap();
        let file = project.pipeline.store.root().with_file_name("shop.duckdb");
        let holds_secret = || std::fs::read(&file).unwrap().windows(7).any(|bytes| bytes == &SECRET.as_bytes()[..7]);
        assert!(holds_secret());

        let settings = project.settings();
        *(if hashes { &mut settings.hash_if_present } else { &mut settings.exclude_if_present }) = vec!["v".to_owned()];
        project.sync().await;
        project.destination.close().await.unwrap();
        assert!(!holds_secret(), "{mode}, hashed: {hashes}");
        assert_eq!(std::fs::read_dir(file.parent().unwrap()).unwrap().count(), 2, "only the file and the packages");
        assert_eq!(project.query("SELECT id, (SELECT index_name FROM duckdb_indexes()) FROM mine").await, ["7|by_id"]);
        assert_eq!(
            project.query("SELECT tags['storage_version'] FROM duckdb_databases() WHERE path IS NOT NULL").await,
            ["v1.4.0+"]
        );
        assert!(project.sync().await.tables.iter().all(|table| table.rows == 0));
    }
}

#[tokio::test]
async fn a_column_also_leaves_the_table_that_a_change_of_mode_made() {
    let mut project = history(Project::new()).await;
    (project.settings().mode, project.options.resync) = (Mode::Mirror, true);
    project.sync().await;
    let holders = "SELECT count(*) FROM duckdb_columns() WHERE column_name = 'v' AND table_name LIKE 'shop_t_until%'";
    assert_eq!(project.query(holders).await, ["1"]);
    (project.settings().hash, project.options.resync) = (vec!["v".to_owned()], false);
    project.sync().await;
    assert_eq!(project.query(holders).await, ["0"]);
}

#[tokio::test]
async fn a_table_that_the_source_has_dropped_is_masked_too() {
    for mode in [Mode::Mirror, Mode::History] {
        let mut project = Project::new().with_scopes();
        project.settings().mode = mode;
        project.source.set("t", rows(&[(1, "old")]).with_text("ssn", &["123"]));
        project.sync().await;
        project.source.remove("t");
        project.settings().hash_if_present = vec!["v".to_owned()];
        project.settings().exclude_if_present = vec!["ssn".to_owned()];
        assert_eq!(project.sync().await.tables[0].changes.len(), 3);
        assert_eq!(project.query("SELECT COLUMNS('^[^_]') FROM shop_t").await, [format!("1|{HASH_OF_OLD}")]);
        assert!(project.files(".parquet").is_empty() && project.sync().await.tables.is_empty());

        project.source.set("t", rows(&[(1, "old"), (2, "new")]));
        project.sync().await;
        assert_eq!(project.query("SELECT count(*), count(_wb_scope) FROM shop_t").await, ["2|2"]);
    }
}

#[tokio::test]
async fn a_new_copy_of_a_masked_table_waits_for_a_word() {
    let mut project = Project::new();
    let own = TableSettings { hash: vec!["v".to_owned()], ..TableSettings::default() };
    project.pipeline.integration.selection.tables.insert("t".to_owned(), own);
    project.source.set("t", rows(&[(1, "a")]));
    project.sync().await;
    project.source.set("t_old", rows(&[(1, "a")]));
    project.source.set("unlike", rows(&[(1, "a")]).with_text("more", &["b"]));
    for resync in [false, true] {
        project.options.resync = resync;
        assert!(only_error(&project.try_sync().await.unwrap()).message().contains("looks like a copy of t"));
    }
    project.options.only = vec!["t_old".to_owned()];
    project.sync().await;
    project.options = RunOptions::default();
    assert_eq!(project.sync().await.tables.len(), 3);
}

#[tokio::test]
async fn an_infinite_time_that_is_hashed_later_has_the_sources_hash() {
    let mut project = Project::new();
    project.settings().mode = Mode::History;
    let types = [("d", LogicalType::Date), ("z", LogicalType::TimestampTz)];
    let mut rows = types.iter().fold(Rows::ids([1]), |rows, (name, ty)| rows.with(name, *ty, Int64Array::new_null(1)));
    rows.odd_values = vec![
        OddValue { row: 0, column: 1, oddity: Oddity::Infinity, text: "infinity".into() },
        OddValue { row: 0, column: 2, oddity: Oddity::NegativeInfinity, text: "-infinity".into() },
    ];
    project.source.set("t", rows);
    project.sync().await;
    project.settings().hash = vec!["d".to_owned(), "z".to_owned()];
    project.sync().await;
    assert_eq!(project.query("SELECT length(d || z) FROM shop_t").await, ["128"]);
}

#[tokio::test]
async fn a_former_cursor_leaves_the_origins_when_it_is_masked() {
    let mut project = Project::new();
    (project.settings().method, project.settings().cursor) = (Method::Cursor, vec!["v".to_owned()]);
    let mut project = history(project).await;
    (project.settings().method, project.settings().hash) = (Method::Auto, vec!["v".to_owned()]);
    project.sync().await;
    assert_eq!(project.query("SELECT DISTINCT left(request, 7) FROM _wb_origins").await, ["removed"]);
}
