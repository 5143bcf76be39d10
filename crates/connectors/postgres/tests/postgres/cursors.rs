//! The method `cursor`: which rows it finds, and at what cost.

use waybill_core::{ErrorKind, Source, settings::Mode};
use waybill_testkit::postgres::{Database, Server, Setup};

use crate::{replica::Replica, support::*};

const STAMPED: &str = "CREATE TABLE t (id int PRIMARY KEY, at timestamptz, made timestamptz);";

/// A replica whose filter keeps it from skipping rows by their age, so that it shows the whole window.
fn unskipping(cursor: &[&str]) -> Replica {
    let mut replica = Replica::by_cursor("t", cursor);
    replica.request.settings.filter = Some("true".to_owned());
    replica
}

/// A database whose server has no other transactions, which would make rows look younger than they are.
fn alone(sql: &str) -> (Server, Database) {
    let server = Server::start(&Setup::default());
    let database = server.database();
    database.execute(sql);
    (server, database)
}

#[tokio::test]
async fn ties_and_nulls_arrive_and_older_rows_are_left_alone() {
    let database = database(&format!("{STAMPED} INSERT INTO t VALUES (1, '2024-01-09'), (2, '2024-01-02')"));
    let (source, mut replica) = (source(&database.url()), unskipping(&["at"]));
    replica.sync(&source).await;
    database.execute("INSERT INTO t VALUES (3, '2024-01-09'), (4, NULL)");
    assert_eq!(replica.sync(&source).await.rows, 3);
    database.execute("UPDATE t SET at = '2024-02-01' WHERE id = 2; INSERT INTO t VALUES (5, NULL)");
    assert_eq!(replica.sync(&source).await.rows, 5);
    assert_eq!(replica.sync(&source).await.rows, 3);
    assert_eq!(replica.ids(), [1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_second_column_stands_in_for_a_null() {
    let database = database(&format!(
        "{STAMPED} INSERT INTO t VALUES (1, NULL, '2024-01-01'), (2, '2024-01-03', '2024-01-02'), (3, NULL, '2024-01-02')"
    ));
    let (source, mut replica) = (source(&database.url()), unskipping(&["at", "made"]));
    replica.sync(&source).await;
    database.execute("INSERT INTO t VALUES (4, NULL, '2024-01-04'), (5, NULL, NULL)");
    assert_eq!(replica.sync(&source).await.rows, 3);
    assert_eq!(replica.ids(), [1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn any_ordered_type_is_kept_whole_and_compared_by_the_server() {
    let database = database(
        "CREATE TYPE stage AS ENUM ('new', 'done', 'billed'); CREATE TYPE pair AS (z int, a text);
         CREATE DOMAIN count AS bigint; CREATE EXTENSION citext;
         CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
    );
    let source = source(&database.url());
    for (ty, [low, middle, high]) in [
        ("count", ["9007199254740992", "9007199254740993", "9007199254740994"]),
        ("numeric", ["1.00000000000000000000001", "1.00000000000000000000002", "10"]),
        ("real", ["0.09999999", "0.1", "0.10000001"]),
        ("timestamp", ["0044-03-15 BC", "2024-01-01 00:00:00.000001", "2024-01-01 00:00:00.000002"]),
        ("date", ["-infinity", "2024-01-01", "2024-01-02"]),
        ("time", ["09:00", "10:00", "23:59:59.999999"]),
        ("interval", ["-1 day", "1 day -1 second", "1 month"]),
        ("char(3)", ["aa", "ab", "ac"]),
        ("text", ["'", "'\\", "é"]),
        ("text COLLATE folded", ["a", "B", "c"]),
        ("citext", ["a", "B", "c"]),
        ("bytea", ["\\x00", "\\x0001", "\\xff"]),
        ("bit(2)", ["00", "01", "10"]),
        ("stage", ["new", "done", "billed"]),
        ("pair", ["(1,b)", "(2,a)", "(10,a)"]),
        ("int[]", ["{1}", "{2,1}", "{10}"]),
        ("uuid", [&*"0".repeat(32), &*"a".repeat(32), &*"f".repeat(32)]),
    ] {
        database.execute(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, at {ty});
             INSERT INTO t VALUES (2, $${middle}$$), (1, $${low}$$)"
        ));
        let mut replica = unskipping(&["at"]);
        replica.sync(&source).await;
        database.execute(&format!("INSERT INTO t VALUES (3, $${middle}$$), (4, $${high}$$)"));
        let rows = [replica.sync(&source).await.rows, replica.sync(&source).await.rows];
        assert_eq!((rows, replica.ids()), ([3, 1], vec![1, 2, 3, 4]), "{ty}");
    }
}

#[tokio::test]
async fn a_cursor_with_no_order_is_refused() {
    let database = database("CREATE TABLE t (id int PRIMARY KEY, doc json, at date)");
    let source = source(&database.url());
    for (cursor, words) in [(&["doc"][..], "json"), (&["at", "id"], "integer"), (&["gone"], "does not exist")] {
        let mut replica = Replica::by_cursor("t", cursor);
        let error = replica.try_sync(&source).await.unwrap_err();
        assert_says(&error, &["cursor", cursor[0], words]);
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert_eq!(source.check(&[replica.request.clone()]).await.unwrap(), [(replica.request.table, error)]);
    }
}

#[tokio::test]
async fn a_value_from_the_future_does_not_become_the_floor() {
    let database = database("");
    let source = source(&database.url());
    for (ty, [old, wild, new]) in [
        ("timestamptz", ["2020-01-01", "2999-01-01", "2020-01-02"]),
        ("date", ["2020-01-01", "infinity", "2020-01-02"]),
        ("float8", ["1", "NaN", "2"]),
    ] {
        database.execute(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, at {ty});
             INSERT INTO t VALUES (1, '{old}'), (2, '{wild}')"
        ));
        let mut replica = Replica::by_cursor("t", &["at"]);
        replica.sync(&source).await;
        database.execute(&format!("INSERT INTO t VALUES (3, '{new}')"));
        replica.sync(&source).await;
        assert_eq!(replica.ids(), [1, 2, 3], "{ty}");
    }
}

#[tokio::test]
async fn a_stamp_from_a_slower_clock_arrives_within_the_lookback() {
    let database = database("");
    let source = source(&database.url());
    for (ty, now, lookback, late) in [
        ("timestamptz", "now()", None, "30 s"),
        ("timestamptz", "now() - interval '5 min'", Some(std::time::Duration::from_secs(3600)), "30 min"),
        ("timestamp", "now() AT TIME ZONE 'America/Los_Angeles'", None, "1 hour"),
    ] {
        database.execute(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, at {ty}); INSERT INTO t VALUES (1, {now})"
        ));
        let mut replica = Replica::by_cursor("t", &["at"]);
        replica.request.settings.lookback = lookback;
        replica.sync(&source).await;
        database.execute(&format!("INSERT INTO t VALUES (2, ({now}) - interval '{late}')"));
        replica.sync(&source).await;
        assert_eq!(replica.ids(), [1, 2], "{ty} and {now}");
    }
}

