//! The method `auto`.

use std::collections::BTreeSet;

use waybill_core::{
    LogicalType,
    source::{Checkpoint, Continuity, MOST_SCOPES, NO_SCOPE, Wanted},
};
use waybill_testkit::{Collector, read_slices, read_table};

use crate::{
    fixture::{Fixture, cells, numbers, request},
    follower::{Follower, Read},
};

#[tokio::test]
async fn only_the_rows_that_changed_are_read_again() {
    for (table, name) in [
        ("t (id INTEGER PRIMARY KEY, v TEXT)", "t"),
        ("t (id INT, v TEXT)", "t"),
        ("t (id INT PRIMARY KEY, v TEXT) WITHOUT ROWID", "t"),
        ("t (id INT, v TEXT); CREATE VIEW w AS SELECT * FROM t", "w"),
    ] {
        let db =
            Fixture::new(&format!("CREATE TABLE {table}; {} INSERT INTO t SELECT n, 'a' FROM numbers", numbers(9)));
        let mut copy = Follower::new(&db, name);
        copy.sync().await;
        assert_eq!(copy.digests.len(), 9, "{table}");
        assert_eq!(copy.sync().await, Read::some(&[]));
        let changes = "UPDATE t SET v = 'b' WHERE id = 2; DELETE FROM t WHERE id > 3; INSERT INTO t VALUES (20, NULL)";
        assert_eq!(copy.after(changes).await, Read::some(&["20|NULL", "2|b"]), "{table}");
        assert_eq!(copy.rows(), ["1|a", "20|NULL", "2|b", "3|a"]);
    }
}

#[tokio::test]
async fn a_digest_tells_storage_classes_and_the_borders_of_values() {
    let db = Fixture::new("CREATE TABLE t (a, b); INSERT INTO t VALUES (NULL, NULL)");
    let rows = [
        "NULL, ''",
        "'', NULL",
        "x'', NULL",
        "0, NULL",
        "0.0, NULL",
        "-0.0, NULL",
        "'0', NULL",
        "x'30', NULL",
        "'ab', 'c'",
        "'a', 'bc'",
        "'c', 'ab'",
    ];
    let mut digests = BTreeSet::new();
    for row in rows {
        db.write(&format!("UPDATE t SET (a, b) = ({row})"));
        digests.extend(db.read("t").await.digests.into_values());
    }
    assert_eq!(digests.len(), rows.len());
}

#[tokio::test]
async fn what_is_not_chosen_is_no_change() {
    let db = Fixture::new("CREATE TABLE t (id INT, v INT, card TEXT); INSERT INTO t VALUES (1, 1, 'a'), (2, 9, 'b')");
    let mut copy = Follower::new(&db, "t");
    (copy.request.settings.exclude, copy.request.settings.filter) = (vec!["card".into()], Some("v < 5".into()));
    copy.sync().await;
    assert_eq!(copy.after("UPDATE t SET card = 'c'; UPDATE t SET v = 8 WHERE id = 2").await, Read::some(&[]));
    assert_eq!(copy.after("UPDATE t SET v = 9 - v").await, Read::some(&["2|1"]));
    assert_eq!(copy.rows(), ["2|1"]);
}

#[tokio::test]
async fn every_rowid_has_a_scope_whatever_the_columns_are_called() {
    let ids = [i64::MIN, -1, 0, 1, i64::MAX - 1, i64::MAX].map(|id| format!("({id}, 0, 0, 0)")).join(", ");
    for names in ["a, b, c", "rowid, OID, c", "rowid, oid, _rowid_"] {
        let db = Fixture::new(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY, {names}); INSERT INTO t VALUES {ids}"));
        let mut copy = Follower::new(&db, "t");
        copy.sync().await;
        assert_eq!(copy.rows().len(), 6);
        assert!(copy.digests.len() >= 5 && !copy.digests.contains_key(&NO_SCOPE), "{names}");
        copy.after(&format!("UPDATE t SET ({names}) = (1, 1, 1)")).await;
        assert!(copy.rows().iter().all(|row| row.ends_with("|1|1|1")));
    }
}

#[tokio::test]
async fn a_scope_gives_away_no_hashed_or_excluded_value() {
    for (tail, hash, exclude) in [("", &["id"][..], &[][..]), ("", &[], &["id"]), ("WITHOUT ROWID", &["id"], &[])] {
        let db =
            Fixture::new(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY, v) {tail}; INSERT INTO t VALUES (1, 0)"));
        let mut request = request("t");
        [request.settings.hash, request.settings.exclude] =
            [hash, exclude].map(|names| names.iter().map(ToString::to_string).collect());
        let before = read_table(&*db.source, &request).await.unwrap().scopes;
        db.write("UPDATE t SET id = 123456789");
        assert_eq!(read_table(&*db.source, &request).await.unwrap().scopes, before);
    }
}

