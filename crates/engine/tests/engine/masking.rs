//! Columns that come to be hashed or left out when the table already has their values.

use arrow::array::Int64Array;
use waybill_core::{LogicalType, settings::Mode};
use waybill_engine::HashKey;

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
    assert!(only_error(&project.try_sync().await.unwrap()).to_string().contains("If it was renamed"));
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
