use waybill_core::{ErrorKind, LogicalType};
use waybill_testkit::read_table;

use crate::fixture::{Fixture, assert_explains, cells, request};

const SHOP: &str = "CREATE TABLE t (id INT, region TEXT, card TEXT);
    INSERT INTO t VALUES (1, 'EU', '4111'), (2, 'a;b)', '4222'), ('three', 'US', '4333');
    CREATE VIEW old AS SELECT id, region FROM t WHERE region <> \"US\"";

#[tokio::test]
async fn a_condition_chooses_the_rows_that_decide_the_type() {
    let db = Fixture::new(SHOP);
    for filter in [
        "region = 'EU' -- why",
        "\"region\" = 'EU' /* why */",
        "t.rowid = 1",
        "id = 1 OR id = 7",
        "region NOT IN ('a;b)', 'US')",
    ] {
        let contents = db.read_where("t", filter).await.unwrap();
        assert_eq!(cells(contents.column("id")), ["1"], "{filter}");
        assert_eq!(contents.shape.columns[0].ty, LogicalType::Int64);
        assert!(contents.origins[0].contains(filter));
    }
}

#[tokio::test]
async fn anything_but_one_whole_condition_is_refused() {
    let db = Fixture::new(SHOP);
    let cases = [
        ("id = 1;", "near \";\""),
        ("id = 1) OR (1", "near \")\""),
        ("id = 1) /*", "near \")\""),
        ("id = 1 /* open", "incomplete input"),
        ("id = 1 ORDER BY id", "near \"ORDER\""),
        ("id = :wanted", "parameters"),
        ("\"regoin\" = 'EU'", "no such column: \"regoin\""),
        ("", "syntax error"),
    ];
    for table in ["t", "old"] {
        for (filter, cause) in cases {
            let error = db.read_where(table, filter).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Usage, "{error}");
            assert_explains(&error, cause, "one condition");
        }
    }
}

#[tokio::test]
async fn a_view_may_have_strings_in_double_quotes() {
    let db = Fixture::new(SHOP);
    assert_eq!(cells(db.read_where("old", "old.id > 1").await.unwrap().column("id")), ["2"]);
    assert_eq!(cells(db.read("old").await.column("id")), ["1", "2"]);
}

#[tokio::test]
async fn an_excluded_column_is_never_asked_for() {
    let db = Fixture::new(SHOP);
    let mut request = request("t");
    request.settings.exclude.push("card".to_owned());
    let contents = read_table(&*db.source, &request).await.unwrap();
    assert_eq!(contents.origins, ["SELECT `id`, `region`, rowid FROM `t`"]);
    assert_eq!(contents.shape.withheld[0].name, "card");
}
