use waybill_core::{ErrorKind, Source};
use waybill_testkit::read_table;

use crate::support::*;

#[tokio::test]
async fn a_condition_applies_to_every_slice() {
    let database = database(&(numbered(900) + "CREATE TABLE wanted AS SELECT 300 AS last"));
    let source = source(&database.url()).with_slice_pages(2);
    for filter in [
        "id = 1 OR t.id <= 300",
        "id <= 300 -- the first ones",
        "id <= 300;\r\n",
        "id <= (SELECT last FROM wanted) AND pad <> ');--'",
    ] {
        let reading = Whole::open(&source, &filtered("t", filter)).await;
        assert_ids(&reading.read_at_once().await.unwrap(), 300);
    }
}

#[tokio::test]
async fn what_is_not_one_condition_is_refused() {
    let database = database(&numbered(10));
    let source = source(&database.url());
    for filter in
        ["id = 1) OR (id = 2", "true; SELECT 1", "true; -- x", "true LIMIT 1", "true /*", "idd = 1", "id", "", "\0"]
    {
        let problems = source.check(&[request("t"), filtered("t", filter)]).await.unwrap();
        let error = read_table(&source, &filtered("t", filter)).await.unwrap_err();
        assert_says(&error, &["`where`"]);
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert_eq!(problems, [(request("t").table, error)]);
    }
}

#[tokio::test]
async fn a_condition_cannot_write() {
    let database = database(&(numbered(10) + "CREATE SEQUENCE s"));
    let error = read_table(&source(&database.url()), &filtered("t", "nextval('s') > 0")).await.unwrap_err();
    assert!(error.message().contains("read-only"), "{error}");
}

#[tokio::test]
async fn an_error_on_a_row_does_not_quote_it() {
    let database = database("CREATE TABLE t AS SELECT 'private' AS v");
    let error = read_table(&source(&database.url()), &filtered("t", "v::int > 0")).await.unwrap_err();
    assert!(error.message().contains("22P02") && !error.to_string().contains("private"), "{error}");
}