#[tokio::test]
async fn ids_that_start_again_are_followed() {
    let database = database(&(numbered(50) + "ALTER TABLE t ADD PRIMARY KEY (id)"));
    let (source, mut replica) = (source(&database.url()), Replica::by_cursor("t", &["id"]));
    replica.sync(&source).await;
    database.execute("TRUNCATE t; INSERT INTO t VALUES (0)");
    replica.sync(&source).await;
    assert_eq!(replica.ids(), (0..=50).collect::<Vec<_>>());
}

#[tokio::test]
async fn since_restricts_whole_reads_and_their_digests() {
    let database = database(&format!(
        "{STAMPED} CREATE VIEW v AS TABLE t; INSERT INTO t VALUES (0, NULL);
         INSERT INTO t SELECT id, timestamptz '2024-01-01' + (1000 - id) * interval '1 hour' FROM generate_series(1, 2000) id"
    ));
    let source = source(&database.url()).with_slice_pages(2);
    for table in ["t", "v"] {
        let mut replica = Replica::by_cursor(table, &["at"]);
        replica.request.settings.since = Some("2024-01-01T00:00Z".parse().unwrap());
        replica.request.settings.key = Some(vec!["id".to_owned()]);
        replica.sync(&source).await;
        assert_eq!(replica.ids(), (0..=1000).collect::<Vec<_>>());

        // The rows lie against the cursor's order, and a copy that is cut short goes on by scopes.
        replica.lose(|scope| scope % 2 == 0);
        let mut reading = replica.open(&source).await.unwrap();
        assert!(reading.continuity().digests);
        assert!((300..700).contains(&replica.compare(&mut *reading).await.unwrap().rows));
        assert_eq!(replica.ids(), (0..=1000).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_key_that_the_source_does_not_enforce_is_checked_in_the_whole_table() {
    let database = database("CREATE TABLE t (id int, doc json, at int); INSERT INTO t VALUES (1, '1', 1), (2, '2', 2)");
    let (source, mut replica) = (source(&database.url()), Replica::by_cursor("t", &["at"]));
    replica.request.settings.key = Some(vec!["id".to_owned(), "doc".to_owned()]);
    replica.sync(&source).await;
    database.execute("INSERT INTO t VALUES (1, '3', 3)");
    replica.sync(&source).await;
    database.execute("INSERT INTO t VALUES (1, '1', 4)");
    assert_says(&replica.try_sync(&source).await.unwrap_err(), &["(id, doc) is not unique"]);
}

#[tokio::test]
async fn tied_rows_that_were_seen_are_not_sent_again() {
    let (_server, database) = alone(
        "CREATE TABLE t (id int PRIMARY KEY, at int) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (1) TO (9000); INSERT INTO t SELECT generate_series(1, 5000), 7;
         CREATE TABLE old (LIKE t); INSERT INTO old VALUES (9000, 7)",
    );
    let (source, mut replica) = (source(&database.url()), Replica::by_cursor("t", &["at"]));
    replica.sync(&source).await;
    assert_eq!(replica.sync(&source).await.rows, 0);
    database.execute("INSERT INTO t VALUES (5001, 7)");
    assert_eq!(replica.sync(&source).await.rows, 1);
    database.execute("ALTER TABLE t ATTACH PARTITION old DEFAULT");
    replica.sync(&source).await;
    replica.assert_equals(&database, "TABLE t");

    database.execute("CREATE TABLE keyless AS SELECT id % 2 AS id, 7 AS at FROM t");
    let mut replica = Replica::by_cursor("keyless", &["at"]);
    replica.request.settings.mode = Mode::Append;
    replica.sync(&source).await;
    for (change, rows) in [("", 0), ("(1, 7)", 5003), ("(1, 8), (1, NULL)", 2), ("(1, NULL)", 2)] {
        if !change.is_empty() {
            database.execute(&format!("INSERT INTO keyless VALUES {change}"));
        }
        assert_eq!(replica.sync(&source).await.rows, rows, "{change}");
        replica.assert_equals(&database, "TABLE keyless");
    }
}

#[tokio::test]
async fn a_sync_touches_about_as_many_pages_of_a_table_ten_times_as_large() {
    let mut touched = Vec::new();
    for rows in [10_000, 100_000] {
        let insert = |ids: &str| {
            format!(
                "INSERT INTO t SELECT id, timestamptz '2024-01-01' + id * interval '1 s' FROM generate_series({ids}) id"
            )
        };
        let database = database(&format!("{STAMPED} {}; CREATE INDEX ON t (at)", insert(&format!("1, {rows}"))));
        let mut replica = Replica::by_cursor("t", &["at"]);
        // A session reports what it did as it ends.
        let pages_so_far = async || {
            let database = database.clone();
            let others = "SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database()";
            let pages =
                "SELECT heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit FROM pg_statio_user_tables";
            tokio::task::spawn_blocking(move || {
                (database.wait_until(others), database.value(pages).parse::<u64>().unwrap()).1
            })
            .await
            .unwrap()
        };
        replica.sync(&source(&database.url())).await;
        database.execute(&insert(&format!("{rows} + 1, {rows} + 1000")));
        let before = pages_so_far().await;
        assert!(replica.sync(&source(&database.url())).await.rows >= 1000);
        touched.push(pages_so_far().await - before);
    }
    assert!(touched[0] > 0 && touched[1] < touched[0] * 2, "{touched:?}");
}
