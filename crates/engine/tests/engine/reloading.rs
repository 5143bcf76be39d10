//! What a reload does to a table that the source, or a user, has changed.

use arrow::array::{Int32Array, Int64Array, StringArray};
use waybill_core::{LogicalType, settings::Naming};

use crate::support::{Project, Rows, only_error};

const COLUMNS: &str = "SELECT column_name, data_type FROM duckdb_columns() \
                       WHERE table_name = 'shop_t' AND column_name NOT LIKE '\\_wb%' ESCAPE '\\' ORDER BY 1";

fn numbers(ty: LogicalType, value: i64) -> Rows {
    Rows::ids([1]).with("v", ty, Int64Array::from(vec![value]))
}

#[tokio::test]
async fn views_indexes_and_comments_survive_a_reload_that_widens_a_column() {
    let project = Project::new();
    project.source.set("t", numbers(LogicalType::Int32, 1));
    project.sync().await;
    project
        .query(
            "CREATE VIEW report AS SELECT v FROM shop_t; CREATE UNIQUE INDEX by_v ON shop_t (v); \
             COMMENT ON TABLE shop_t IS 'it''s mine'; COMMENT ON COLUMN shop_t.v IS 'so is this'",
        )
        .await;
    project.source.set("t", numbers(LogicalType::Int64, 1 << 40));
    project.sync().await;
    assert_eq!(project.query("FROM report").await, ["1099511627776"]);
    assert_eq!(project.query("SELECT index_name FROM duckdb_indexes()").await, ["by_v"]);
    assert_eq!(project.query("SELECT comment FROM duckdb_tables() WHERE table_name = 'shop_t'").await, ["it's mine"]);
    assert_eq!(
        project.query("SELECT comment FROM duckdb_columns() WHERE column_name = 'v' AND table_name = 'shop_t'").await,
        ["so is this"]
    );
}

#[tokio::test]
async fn a_constraint_survives_too() {
    let project = Project::new();
    project.source.set("t", numbers(LogicalType::Int32, 1));
    project.sync().await;
    project.query("ALTER TABLE shop_t ADD PRIMARY KEY (id)").await;
    for _ in 0..2 {
        project.source.set("t", numbers(LogicalType::Int64, 1 << 40).with_text("new", &["x"]));
        project.sync().await;
        assert_eq!(project.query("SELECT id, v, new FROM shop_t").await, ["1|1099511627776|x"]);
    }
    assert_eq!(
        project.query("SELECT has_primary_key FROM duckdb_tables() WHERE table_name = 'shop_t'").await,
        ["true"]
    );
}

#[tokio::test]
async fn a_type_never_narrows_until_a_resync() {
    let mut project = Project::new();
    let decimal = LogicalType::Decimal { precision: 21, scale: 1 };
    let steps = [
        (numbers(LogicalType::Int64, 9_007_199_254_740_993), "BIGINT", "9007199254740993"),
        (numbers(LogicalType::Int16, 7), "BIGINT", "7"),
        (Rows::ids([1]).with("v", decimal, StringArray::from(vec!["2.5"])), "DECIMAL(21,1)", "2.5"),
        (numbers(LogicalType::Int32, 8), "DECIMAL(21,1)", "8.0"),
        (Rows::ids([1]).with_text("v", &["n/a"]), "VARCHAR", "n/a"),
        (numbers(LogicalType::Int32, 9), "VARCHAR", "9"),
    ];
    for (rows, ty, value) in steps {
        project.source.set("t", rows);
        project.sync().await;
        assert_eq!(project.query("SELECT typeof(v), v FROM shop_t").await, [format!("{ty}|{value}")]);
    }
    project.options.resync = true;
    project.sync().await;
    assert_eq!(project.query("SELECT typeof(v), v FROM shop_t").await, ["INTEGER|9"]);
}

#[tokio::test]
async fn columns_that_the_source_dropped_or_a_user_added_keep_their_values() {
    let project = Project::new();
    project.source.set(
        "t",
        Rows::default().with("id", LogicalType::Int32, Int32Array::from(vec![1, 2])).with_text("old", &["a", "b"]),
    );
    project.sync().await;
    project.query("ALTER TABLE shop_t ADD COLUMN mine INTEGER[]; UPDATE shop_t SET mine = [id]").await;
    project.source.set("t", Rows::ids([2, 3]));
    for _ in 0..2 {
        project.sync().await;
        assert_eq!(project.query("SELECT id, old, mine FROM shop_t ORDER BY id").await, ["2|b|[2]", "3|NULL|NULL"]);
    }
}

#[tokio::test]
async fn a_users_column_in_a_keyless_table_stays_with_its_row() {
    let project = Project::new();
    project.source.set("t", Rows::default().with_text("v", &["a", "b"]));
    project.sync().await;
    project.query("ALTER TABLE shop_t ADD COLUMN mine TEXT; UPDATE shop_t SET mine = upper(v)").await;
    project.source.set("t", Rows::default().with_text("v", &["c", "a"]));
    project.sync().await;
    assert_eq!(project.query("SELECT v, mine FROM shop_t ORDER BY v").await, ["a|A", "c|NULL"]);
}

#[tokio::test]
async fn a_column_that_is_excluded_later_leaves_the_table() {
    for constraint in ["SELECT 1", "ALTER TABLE shop_t ALTER id SET NOT NULL"] {
        let mut project = Project::new();
        project.source.set("t", Rows::ids([1]).with_text("card", &["4111"]));
        project.sync().await;
        project.query(constraint).await;
        project.pipeline.integration.selection.defaults.exclude = vec!["card".to_owned()];
        project.sync().await;
        assert_eq!(project.query(COLUMNS).await, ["id|BIGINT"]);
    }
}

