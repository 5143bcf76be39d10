//! Where there are no pages to go by, changes are found by the hashes of rows.

use waybill_core::ErrorKind;

use crate::{replica::Replica, support::*};

#[tokio::test]
async fn all_that_has_no_pages_is_compared_by_its_values() {
    let database = database(&format!(
        "{} CREATE VIEW v AS TABLE t; CREATE TABLE parent (id int, pad text); ALTER TABLE t INHERIT parent;
         CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler; CREATE TABLE odd USING other AS TABLE t;
         CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE FOREIGN TABLE far (id int, pad text) SERVER files OPTIONS (program 'seq -f %g,x 500', format 'csv')",
        numbered(500)
    ));
    let source = source(
        &login(&database, "GRANT SELECT (id, pad) ON t TO {role}; GRANT SELECT ON v, parent, odd, far TO {role}").1,
    );
    let change = |table| {
        format!("DELETE FROM {table} WHERE id = (SELECT min(id) FROM {table}); INSERT INTO {table} VALUES (900)")
    };
    let refill = "ALTER FOREIGN TABLE far OPTIONS (SET program 'seq -f %g,x 2 501')".to_owned();
    for (table, change) in
        [("t", change("t")), ("v", change("t")), ("parent", change("t")), ("odd", change("odd")), ("far", refill)]
    {
        let mut replica = Replica::of(table);
        replica.sync(&source).await;
        assert_eq!(replica.sync(&source).await.rows, 0, "{table}");
        database.execute(&change);
        let synced = replica.sync(&source).await;
        assert!((1..9).contains(&synced.rows) && synced.origins[0].contains("buckets that differed"), "{synced:?}");
        replica.assert_equals(&database, &format!("TABLE {table}"));
    }
}

#[tokio::test]
async fn no_change_of_a_value_goes_unseen() {
    let database = database(
        "CREATE TABLE t (id int, a text, b text, f float8, n numeric, hidden int); CREATE VIEW v AS TABLE t;
         INSERT INTO t VALUES (1, 'x', 'y', 0.1, 1.0), (2, 'y', 'x', 0, 1)",
    );
    let (_, url) = login(&database, "GRANT SELECT ON v TO {role}; ALTER ROLE {role} SET extra_float_digits = -9");
    let source = source(&url);
    let mut replicas = [Replica::of("v"), Replica::of("v")];
    replicas[1].request.settings.key = Some(vec!["id".to_owned()]);
    for (change, is_seen) in [
        ("", true),
        ("UPDATE t SET a = b, b = a", true),
        ("UPDATE t SET a = 'x,', b = 'y'", true),
        ("UPDATE t SET a = 'x', b = ',y'", true),
        ("UPDATE t SET a = ''", true),
        ("UPDATE t SET a = NULL", true),
        ("UPDATE t SET f = f + 2e-17", true),
        ("UPDATE t SET n = 1.00", true),
        ("INSERT INTO t SELECT t.* FROM t, generate_series(1, 2)", true),
        ("UPDATE t SET hidden = 1", false),
    ] {
        database.execute(change);
        for replica in &mut replicas {
            replica.request.settings.exclude = vec!["hidden".to_owned()];
            assert_eq!(replica.sync(&source).await.rows > 0, is_seen, "{change}");
            replica.assert_equals(&database, "SELECT id, a, b FROM t");
        }
    }
}

#[tokio::test]
async fn a_value_that_names_an_object_follows_its_name() {
    let database = database("CREATE TABLE named (); CREATE TABLE t AS SELECT ARRAY['named'::regclass] AS it");
    let (source, mut replica) = (source(&database.url()), Replica::of("t"));
    replica.sync(&source).await;
    database.execute("ALTER TABLE named RENAME TO renamed");
    replica.sync(&source).await;
    replica.assert_equals(&database, r#"SELECT '["renamed"]'"#);
}

#[tokio::test]
async fn a_view_that_is_different_each_time_is_read_whole() {
    let database = database(&(numbered(300) + "CREATE VIEW v AS SELECT id, random() FROM t"));
    let (first, mut replica) = (source(&database.url()), Replica::of("v"));
    replica.sync(&first).await;
    assert_eq!(replica.try_sync(&first).await.unwrap_err().kind(), ErrorKind::Transient);
    // The source remembers that, and from then on the checkpoint does.
    for source in [first, source(&database.url())] {
        assert_eq!(replica.sync(&source).await.rows, 300);
        replica.assert_equals(&database, "SELECT id FROM t");
    }

    database.execute("CREATE OR REPLACE VIEW v AS SELECT id, 0.5::float8 AS random FROM t");
    let source = source(&database.url());
    replica.sync(&source).await;
    assert_eq!(replica.sync(&source).await.rows, 0);
}

#[tokio::test]
async fn an_error_in_finding_digests_does_not_quote_a_row() {
    let database = database("CREATE TABLE t AS SELECT '1' AS it; CREATE VIEW v AS SELECT it::int FROM t");
    let (source, mut replica) = (source(&database.url()), Replica::of("v"));
    replica.sync(&source).await;
    database.execute("UPDATE t SET it = 'private'");
    let error = replica.try_sync(&source).await.unwrap_err();
    assert!(error.message().contains("22P02") && !error.to_string().contains("private"), "{error}");
}

#[tokio::test]
async fn a_rows_bucket_tells_nothing_of_a_hashed_column() {
    let database = database("CREATE TABLE t AS SELECT 'a' AS email, 1 AS n; CREATE VIEW v AS TABLE t");
    let source = source(&database.url());
    for key in [vec![], vec!["email".to_owned()]] {
        let mut replica = Replica::of("v");
        (replica.request.settings.key, replica.request.settings.hash) = (Some(key), vec!["email".to_owned()]);
        replica.sync(&source).await;
        let before = replica.digests.clone();
        database.execute("UPDATE t SET email = email || 'x'");
        assert_eq!(replica.sync(&source).await.rows, 1);
        assert!(replica.digests.keys().eq(before.keys()) && replica.digests != before);
    }
}
