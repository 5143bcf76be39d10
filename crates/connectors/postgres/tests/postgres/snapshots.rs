//! A reading holds the table as it was at one moment.

use waybill_testkit::read_table;

use crate::support::*;

#[tokio::test]
async fn workers_see_the_leaders_snapshot_whatever_is_written_meanwhile() {
    let database = database(&numbered(3000));
    let reading = open(&source(&database.url()).with_slice_pages(5), "t").await;
    // With the leader stuck on the first slice, workers must read the rest.
    let leader = reading.stall(0).await;
    let mut parts = Vec::new();
    for slice in 1..reading.slices {
        database.execute("UPDATE t SET id = id + 1; DELETE FROM t WHERE id % 7 = 0; INSERT INTO t VALUES (0)");
        database.execute("VACUUM (TRUNCATE false) t");
        parts.push(soon(reading.read(slice)).await.unwrap());
    }
    leader.abort();
    let ids = integers(&parts, "id");
    assert!(ids[0] < 400 && ids.iter().copied().eq(ids[0]..=3000));
}

#[tokio::test]
async fn a_partition_attached_during_a_read_is_left_for_the_next() {
    let database = database(
        "CREATE TABLE t (id int) PARTITION BY RANGE (id); CREATE TABLE old PARTITION OF t FOR VALUES FROM (1) TO (2001);
         INSERT INTO t SELECT generate_series(1, 2000); CREATE TABLE new AS SELECT generate_series(2001, 4000) AS id",
    );
    let source = source(&database.url()).with_slice_pages(2);
    let reading = open(&source, "t").await;
    database.execute("ALTER TABLE t ATTACH PARTITION new FOR VALUES FROM (2001) TO (4001)");
    assert_ids(&reading.read_at_once().await.unwrap(), 2000);
    assert_ids([&read(&source, "t").await], 4000);
}

#[tokio::test]
async fn a_table_rewritten_as_it_is_opened_never_reads_as_empty() {
    let changes = [
        "ALTER TABLE t ALTER id TYPE bigint",
        "TRUNCATE t; INSERT INTO t SELECT generate_series(1, 100)",
        "CREATE TABLE u AS TABLE t; GRANT SELECT ON u TO PUBLIC; ALTER TABLE t RENAME TO old; ALTER TABLE u RENAME TO t",
    ];
    // With column grants the lock comes only after the snapshot.
    for grant in ["GRANT SELECT ON t, v TO {role}", "GRANT SELECT (id, pad) ON t, v TO {role}"] {
        for (change, table) in
            changes.map(|change| (change, "t")).into_iter().chain([(changes[0], "v"), (changes[1], "v")])
        {
            let view = "CREATE VIEW v AS SELECT row_number() OVER () AS id, pad FROM t";
            let database = database(&(numbered(100) + view));
            let source = source(&login(&database, grant).1);
            let migration = database.session();
            migration.execute(&format!("BEGIN; {change}"));
            let commit = tokio::task::spawn_blocking(move || {
                database.wait_until(&format!("SELECT count(*) > 0 FROM {OUR_SESSIONS} AND wait_event_type = 'Lock'"));
                migration.execute("COMMIT");
            });
            let contents = read_table(&source, &request(table)).await.unwrap();
            assert_eq!(contents.rows, 100, "{table} with {grant}, after {change}");
            commit.await.unwrap();
        }
    }
}

#[tokio::test]
async fn slices_are_named_and_counted_before_they_are_read() {
    let database = database(&(numbered(1000) + "ANALYZE t"));
    let reading = open(&source(&database.url()).with_slice_pages(6), "t").await;
    assert_eq!((reading.slices, reading.reading.estimated_rows()), (3, Some(1000)));
    let parts = reading.read_at_once().await.unwrap();
    assert_eq!(
        parts[1].origins[0],
        r#"SELECT "id", "pad" FROM ONLY "public"."t" WHERE ctid >= '(6,0)' AND ctid < '(12,0)'"#
    );
    assert_ids(&parts, 1000);
}