#[tokio::test]
async fn scopes_widen_when_they_are_too_many_and_not_for_an_outlier() {
    let db = Fixture::new(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES ({})", i64::MAX));
    let mut copy = Follower::new(&db, "t");
    copy.sync().await;
    let grown = copy.after(&format!("{} INSERT INTO t SELECT n FROM numbers", numbers(MOST_SCOPES as u64))).await;
    assert!(matches!(grown, Read::All(rows) if rows.len() == MOST_SCOPES + 1));
    assert!((MOST_SCOPES / 8..=MOST_SCOPES / 4).contains(&copy.digests.len()), "{}", copy.digests.len());
    assert_eq!(copy.after("DELETE FROM t WHERE id = 9").await, Read::some(&["10", "11", "12", "13", "14", "15", "8"]));
}

/// Rows of a megabyte, made by a generated column so that the file stays small.
fn large_table() -> Fixture {
    Fixture::new(&format!(
        "PRAGMA journal_mode = WAL; CREATE TABLE t (id INTEGER PRIMARY KEY, v INT, padding BLOB AS (zeroblob(1000000)));
         {} INSERT INTO t SELECT n * n, 0 FROM numbers",
        numbers(70)
    ))
}

#[tokio::test]
async fn a_large_table_comes_in_slices_of_one_moment_in_any_order() {
    let db = large_table();
    let mut reading = db.source.open(&request("t"), None).await.unwrap();
    db.write("UPDATE t SET v = 1");
    assert_eq!(reading.choose(Wanted::All).await.unwrap(), 2);
    let mut collector = Collector::new(reading.shape());
    let (second, first) =
        (reading.read(1, &mut collector).await.unwrap(), reading.read(0, &mut collector).await.unwrap());
    assert!(first.keys().last() < second.keys().next());
    assert_eq!(first.len() + second.len(), 70);
    assert_eq!(cells(collector.finish().column("v")), ["0"; 70]);
}

#[tokio::test]
async fn a_first_copy_goes_on_from_its_finished_slices() {
    let db = large_table();
    let mut reading = db.source.open(&request("t"), None).await.unwrap();
    reading.choose(Wanted::All).await.unwrap();
    let finished = reading.read(0, &mut Collector::new(reading.shape())).await.unwrap();
    let checkpoint = reading.checkpoint();
    drop(reading);

    db.write("UPDATE t SET v = 1 WHERE id IN (4, 16)");
    let mut reading = db.source.open(&request("t"), Some(&checkpoint)).await.unwrap();
    assert!(reading.continuity().digests);
    let mut digests = reading.digests().await.unwrap();
    digests.retain(|scope, digest| finished.get(scope) != Some(digest));
    db.write("DELETE FROM t");
    let rest = read_slices(&mut *reading, Wanted::Scopes(digests.keys().copied().collect())).await.unwrap();
    let expected: Vec<_> = [2, 4].into_iter().chain(36..=70).map(|n| (n * n).to_string()).collect();
    assert_eq!((cells(rest.column("id")), rest.digests), (expected, digests));
}

#[tokio::test]
async fn a_new_columns_default_reaches_the_old_rows() {
    let db = Fixture::new("CREATE TABLE t (id INTEGER PRIMARY KEY, at INT); INSERT INTO t VALUES (1, 1), (2, 2)");
    let mut copies = [Follower::new(&db, "t"), Follower::by(&db, &["at"])];
    let again = "ALTER TABLE t DROP c; ALTER TABLE t ADD c INT NOT NULL DEFAULT 8";
    for (change, expected) in [
        ("", ["1|1", "2|2"]),
        ("ALTER TABLE t ADD c INT NOT NULL DEFAULT 7", ["1|1|7", "2|2|7"]),
        (again, ["1|1|8", "2|2|8"]),
    ] {
        db.write(change);
        for copy in &mut copies {
            copy.sync().await;
            assert_eq!(copy.rows(), expected);
        }
    }
}

#[tokio::test]
async fn a_type_widens_and_never_narrows() {
    let wide = LogicalType::Decimal { precision: 38, scale: 18 };
    let steps = [
        ("9007199254740993", LogicalType::Int64, "9007199254740993"),
        ("2.5", wide, "2.500000000000000000"),
        ("'n/a'", LogicalType::Text, "n/a"),
        ("NULL", LogicalType::Text, "NULL"),
        ("1", LogicalType::Text, "1"),
    ];
    let db = Fixture::new("CREATE TABLE t (id INTEGER PRIMARY KEY, at INT, v INT); INSERT INTO t VALUES (1, 1, 0)");
    let mut copies = [Follower::new(&db, "t"), Follower::by(&db, &["at"])];
    for (literal, ty, cell) in steps {
        db.write(&format!("UPDATE t SET v = {literal}"));
        for copy in &mut copies {
            let (Read::All(rows) | Read::Some(rows)) = copy.sync().await;
            assert_eq!((copy.shape().columns[2].ty, rows), (ty, vec![format!("1|1|{cell}")]));
        }
    }
}

#[tokio::test]
async fn text_that_gains_quotes_is_read_again() {
    for cursor in [None, Some("id")] {
        let db =
            Fixture::new(r"CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, '\x61'), (2, '')");
        let mut copy = cursor.map_or_else(|| Follower::new(&db, "t"), |cursor| Follower::by(&db, &[cursor]));
        copy.sync().await;
        assert_eq!(copy.after("INSERT INTO t VALUES (3, x'61')").await, Read::all(&[r"1|'\x61'", "2|''", r"3|\x61"]));
    }
}

#[tokio::test]
async fn nothing_is_built_on_a_checkpoint_of_another_kind_or_format() {
    let db = Fixture::new("CREATE TABLE t (a INT)");
    let mut copy = Follower::new(&db, "t");
    copy.sync().await;
    let mut newer: serde_json::Value = copy.checkpoint.as_ref().unwrap().record().unwrap();
    newer["sqlite_format"] = 2.into();
    for checkpoint in [Checkpoint::default(), Checkpoint::new(&newer).unwrap()] {
        copy.checkpoint = Some(checkpoint);
        assert_eq!(copy.open().await.unwrap().continuity(), Continuity::default());
    }
}
