//! Cursors of dates and times, which SQLite stores as text or as numbers.

use std::time::Duration;

use crate::{
    fixture::{Fixture, assert_explains},
    follower::{Follower, Read},
};

/// A row for each value, with ids from 1.
fn table(declaration: &str, values: &[&str]) -> Fixture {
    let db =
        Fixture::new(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY, at {declaration}); CREATE INDEX i ON t (at)"));
    add(&db, values);
    db
}

fn add(db: &Fixture, values: &[&str]) {
    values.iter().for_each(|value| db.write(&format!("INSERT INTO t (at) VALUES ({value})")));
}

fn ids(read: Read) -> Vec<u32> {
    let (Read::All(rows) | Read::Some(rows)) = read;
    let mut ids: Vec<_> = rows.iter().map(|row| row.split('|').next().unwrap().parse().unwrap()).collect();
    ids.sort_unstable();
    ids
}

/// Each is from noon UTC on 1 March 2024 or later, though some sort before `2024-03-01T12:00:00`.
const FROM_NOON: [&str; 8] = [
    "'2024-03-01 12:00'",
    "'2024-03-01 12:00:00.000000001'",
    "'2024-03-01T12:00:00Z'",
    "'2024-03-01 07:00:00-05:00'",
    "'2024-03-01 00:00:00-12'",
    "'2024-03-01 17:30:00.5 +0530 IST'",
    "'2024-03-01 12:00:00 UTC'",
    "'2024-03-02'",
];
const BEFORE_NOON: [&str; 3] = ["'2024-03-01'", "'2024-03-01T11:59:59.999999'", "'2024-03-02 01:00:00+14:00'"];

#[tokio::test]
async fn text_is_compared_by_the_time_that_it_names() {
    for declaration in ["TEXT", "DATETIME", ""] {
        let db = table(declaration, &[&BEFORE_NOON[..], &["'2024-03-01T12:00:00'"]].concat());
        let mut copy = Follower::by(&db, &["at"]);
        copy.sync().await;
        add(&db, &FROM_NOON);
        assert_eq!(ids(copy.sync().await), Vec::from_iter(4..=12), "{declaration}");
    }
}

#[tokio::test]
async fn since_holds_for_every_spelling_and_lets_rows_with_no_date_through() {
    for declaration in ["TEXT", "DATETIME"] {
        let db = table(declaration, &[&BEFORE_NOON[..], &FROM_NOON, &["NULL", "''", "'now'"]].concat());
        let mut copy = Follower::by(&db, &["at"]);
        copy.request.settings.since = Some("2024-03-01T12:00:00Z".parse().unwrap());
        assert_eq!(ids(copy.sync().await), Vec::from_iter(4..=14));
        assert_eq!(ids(copy.sync().await), [11, 12, 13, 14]);
        copy.request.settings.since = None;
        assert_eq!(ids(copy.sync().await), Vec::from_iter(1..=14));
    }
}

/// A column's type, and a time in it, as SQL for which `{}` is a modifier of now.
const CLOCKS: [(&str, &str); 6] = [
    ("DATETIME", "datetime('now', '{}')"),
    ("TEXT", "strftime('%FT%TZ', 'now', '{}')"),
    ("INTEGER", "unixepoch('now', '{}')"),
    ("TIMESTAMP", "unixepoch('now', '{}') * 1000"),
    ("INTEGER", "unixepoch('now', '{}') * 1000000000"),
    ("REAL", "julianday('now', '{}')"),
];

#[tokio::test]
async fn a_value_from_the_future_hides_no_later_change() {
    for (declaration, clock) in CLOCKS {
        let at = |when| clock.replace("{}", when);
        let db = table(declaration, &[&at("-9 days"), &at("-8 days"), &at("+100 years")]);
        let mut copy = Follower::by(&db, &["at"]);
        copy.sync().await;
        add(&db, &[&at("-0 days")]);
        assert_eq!(ids(copy.sync().await), [2, 3, 4], "{clock}");
    }
}

#[tokio::test]
async fn a_late_commit_arrives_within_the_lookback() {
    for (declaration, clock) in CLOCKS {
        for (lookback, newest, late) in [(None, "-1 second", "-30 seconds"), (Some(72), "-1 day", "-2 days")] {
            let at = |when| clock.replace("{}", when);
            let db = table(declaration, &[&at("-9 days"), &at("-8 days"), &at(newest)]);
            let mut copy = Follower::by(&db, &["at"]);
            copy.request.settings.lookback = lookback.map(Duration::from_hours);
            copy.sync().await;
            add(&db, &[&at(late)]);
            assert_eq!(ids(copy.sync().await), [2, 3, 4], "{clock} {late}");
        }
    }
}

#[tokio::test]
async fn what_cannot_be_compared_as_a_date_is_refused() {
    for (declaration, value, cause, remedy) in [
        ("DATE", "'01/02/2024'", "not spelled like", "another cursor"),
        ("INTEGER", "1700000000", "times as numbers", "`where`"),
        ("DATETIME", "2460000.5", "times as numbers", "`where`"),
        ("DATE", "20240101", "nothing that is known to be a time", "`where`"),
    ] {
        let db = table(declaration, &[value]);
        let mut copy = Follower::by(&db, &["at"]);
        copy.request.settings.since = Some("2024-01-01T00:00:00Z".parse().unwrap());
        assert_explains(&copy.try_sync().await.unwrap_err(), cause, remedy);
    }
}

#[tokio::test]
async fn a_counter_ignores_since() {
    let db = table("INT", &["1", "2460000"]);
    db.write("INSERT INTO t VALUES (1700000000, 3)");
    for cursor in ["at", "id"] {
        let mut copy = Follower::by(&db, &[cursor]);
        copy.request.settings.since = Some("2024-01-01T00:00:00Z".parse().unwrap());
        assert_eq!(ids(copy.sync().await), [1, 2, 1_700_000_000]);
    }
}
