//! Changes are found by the pages that they touch.

use waybill_core::{Source, settings::HiddenRows, source::Wanted};
use waybill_testkit::read_slices;

use crate::{replica::Replica, support::*};

const PARTITIONED: &str = "
CREATE TABLE t (id int, pad text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (1000);
CREATE TABLE high PARTITION OF t FOR VALUES FROM (1000) TO (2000) PARTITION BY HASH (id);
CREATE TABLE even PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE odd (pad text, id int); ALTER TABLE high ATTACH PARTITION odd FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO t SELECT generate_series(1, 1999), repeat('x', 100);";

#[tokio::test]
async fn only_the_pages_that_changed_are_read() {
    let database = database(&numbered(6000));
    let (source, mut replica) = (source(&database.url()).with_slice_pages(10), Replica::of("t"));
    assert_eq!(replica.sync(&source).await.rows, 6000);
    assert_eq!(replica.digests.len().to_string(), database.value("SELECT pg_relation_size('t') / 8192"));

    database.execute("SELECT FROM t FOR UPDATE; BEGIN; UPDATE t SET id = 0; ROLLBACK");
    database.execute("VACUUM FREEZE t");
    assert_eq!(replica.sync(&source).await.origins, [""; 0]);
    database.execute("BEGIN; LOCK t NOWAIT; COMMIT");

    database.execute("UPDATE t SET pad = 'y' WHERE id = 7; DELETE FROM t WHERE id BETWEEN 3000 AND 3500");
    assert!(replica.sync(&source).await.rows < 4 * 60);
    replica.assert_equals(&database, "TABLE t");
}

#[tokio::test]
async fn a_row_that_takes_anothers_place_is_noticed() {
    let database = database(&numbered(10));
    let (source, mut replica) = (source(&database.url()), Replica::of("t"));
    replica.sync(&source).await;
    database.execute("DELETE FROM t WHERE id = 5");
    database.execute("VACUUM t");
    assert_eq!(database.value("INSERT INTO t VALUES (50) RETURNING ctid"), "(0,5)");
    replica.sync(&source).await;
    replica.assert_equals(&database, "TABLE t");
}

#[tokio::test]
async fn scattered_pages_are_shared_out_and_named_briefly() {
    let database = database("CREATE TABLE t (id int, pad text) WITH (fillfactor = 10)");
    database.execute("INSERT INTO t SELECT generate_series(1, 3000), repeat('x', 500)");
    let (source, mut replica) = (source(&database.url()), Replica::of("t"));
    replica.sync(&source).await;
    database.execute("UPDATE t SET pad = 'y' WHERE id % 2 = 0");
    let synced = replica.sync(&source).await;
    assert_eq!((synced.rows, synced.origins.len()), (1500, 3));
    assert_eq!(
        synced.origins[0],
        r#"SELECT "id", "pad" FROM ONLY public.t WHERE ctid >= '(1,0)' AND ctid < '(1024,0)' /* the 512 of these pages that differed */"#
    );
    replica.assert_equals(&database, "TABLE t");
}

#[tokio::test]
async fn digests_are_found_on_several_connections_under_one_snapshot() {
    let database = database(&numbered(3000));
    let mut replica = Replica::of("t");
    replica.sync(&source(&(database.url() + "?application_name=first"))).await;
    let reading = replica.open(&source(&database.url()).with_slice_pages(1)).await.unwrap();
    database.execute("UPDATE t SET id = -id");
    assert_eq!(reading.digests().await.unwrap(), replica.digests);
    let workers = database.value(&format!("SELECT count(*) FROM {OUR_SESSIONS} AND query = 'ROLLBACK'"));
    assert_ne!(workers, "0");
}

#[tokio::test]
async fn a_copy_that_was_cut_short_goes_on_unless_the_table_was_rewritten() {
    let database = database(&(numbered(3000) + "DELETE FROM t WHERE id <= 1000"));
    let (source, mut replica) = (source(&database.url()), Replica::of("t"));
    replica.sync(&source).await;
    replica.lose(|scope| scope > 35);
    assert!((900..1100).contains(&replica.sync(&source).await.rows));

    replica.lose(|scope| scope > 35);
    database.execute("VACUUM FULL t");
    assert_eq!(replica.sync(&source).await.rows, 2000);
    replica.assert_equals(&database, "TABLE t");
}

#[tokio::test]
async fn a_large_table_has_runs_of_pages_whose_width_is_steady() {
    let database = database(&numbered(3400));
    let source = source(&database.url()).with_most_scopes(16).with_slice_pages(10);
    let mut replica = Replica::of("t");
    replica.sync(&source).await;
    assert_eq!(replica.digests.len(), 15);

    database.execute("INSERT INTO t SELECT * FROM t WHERE id <= 1000; DELETE FROM t WHERE id = 2000");
    assert!(replica.sync(&source).await.rows < 1600);
    replica.assert_equals(&database, "TABLE t");

    database.execute("INSERT INTO t TABLE t");
    assert!(!replica.sync(&source).await.continuity.digests);
    assert!(replica.digests.len() <= 16);
    assert_eq!(replica.sync(&source).await.rows, 0);
}

#[tokio::test]
async fn partitions_that_come_go_and_are_altered_meanwhile_are_followed() {
    for grant in ["GRANT SELECT ON t TO {role}", "GRANT pg_read_all_data TO {role}"] {
        let database = database(&format!("{PARTITIONED} CREATE TABLE old AS SELECT 2000 AS id, 'o' AS pad"));
        let (source, mut replica) = (source(&login(&database, grant).1).with_slice_pages(8), Replica::of("t"));
        replica.sync(&source).await;
        let attach = "ALTER TABLE t ATTACH PARTITION old DEFAULT";
        for (change, most_rows) in [
            (attach, 1),
            (&format!("ALTER TABLE t DETACH PARTITION old; ALTER TABLE old DROP pad, ADD pad text; {attach}"), 1),
            ("UPDATE t SET id = 1500 WHERE id = 1", 120),
            ("TRUNCATE even", 0),
            ("ALTER TABLE t DETACH PARTITION low", 0),
        ] {
            database.execute(change);
            assert!(replica.sync(&source).await.rows <= most_rows, "{change}");
            replica.assert_equals(&database, "TABLE t");
        }
    }
}

#[tokio::test]
async fn a_partition_that_is_half_detached_is_left_out() {
    let database = database(PARTITIONED);
    let (source, mut replica) = (source(&database.url()), Replica::of("t"));
    replica.sync(&source).await;
    let (reader, migration) = (database.session(), database.session());
    reader.execute("BEGIN; SELECT FROM t");
    migration.execute("SET lock_timeout = 50");
    migration.try_query("ALTER TABLE t DETACH PARTITION low CONCURRENTLY").unwrap_err();
    replica.sync(&source).await;
    assert_eq!(replica.ids(), (1000..2000).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_materialized_view_is_followed_through_both_kinds_of_refresh() {
    let database = database(&(numbered(900) + "CREATE MATERIALIZED VIEW m AS TABLE t; CREATE UNIQUE INDEX ON m (id)"));
    let (source, mut replica) = (source(&database.url()), Replica::of("m"));
    replica.sync(&source).await;
    for (how, rows) in [("CONCURRENTLY m", 1..120), ("m", 900..901)] {
        database.execute(&format!("UPDATE t SET pad = pad || 'y' WHERE id = 1; REFRESH MATERIALIZED VIEW {how}"));
        assert!(rows.contains(&replica.sync(&source).await.rows));
        replica.assert_equals(&database, "TABLE t");
    }
    database.execute("REFRESH MATERIALIZED VIEW m WITH NO DATA");
    replica.sync(&source).await;
    assert_eq!(replica.ids(), [0; 0]);
}

#[tokio::test]
async fn rows_that_enter_and_leave_a_filter_or_a_policy_unwritten_are_followed() {
    let wanted = "id IN (SELECT id FROM wanted)";
    let database = database(&format!(
        "{} CREATE INDEX ON t (id DESC); CREATE TABLE wanted AS SELECT unnest('{{1, 2, 700}}'::int[]) AS id; ANALYZE;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING ({wanted})",
        numbered(900)
    ));
    let mut by_policy = request("t");
    by_policy.settings.hidden_rows = HiddenRows::Skip;
    let restricted = login(&database, "GRANT SELECT ON t, wanted TO {role}").1;
    for (url, request) in [(database.url(), filtered("t", wanted)), (restricted, by_policy)] {
        let (source, mut replica) = (source(&url), Replica::new(request));
        replica.sync(&source).await;
        // The page then has as many rows as before, from the same transaction.
        database.execute("UPDATE wanted SET id = id + 1 WHERE id BETWEEN 2 AND 9");
        let synced = replica.sync(&source).await;
        assert_eq!((synced.rows, synced.continuity.recent), (2, false));
        replica.assert_equals(&database, &format!("SELECT * FROM t WHERE {wanted}"));
    }
}

#[tokio::test]
async fn columns_may_have_the_names_that_the_queries_use() {
    let database = database(
        "CREATE TABLE t AS SELECT 1 AS run, 2 AS low, 3 AS high, 4 AS leaves, 5 AS found, 6 AS place, 7 AS c1, 8 AS hash;
         CREATE VIEW v AS TABLE t; CREATE TABLE bare (); CREATE VIEW seen AS TABLE bare",
    );
    let source = source(&database.url());
    for (name, table) in [("t", "t"), ("v", "t"), ("bare", "bare"), ("seen", "bare")] {
        let mut replica = Replica::of(name);
        replica.sync(&source).await;
        database.execute(&format!("INSERT INTO {table} DEFAULT VALUES"));
        assert!(replica.sync(&source).await.continuity.digests);
        replica.assert_equals(&database, &format!("TABLE {name}"));
    }
}

#[tokio::test]
async fn recent_rows_include_all_that_were_written_since_the_last_reading() {
    let database = database(&numbered(3000));
    let (source, mut replica) = (source(&database.url()).with_slice_pages(20), Replica::of("t"));
    let late = database.session();
    late.execute("BEGIN; SAVEPOINT s; INSERT INTO t VALUES (-1); RELEASE s");
    database.execute("INSERT INTO t VALUES (0)");
    replica.sync(&source).await;
    late.execute("COMMIT");
    database.execute("UPDATE t SET id = -2 WHERE id = 1500");
    database.execute("VACUUM FREEZE t");

    let mut reading = replica.open(&source).await.unwrap();
    assert!(reading.continuity().recent);
    let ids = integers([&read_slices(&mut *reading, Wanted::Recent).await.unwrap()], "id");
    assert_eq!(ids[..2], [-2, -1]);
    assert!(!source.open(&request("t"), None).await.unwrap().continuity().recent);
}

#[tokio::test]
async fn a_keyless_partitioned_table_equals_its_source_after_any_history() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let database = database(&format!("{PARTITIONED} CREATE TABLE threshold AS SELECT 900 AS last"));
        let grant = if seed == 1 { "GRANT SELECT ON t TO {role}" } else { "GRANT pg_read_all_data TO {role}" };
        let source = source(&login(&database, grant).1).with_slice_pages(6);
        let source = if seed == 2 { source.with_most_scopes(12) } else { source };
        let filter = if seed == 3 { "id % 1000 <= (SELECT last FROM threshold)" } else { "true" };
        let mut replica = if seed == 3 { Replica::new(filtered("t", filter)) } else { Replica::of("t") };
        let (session, late) = (database.session(), database.session());

        for step in 0..40 {
            let (id, other) = (random.i32(1..2000), random.i32(1..2000));
            let statement = match random.u8(..11) {
                0 => format!("INSERT INTO t SELECT {id}, 'twin' FROM generate_series(1, {})", random.u8(1..)),
                1 => format!("UPDATE t SET id = {other} WHERE id BETWEEN {id} AND {id} + 5"),
                2 => format!("UPDATE t SET pad = 'step {step}' WHERE id % 300 = {id} % 300"),
                3 => format!("DELETE FROM t WHERE id BETWEEN {id} AND {id} + 80"),
                4 => format!(
                    "UPDATE t SET pad = (SELECT string_agg(md5(n || '{step}'), '') FROM generate_series(1, 400) n)
                     WHERE id = {id}"
                ),
                5 => "VACUUM FREEZE t".to_owned(),
                6 => format!("VACUUM FULL {}", ["low", "even", "odd"][random.usize(..3)]),
                7 => format!(
                    "CREATE TABLE p{step} AS SELECT {0} AS id, 'attached' AS pad FROM generate_series(1, 300);
                     ALTER TABLE t ATTACH PARTITION p{step} FOR VALUES FROM ({0}) TO ({0} + 1)",
                    2000 + step
                ),
                8 => format!("UPDATE threshold SET last = {id} / 2"),
                _ => {
                    late.execute(&format!(
                        "BEGIN; SAVEPOINT s; UPDATE t SET pad = 'late' WHERE id = {id}; RELEASE s;
                         INSERT INTO t VALUES ({other}, 'late')"
                    ));
                    session.execute(&format!("INSERT INTO t VALUES ({other}, 'early')"));
                    replica.sync(&source).await;
                    late.execute("COMMIT");
                    continue;
                }
            };
            session.execute(&statement);
            match random.u8(..4) {
                0 => replica.lose(|_| random.u8(..4) == 0),
                1 => {}
                _ => {
                    replica.sync(&source).await;
                    replica.assert_equals(&database, &format!("SELECT * FROM t WHERE {filter} /* {seed}, {step} */"));
                }
            }
        }
    }
}
