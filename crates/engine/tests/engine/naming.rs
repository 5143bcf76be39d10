//! Names in the warehouse.

use waybill_core::TableId;

use crate::support::{Project, Rows};

#[tokio::test]
async fn names_work_unquoted() {
    let mut project = Project::new();
    project.pipeline.integration.name = "Facebook_Ad".to_owned();
    project.source.set("campaigns", Rows::ids([1]).with_text("Unit \"Price\"; --", &["x"]));
    project.source.set_in(TableId { schema: Some("eu-sales".to_owned()), name: "it's".to_owned() }, Rows::ids([2]));
    project.sync().await;
    assert_eq!(project.query("SELECT Unit__Price_____ FROM Facebook_Ad_campaigns").await, ["x"]);
    assert_eq!(project.query("SELECT id FROM facebook_ad_eu_sales_it_s").await, ["2"]);
}

#[tokio::test]
async fn columns_whose_names_collide_all_arrive_and_never_move() {
    let project = Project::new();
    let named = |names: &[&str]| names.iter().fold(Rows::default(), |rows, name| rows.with_text(name, &[name]));
    let pairs = "SELECT name, value FROM (UNPIVOT (SELECT * EXCLUDE (_wb_scope, _wb_origin, _wb_synced_at) FROM shop_t) ON COLUMNS(*))";
    project.source.set("t", named(&["userId", "userid", "a-b", "a b", "%", "_wb_origin"]));
    project.sync().await;
    let first = project.query(pairs).await;
    assert_eq!(first.len(), 6, "{first:?}");

    project.source.set("t", named(&["a_b", "USERID", "_wb_origin", "%", "a b", "a-b", "userid", "userId"]));
    project.sync().await;
    let second = project.query(pairs).await;
    assert!(second.len() == 8 && first.iter().all(|pair| second.contains(pair)), "{first:?} became {second:?}");
}

#[tokio::test]
async fn tables_whose_names_collide_all_arrive_and_never_move() {
    let mut project = Project::new();
    project.source.set_in(TableId { schema: Some("a".to_owned()), name: "b".to_owned() }, Rows::ids([1]));
    project.sync().await;
    project.source.set("a_b", Rows::ids([2]));
    project.source.set("A_B", Rows::ids([3]));
    let mut tables: Vec<_> = project.sync().await.tables.into_iter().map(|table| table.table.unwrap()).collect();
    assert_eq!(tables[2].name, "shop_a_b");

    let mut other = Project::with_destination(project.destination.clone());
    other.pipeline.integration.name = "shop_a".to_owned();
    other.source.set("b", Rows::ids([4]));
    tables.extend(other.sync().await.tables[0].table.clone());
    for (table, id) in tables.iter().zip(["3", "2", "1", "4"]) {
        assert_eq!(project.query(&format!("SELECT id FROM {table}")).await, [id]);
    }

    // With no prefix, a source's table could otherwise take the name of one of Waybill's own.
    project.pipeline.integration.name = String::new();
    project.source.set("_wb_state", Rows::ids([5]));
    let report = project.sync().await;
    assert_eq!(project.query(&format!("SELECT id FROM {}", report.tables[1].table.as_ref().unwrap())).await, ["5"]);
}

#[tokio::test]
async fn two_sources_can_fill_two_schemas_under_one_name() {
    let mut project = Project::new();
    for (schema, id) in [("production", 1), ("staging", 2)] {
        project.pipeline.integration.schema = Some(schema.to_owned());
        *project.source.address.lock().unwrap() = schema.to_owned();
        project.source.set("t", Rows::ids([id]));
        project.sync().await;
    }
    assert_eq!(project.query("SELECT p.id, s.id FROM production.shop_t p, staging.shop_t s").await, ["1|2"]);
}
