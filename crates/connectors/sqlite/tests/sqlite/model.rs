//! Random histories. What the syncs add up to is compared with what SQLite itself prints of the table.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::{
    fixture::Fixture,
    follower::{Follower, Read, sorted},
};

const SYNCS: usize = 12;

fn printed(db: &Fixture, table: &str, columns: &[&str]) -> Vec<String> {
    let row: Vec<_> = columns.iter().map(|name| format!("coalesce({name}, 'NULL')")).collect();
    let application = db.application();
    let mut statement = application.prepare(&format!("SELECT concat_ws('|', {}) FROM {table}", row.join(","))).unwrap();
    sorted(statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect())
}

/// Few values, so that rows are often equal, or get back what they had.
fn write(rng: &mut Rng) -> String {
    let mut value = || *rng.choice(&["NULL", "1", "2", "'1'", "'a'", "''"]).unwrap();
    let (a, b, id, other) = (value(), value(), rng.i64(-4..12), rng.i64(-4..12));
    match rng.u8(..12) {
        0..4 => format!("INSERT OR REPLACE INTO t VALUES ({id}, {a}, {b})"),
        4 => format!("INSERT OR IGNORE INTO t SELECT * FROM t WHERE id = {id} LIMIT 2"),
        5 | 6 => format!("UPDATE t SET a = {a} WHERE id = {id}"),
        7 => format!("UPDATE t SET a = b, b = a WHERE id > {id}"),
        8 => format!("UPDATE OR REPLACE t SET id = {other} WHERE id = {id}"),
        9 | 10 => format!("DELETE FROM t WHERE id BETWEEN {id} AND {id} + 1"),
        _ => "VACUUM".to_owned(),
    }
}

#[tokio::test]
async fn digests_find_every_change() {
    let tables = [
        ("(id INTEGER PRIMARY KEY, a, b TEXT)", "t"),
        ("(id INT PRIMARY KEY, a INT, b)", "t"),
        ("(id INT, a, b)", "t"),
        ("(id INT PRIMARY KEY, a, b) WITHOUT ROWID", "t"),
        ("(id INT, a, b); CREATE VIEW w AS SELECT id % 3 AS id, a, b FROM t WHERE a IS NOT 2", "w"),
    ];
    let mut partial_reads = 0;
    for (seed, (definition, name)) in (0..30).zip(tables.iter().cycle()) {
        let mut rng = Rng::with_seed(seed);
        let encoding = rng.choice(["UTF-8", "UTF-16le"]).unwrap();
        let db = Fixture::new(&format!("PRAGMA encoding = '{encoding}'; CREATE TABLE t {definition}"));
        let mut copy = Follower::new(&db, name);
        for _ in 0..SYNCS {
            let writes: Vec<_> = (0..rng.u8(..5)).map(|_| write(&mut rng)).collect();
            let read = copy.after(&writes.join(";")).await;
            assert_eq!(copy.rows(), printed(&db, name, &["id", "a", "b"]), "seed {seed}, after {writes:?}");
            partial_reads += usize::from(matches!(read, Read::Some(rows) if rows.len() < copy.rows().len()));
        }
        assert_eq!(copy.sync().await, Read::some(&[]), "seed {seed}");
    }
    assert!(partial_reads > 30 * SYNCS / 3, "{partial_reads}");
}

#[tokio::test]
async fn a_cursor_finds_every_row_whose_cursor_moved() {
    let spellings = ["%F %T", "%FT%T", "%FT%T.000Z"];
    let mut partial_reads = 0;
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let kind = seed % 4;
        let declaration = ["INT", "INT", "TEXT", "TEXT"][kind as usize];
        let db = Fixture::new(&format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, at {declaration}, v INT); CREATE INDEX by_at ON t (at)"
        ));
        let (mut copy, mut merged, mut clock) = (Follower::by(&db, &["at"]), BTreeMap::new(), 1_700_000_000);
        for _ in 0..SYNCS {
            for _ in 0..rng.u8(..5) {
                clock += rng.choice([0, 0, 1, 3600, 100_000]).unwrap();
                let hours = rng.i64(-12..=14);
                let at = match (rng.u8(..10), kind) {
                    (0, _) => "NULL".to_owned(),
                    (1, 1) => "unixepoch('2999-01-01')".to_owned(),
                    (1, 2 | 3) => rng.choice(["'2999-01-01'", "''", "'never'", "'01/02/2024'"]).unwrap().to_owned(),
                    (_, 0) => (clock - 1_700_000_000).to_string(),
                    (_, 1) => clock.to_string(),
                    (_, 2) => format!("strftime('{}', {clock}, 'unixepoch')", rng.choice(spellings).unwrap()),
                    _ => format!("datetime({clock}, 'unixepoch', '{hours} hours') || '{hours:+03}:00'"),
                };
                db.write(&format!("REPLACE INTO t VALUES ({}, {at}, {})", rng.u8(..12), rng.u32(..)));
            }
            let read = copy.sync().await;
            partial_reads += usize::from(matches!(&read, Read::Some(rows) if rows.len() < merged.len()));
            let (Read::All(rows) | Read::Some(rows)) = read;
            merged.extend(rows.into_iter().map(|row| (row.split('|').next().unwrap().to_owned(), row)));
            assert_eq!(
                sorted(merged.values().cloned().collect()),
                printed(&db, "t", &["id", "at", "v"]),
                "seed {seed}"
            );
        }
    }
    assert!(partial_reads > 20 * SYNCS / 3, "{partial_reads}");
}
