//! Values that Arrow cannot hold, rejects and origins, in DuckDB.

use arrow::array::{Int64Array, StringArray};
use waybill_core::{
    LogicalType,
    destination::RejectFilter,
    source::{OddValue, Oddity},
};
use waybill_engine::lanes_of;

use crate::support::{Project, Rows};

fn odd(row: usize, column: usize, oddity: Oddity, text: &'static str) -> OddValue {
    OddValue { row, column, oddity, text: text.into() }
}

fn prices(nan_rows: &[usize]) -> Rows {
    let prices: StringArray = (0..3).map(|row| (!nan_rows.contains(&row)).then_some("1.50")).collect();
    let mut rows = Rows::ids([1, 2, 3]).with("price", LogicalType::Decimal { precision: 5, scale: 2 }, prices);
    rows.odd_values = nan_rows.iter().map(|&row| odd(row, 1, Oddity::OutOfRange, "NaN")).collect();
    rows
}

#[tokio::test]
async fn infinite_times_arrive_as_such() {
    let project = Project::new();
    let types = [("d", LogicalType::Date), ("t", LogicalType::Timestamp), ("z", LogicalType::TimestampTz)];
    let mut rows =
        types.iter().fold(Rows::ids([1, 2, 3]), |rows, (name, ty)| rows.with(name, *ty, Int64Array::new_null(3)));
    for column in 1..=3 {
        rows.odd_values.push(odd(0, column, Oddity::Infinity, "infinity"));
        rows.odd_values.push(odd(1, column, Oddity::NegativeInfinity, "-infinity"));
    }
    project.source.set("t", rows);
    assert_eq!(project.sync().await.tables[0].rejected, 0);
    let expected = ["infinity|infinity|infinity", "-infinity|-infinity|-infinity", "NULL|NULL|NULL"];
    assert_eq!(project.query("SELECT d, t, z FROM shop_t ORDER BY id").await, expected);
}

#[tokio::test]
async fn a_reject_counts_on_every_run_until_it_is_accepted_or_mended() {
    let project = Project::new();
    project.source.set("t", prices(&[1]));
    for _ in 0..2 {
        assert_eq!(project.sync().await.tables[0].rejected, 1);
    }
    assert_eq!(project.query("SELECT id, price FROM shop_t ORDER BY id").await, ["1|1.50", "2|NULL", "3|1.50"]);
    assert_eq!(
        project.query("SELECT table_name, row_key, column_name, reason, value FROM _wb_rejects").await,
        [r#"shop_t|{"id":2}|price|the warehouse's decimal(5,2) cannot hold it|NaN"#]
    );

    let lanes = lanes_of(&project.pipeline.integration, &*project.destination).await.unwrap();
    let filter = RejectFilter { lanes: vec![lanes[0].lane.clone()], ..RejectFilter::default() };
    assert_eq!(project.destination.accept(&filter).await.unwrap(), 1);
    assert_eq!(project.sync().await.tables[0].rejected, 0);

    project.source.set("t", prices(&[1, 2]));
    assert_eq!(project.sync().await.tables[0].rejected, 1);
    assert_eq!(project.destination.rejects(&filter, 10).await.unwrap()[0].key.as_deref(), Some(r#"{"id":3}"#));

    project.source.set("t", prices(&[]));
    assert_eq!(project.sync().await.tables[0].rejected, 0);
    assert_eq!(project.query("SELECT count(*) FROM _wb_rejects").await, ["0"]);
}

#[tokio::test]
async fn every_row_names_its_origin() {
    let project = Project::new();
    project.source.set("t", Rows::ids([1, 2]));
    for _ in 0..2 {
        project.sync().await;
    }
    let origins = "SELECT t.id, o.source, o.source_table, o.request, o.run, o.read_at = t._wb_synced_at \
                   FROM shop_t t FULL JOIN _wb_origins o ON o.id = t._wb_origin ORDER BY 1";
    assert_eq!(project.query(origins).await, ["1|scripted:|t|row 0|run-1|true", "2|scripted:|t|row 1|run-1|true"]);
}

#[tokio::test]
async fn long_values_of_every_kind_arrive_whole_and_compressed() {
    let project = Project::new();
    let document = format!("\"{}\"", "long ".repeat(300_000));
    let types = [("t", LogicalType::Text), ("j", LogicalType::Json), ("b", LogicalType::Bytes)];
    let long = |rows: Rows, (name, ty): &(&str, _)| rows.with(name, *ty, StringArray::from(vec![document.as_str()]));
    project.source.set("t", types.iter().fold(Rows::ids([1]), long));
    project.sync().await;
    project.destination.close().await.unwrap();
    let lengths = "SELECT length(t), length(j::VARCHAR), octet_length(b) FROM shop_t";
    assert_eq!(project.query(lengths).await, ["1500002|1500002|1500002"]);
    let compressed =
        "SELECT column_name FROM pragma_storage_info('shop_t') WHERE compression = 'ZSTD' GROUP BY 1 ORDER BY 1";
    assert_eq!(project.query(compressed).await, ["b", "j", "t"]);
}

#[tokio::test]
async fn accepting_a_keyless_rows_reject_does_not_accept_another_rows() {
    let project = Project::new();
    let rows = |notes: &[&str]| {
        let price = LogicalType::Decimal { precision: 5, scale: 2 };
        let mut rows = Rows::default().with_text("note", notes).with("price", price, Int64Array::new_null(notes.len()));
        rows.odd_values = (0..notes.len()).map(|row| odd(row, 1, Oddity::OutOfRange, "NaN")).collect();
        rows
    };
    project.source.set("t", rows(&["x"]));
    project.sync().await;
    project.query("UPDATE _wb_rejects SET accepted = true").await;
    project.source.set("t", rows(&["x", "y"]));
    assert_eq!(project.sync().await.tables[0].rejected, 1);
}
