//! A key must be unique as its values travel.

use waybill_core::settings::Mode;

use crate::{
    fixture::{Fixture, assert_explains},
    follower::{Follower, Read},
};

/// Each is a key column's type, and two values that SQLite tells apart and that travel as one.
const TWINS: [(&str, &str, &str); 5] = [
    ("INT", "NULL", "NULL"),
    ("TEXT", "CAST(x'e9' AS TEXT)", "CAST(x'e8' AS TEXT)"),
    ("TEXT", "NULL", "CAST(x'e9' AS TEXT)"),
    ("DATETIME", "'2024-02-29'", "'2024-02-29T00:00'"),
    ("TIMESTAMPTZ", "'2024-02-29 00:00:00+00'", "'2024-02-29 00:00:00.0Z'"),
];

fn keyed_by(declaration: &str, first: &str) -> Fixture {
    Fixture::new(&format!(
        "CREATE TABLE t (a INT, b {declaration}, at INT, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, {first}, 1)"
    ))
}

#[tokio::test]
async fn a_primary_key_that_repeats_is_dropped_until_it_is_mended() {
    for (declaration, first, second) in TWINS {
        let db = keyed_by(declaration, first);
        let mut copy = Follower::new(&db, "t");
        copy.after(&format!("INSERT INTO t VALUES (2, {second}, 2)")).await;
        assert_eq!(copy.shape().key, ["a", "b"], "{first}");

        copy.after(&format!("INSERT INTO t VALUES (1, {second}, 3)")).await;
        assert_eq!(copy.sync().await, Read::some(&[]));
        assert_eq!((copy.shape().key.len(), copy.shape().is_key_enforced, copy.rows().len()), (0, false, 3), "{first}");

        copy.after("DELETE FROM t WHERE at = 3").await;
        assert_eq!(copy.shape().key, ["a", "b"], "{first}");
    }
}

#[tokio::test]
async fn a_key_with_a_null_is_kept_and_not_vouched_for() {
    for (value, is_enforced) in [("'x'", true), ("NULL", false), ("CAST(x'e9' AS TEXT)", false)] {
        let shape = keyed_by("TEXT", value).read("t").await.shape;
        assert_eq!((shape.key.len(), shape.is_key_enforced), (2, is_enforced), "{value}");
    }
}

#[tokio::test]
async fn numbers_and_text_that_look_alike_stay_two_keys() {
    let db = Fixture::new("CREATE TABLE t (k PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    let mut copy = Follower::new(&db, "t");
    copy.after("INSERT INTO t VALUES ('a')").await;
    assert_eq!(copy.after("INSERT INTO t VALUES ('1')").await, Read::all(&["'1'", "'a'", "1", "2"]));
    assert!(copy.shape().is_key_enforced);
}

#[tokio::test]
async fn a_real_with_the_digits_of_an_integer_repeats_a_key() {
    let values = "(1152921504606847000), (1152921504606846976.0)";
    let contents =
        Fixture::new(&format!("CREATE TABLE t (k PRIMARY KEY); INSERT INTO t VALUES {values}")).read("t").await;
    assert_eq!((contents.rows, contents.shape.key.len()), (2, 0));
}

#[tokio::test]
async fn a_cursor_never_lets_a_row_take_the_place_of_its_twin() {
    for (declaration, first, second) in TWINS {
        let db = keyed_by(declaration, first);
        let (mut mirror, mut append) = (Follower::by(&db, &["at"]), Follower::by(&db, &["at"]));
        append.request.settings.mode = Mode::Append;
        mirror.after(&format!("INSERT INTO t VALUES (2, {first}, 2)")).await;
        append.sync().await;

        db.write(&format!("INSERT INTO t VALUES (1, {second}, 3)"));
        assert_explains(&mirror.try_sync().await.unwrap_err(), "the key (a, b) is not unique", "`key`");
        assert!(matches!(append.sync().await, Read::All(rows) if rows.len() == 3));
        assert!(matches!(append.sync().await, Read::Some(rows) if rows.len() == 1));
        assert!(append.shape().key.is_empty());
    }
}

#[tokio::test]
async fn a_cursor_checks_the_users_key_against_the_rows_that_it_skips() {
    for twin in ["'a'", "NULL"] {
        let db = Fixture::new(
            "CREATE TABLE t (k TEXT COLLATE NOCASE, at INT); INSERT INTO t VALUES ('a', 1), (NULL, 1), ('b', 2)",
        );
        let mut copy = Follower::by(&db, &["at"]);
        copy.request.settings.key = Some(vec!["k".into()]);
        copy.sync().await;
        assert_eq!(copy.after("INSERT INTO t VALUES ('A', 3)").await, Read::some(&["A|3", "b|2"]));
        db.write(&format!("INSERT INTO t VALUES ({twin}, 4)"));
        assert_explains(&copy.try_sync().await.unwrap_err(), "the key (k) is not unique", "`key`");
    }
}
