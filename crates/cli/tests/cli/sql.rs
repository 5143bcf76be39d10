use serde_json::json;

use crate::support::{Ran, Scratch};

fn sql(query: &str, flags: &[&str]) -> Ran {
    let scratch = Scratch::new();
    scratch.run(&["sql", "CREATE TABLE t (id INTEGER)"]).exits(0);
    scratch.run(&[&["sql", query], flags].concat())
}

#[test]
fn a_table_aligns_numbers_and_shows_null() {
    let ran = sql("FROM (VALUES (1, 'a'), (200, NULL), (3, '')) AS t(n, text)", &[]).exits(0);
    assert_eq!(ran.stdout, "  n  text\n──────────\n  1  a\n200  NULL\n  3\n(3 rows)\n");
}

#[test]
fn a_long_table_has_every_row() {
    let ran = sql("SELECT 'row' AS r FROM range(2500)", &[]).exits(0).prints("(2,500 rows)");
    assert_eq!(ran.stdout.lines().filter(|line| *line == "row").count(), 2500);
}

#[test]
fn csv_tells_null_from_empty_text() {
    let ran = sql("SELECT NULL AS a, '' AS b, 'x,\"y\"' || chr(10) AS \"c,d\", -1.50 AS e", &["--format", "csv"]);
    assert_eq!(ran.exits(0).stdout, "a,b,\"c,d\",e\n,\"\",\"x,\"\"y\"\"\n\",-1.50\n");
    assert_eq!(sql("FROM t", &["--format", "csv"]).stdout, "id\n");
}

#[test]
fn csv_keeps_a_formula_from_running_and_says_so() {
    let query = "SELECT '=1+1' AS a, '@SUM(A1)' AS b, '-infinity' AS c, '+1 (555) 0100' AS d";
    let guarded = sql(query, &["--format", "csv"]).exits(0).says("warning: put a ' before 2 values");
    guarded.prints("\n\"'=1+1\",\"'@SUM(A1)\",-infinity,+1 (555) 0100\n");
    sql(query, &["--format", "csv", "--raw"]).prints("\n=1+1,@SUM(A1),-infinity");
}

#[test]
fn json_keeps_every_digit() {
    let nines = "9".repeat(38);
    let query = format!("SELECT {nines}::DECIMAL(38,0) AS n, '{{\"m\": 1.{nines}}}'::JSON AS j");
    let expected = format!("[\n  {{\"n\": {nines}, \"j\": {{\"m\": 1.{nines}}}}}\n]\n");
    assert_eq!(sql(&query, &["--format", "json"]).exits(0).stdout, expected);
}

#[test]
fn json_is_valid_whatever_the_values() {
    let query = "SELECT 'inf'::DOUBLE AS a, NULL AS b, '' AS c, true AS d, '1' AS e, 2 AS e";
    assert_eq!(
        sql(query, &["--json"]).json(),
        json!([{"a": "inf", "b": null, "c": "", "d": true, "e": "1", "e_1": 2}])
    );
    assert_eq!(sql("FROM t", &["--json"]).json(), json!([]));
}

#[test]
fn a_wrong_query_gives_only_an_error() {
    let ran = sql("FROM missing", &["--format", "csv"]).says("missing");
    assert!(ran.stdout.is_empty() && ran.errors().len() == 1 && ran.code != Some(0), "{ran}");
    assert_eq!(sql("FROM missing", &["--json"]).json()["status"], "failed");
    sql("SELECT 1", &["--json", "--format", "csv"]).fails_once(2, "different things");
}