#[tokio::test]
async fn a_table_that_was_dropped_or_whose_state_was_deleted_is_copied_again() {
    let project = Project::new();
    project.source.set("t", Rows::ids([1]));
    project.sync().await;
    for damage in ["DROP TABLE shop_t", "DELETE FROM shop_t", "DELETE FROM _wb_state", "DROP TABLE _wb_state"] {
        project.query(damage).await;
        project.sync().await;
        assert_eq!(project.query("SELECT id FROM shop_t").await, ["1"], "{damage}");
    }
}

#[tokio::test]
async fn a_table_that_waybill_did_not_create_is_not_touched() {
    let users = [
        "CREATE TABLE SHOP_T AS SELECT 7 AS id",
        "CREATE VIEW shop_t AS SELECT 7 AS id",
        "CREATE TABLE shop_t AS SELECT * REPLACE (7 AS id) FROM shop_other",
    ];
    for statement in users {
        let mut project = Project::new();
        project.source.set("other", Rows::ids([1]));
        project.sync().await;
        project.query(statement).await;
        project.source.set("t", Rows::ids([1]));
        project.options.resync = true;
        let error = only_error(&project.try_sync().await.unwrap());
        assert!(error.message().contains("shop_t that Waybill did not create"), "{error}");
        assert_eq!(project.query("SELECT id FROM shop_t").await, ["7"]);
    }
}

#[tokio::test]
async fn another_source_is_refused_until_a_resync_adopts_it() {
    let mut project = Project::new();
    project.source.set("t", Rows::ids([1]));
    project.sync().await;
    *project.source.address.lock().unwrap() = "staging".to_owned();
    project.source.set("t", Rows::ids([2]));
    assert!(project.try_sync().await.unwrap_err().message().contains("filled from another source"));
    project.extract().await;
    assert!(format!("{:?}", project.load().await).contains("filled from another source"));
    assert_eq!(project.query("SELECT id FROM shop_t").await, ["1"]);

    project.options.resync = true;
    project.sync().await;
    project.options.resync = false;
    project.sync().await;
    assert_eq!(project.query("SELECT id, (SELECT source FROM _wb_origins) FROM shop_t").await, ["2|scripted:staging"]);
}

/// The file is `shop.duckdb`, so DuckDB itself finds `shop.t` ambiguous.
#[tokio::test]
async fn a_schema_named_like_the_file_reloads_with_its_index() {
    let mut project = Project::new();
    project.pipeline.integration.naming = Naming::Schema;
    project.source.set("t", Rows::ids([1]));
    project.sync().await;
    project.query("CREATE INDEX by_id ON shop.shop.t (id)").await;
    project.sync().await;
    assert_eq!(
        project.query("SELECT id, (SELECT index_name FROM duckdb_indexes()) FROM shop.shop.t").await,
        ["1|by_id"]
    );
}

#[tokio::test]
async fn state_from_a_newer_waybill_is_refused() {
    let project = Project::new();
    project.source.set("t", Rows::ids([1]));
    project.sync().await;
    project.query("UPDATE _wb_state SET format_version = 2").await;
    assert_eq!(project.try_sync().await.unwrap_err().remedy(), Some("Upgrade Waybill."));
}

#[tokio::test]
async fn a_users_column_is_never_overwritten_by_a_new_one_of_the_source() {
    let project = Project::new();
    project.source.set("t", Rows::ids([1]));
    project.sync().await;
    project.query("ALTER TABLE shop_t ADD COLUMN note TEXT DEFAULT 'work'").await;
    project.source.set("t", Rows::ids([1]).with_text("Note", &["theirs"]));
    for _ in 0..2 {
        assert!(only_error(&project.try_sync().await.unwrap()).message().contains("new column `note`"));
    }
    project.query("ALTER TABLE shop_t RENAME note TO mine").await;
    project.sync().await;
    assert_eq!(project.query("SELECT mine, note FROM shop_t").await, ["work|theirs"]);
}

#[tokio::test]
async fn a_users_column_follows_a_key_that_changes_type_and_gives_new_rows_its_default() {
    let project = Project::new();
    project.source.set("t", Rows::ids([1]));
    project.sync().await;
    project.query("ALTER TABLE shop_t ADD COLUMN mine TEXT DEFAULT 'new'; UPDATE shop_t SET mine = 'work'").await;
    let decimal = LogicalType::Decimal { precision: 22, scale: 2 };
    project.source.set("t", Rows::default().with("id", decimal, Int64Array::from(vec![1, 2])));
    project.sync().await;
    assert_eq!(project.query("SELECT id, mine FROM shop_t ORDER BY id").await, ["1.00|work", "2.00|new"]);
}

#[tokio::test]
async fn rows_that_a_user_copied_do_not_mix_up_their_values() {
    let project = Project::new();
    project.source.set("t", Rows::ids([1]).with_text("v", &["a"]));
    project.sync().await;
    project.query("ALTER TABLE shop_t ADD mine TEXT DEFAULT 'work'").await;
    project.query("INSERT INTO shop_t (id, v, mine) VALUES (1, 'b', 'stray')").await;
    project.sync().await;
    assert_eq!(project.query("SELECT id, v, mine FROM shop_t").await, ["1|a|work"]);
}

#[tokio::test]
async fn a_list_of_columns_also_leaves_out_one_that_the_source_has_dropped() {
    let mut project = Project::new();
    project.source.set("t", Rows::ids([1]).with_text("ssn", &["123"]));
    project.sync().await;
    project.source.set("t", Rows::ids([1]));
    project.pipeline.integration.selection.defaults.columns = Some(vec!["id".to_owned()]);
    project.sync().await;
    assert_eq!(project.query(COLUMNS).await, ["id|BIGINT"]);
}
