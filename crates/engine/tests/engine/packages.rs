//! Packages between the steps: damaged, outdated, and over the budget.

use std::{fs, path::Path};

use waybill_core::settings::TableSettings;
use waybill_engine::Outcome;

use crate::support::{Project, Rows, TINY_BUDGET};

fn edit(file: &Path, change: impl FnOnce(Vec<u8>) -> Vec<u8>) {
    fs::write(file, change(fs::read(file).unwrap())).unwrap();
}

fn failure(outcomes: Vec<Outcome>) -> String {
    match &outcomes[..] {
        [Outcome::Failed(error)] if error.remedy().is_some() => error.to_string(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn damage_of_any_kind_is_named_and_changes_nothing() {
    type Damage = fn(&Path);
    let flip: Damage =
        |file| edit(file, |bytes| bytes.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == 20)).collect());
    let cut: Damage = |file| edit(file, |bytes| bytes[..bytes.len() / 2].to_vec());
    let rename_column: Damage =
        |file| edit(file, |bytes| String::from_utf8(bytes).unwrap().replace("\"id\",", "\"ie\",").into());
    let delete: Damage = |file| fs::remove_file(file).unwrap();
    let cases = [
        (".parquet", flip, "does not match its checksum"),
        (".parquet", cut, "does not match its checksum"),
        (".parquet", delete, "is missing"),
        ("/1.json", cut, "manifest cannot be read"),
        ("/3.json", cut, "manifest cannot be read"),
        ("/2.json", rename_column, "manifest was changed"),
        ("/1.json", delete, "is missing"),
        ("/2.json", delete, "is missing"),
        ("/3.json", delete, "did not finish"),
    ];
    for (suffix, damage, cause) in cases {
        let mut project = Project::new();
        project.source.set("t", Rows::ids([1]));
        project.sync().await;
        project.source.set("t", Rows::ids([2, 3]));
        project.extract().await;
        damage(project.files(suffix).last().unwrap());

        let error = failure(project.load().await);
        assert!(error.contains(cause), "{suffix}: {error}");
        assert_eq!(project.query("SELECT id FROM shop_t").await, ["1"]);
        project.sync().await;
        assert_eq!(project.query("SELECT id FROM shop_t ORDER BY id").await, ["2", "3"]);
    }
}

#[tokio::test]
async fn a_package_from_a_newer_waybill_is_refused() {
    let mut project = Project::new();
    project.source.set("t", Rows::ids([]));
    project.extract().await;
    edit(&project.files(".json")[0], |bytes| {
        String::from_utf8(bytes).unwrap().replace("\"format\": 1", "\"format\": 2").into()
    });
    assert!(failure(project.load().await).contains("from a newer Waybill"));
}

#[tokio::test]
async fn a_load_does_not_bring_in_what_was_left_out_since_the_extraction() {
    let mut project = Project::new();
    project.source.set("t", Rows::ids([1]).with_text("card", &["4111"]));
    project.source.set("secrets", Rows::ids([1]));
    project.extract().await;
    project.pipeline.integration.selection.patterns = vec!["!secrets".to_owned()];
    project.pipeline.integration.selection.defaults.exclude = vec!["card".to_owned()];
    assert!(failure(project.load().await).contains("extracted with other settings"));
    assert_eq!(project.query("SELECT count(*) FROM duckdb_tables() WHERE table_name LIKE 'shop%'").await, ["0"]);
}

#[tokio::test]
async fn loaded_packages_are_kept_for_a_week_within_the_budget() {
    let mut project = Project::new();
    project.source.set("t", Rows::ids([1]));
    project.sync().await;
    let eight_days_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(8 * 86_400);
    for file in project.files("") {
        fs::File::open(file).unwrap().set_modified(eight_days_ago).unwrap();
    }
    project.sync().await;
    project.sync().await;
    assert_eq!(project.files(".json").len(), 2);

    project.pipeline.disk_budget = TINY_BUDGET;
    project.sync().await;
    assert_eq!(project.files("").len(), 0);
}

#[tokio::test]
async fn only_the_newest_copy_waits_whatever_the_budget() {
    let mut project = Project::new();
    for id in [1, 2] {
        project.source.set("t", Rows::ids([id]));
        project.extract().await;
    }
    assert_eq!(project.files(".parquet").len(), 1);
    project.load().await;
    assert_eq!(project.query("SELECT id FROM shop_t").await, ["2"]);
}

#[tokio::test]
async fn a_load_does_not_publish_a_part_of_a_table_once_all_of_it_is_wanted() {
    for (filter, exclude) in [(Some("id = 1".to_owned()), vec![]), (None, vec!["card".to_owned()])] {
        let mut project = Project::new();
        project.source.set("t", Rows::ids([1]).with_text("card", &["4111"]));
        project.pipeline.integration.selection.defaults = TableSettings { filter, exclude, ..TableSettings::default() };
        project.extract().await;
        project.pipeline.integration.selection.defaults = TableSettings::default();
        assert!(failure(project.load().await).contains("extracted with other settings"));
        project.options.as_extracted = true;
        assert!(matches!(project.load().await[..], [Outcome::Loaded { rows: 1, .. }]));
    }
}

#[tokio::test]
async fn the_packages_of_a_resync_adopt_nothing_in_a_later_run() {
    let (production, mut staging) = (Project::new(), Project::new());
    production.source.set("t", Rows::ids([1]));
    production.sync().await;
    *staging.source.address.lock().unwrap() = "staging".to_owned();
    staging.source.set("t", Rows::ids([2]));
    staging.options.resync = true;
    staging.sync().await;
    (staging.destination, staging.pipeline.run) = (production.destination.clone(), "run-2".to_owned());
    assert!(failure(staging.load().await).contains("filled from another source"));
}
