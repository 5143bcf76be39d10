use waybill_core::{ErrorKind, Source, settings::HiddenRows};
use waybill_testkit::read_table;

use crate::support::*;

#[tokio::test]
async fn each_missing_right_comes_with_the_statement_that_grants_it() {
    let database = database(
        "CREATE SCHEMA closed; CREATE TABLE closed.a (id int); CREATE TABLE b (id int); CREATE TABLE c (id int, pin int)",
    );
    let (role, url) = login(&database, "GRANT SELECT (id) ON c TO {role}");
    let source = source(&url);
    let mut requests = [request("a"), request("b"), request("c")];
    requests[0].table.schema = Some("closed".to_owned());
    assert_eq!(source.discover().await.unwrap().tables.len(), 3);

    let problems = source.check(&requests).await.unwrap();
    let grants = [
        format!(r#"GRANT USAGE ON SCHEMA "closed" TO {role}; GRANT SELECT ON "closed"."a" TO {role};"#),
        format!(r#"GRANT SELECT ON "public"."b" TO {role};"#),
        format!(r#"GRANT SELECT ("pin") ON "public"."c" TO {role};"#),
    ];
    for (at, grant) in grants.iter().enumerate() {
        let error = read_table(&source, &requests[at]).await.unwrap_err();
        assert_says(&error, &["permission denied", grant]);
        assert_eq!(problems[at], (requests[at].table.clone(), error));
        database.execute(grant);
    }
    assert_eq!(source.check(&requests).await.unwrap(), []);
}

#[tokio::test]
async fn column_grants_are_enough_for_the_columns_they_cover() {
    let database = database(&numbered(900));
    let (_, url) = login(&database, "GRANT SELECT (id) ON t TO {role}");
    let mut request = request("t");
    request.settings.exclude = vec!["pad".to_owned()];
    assert_ids([&read_table(&source(&url).with_slice_pages(1), &request).await.unwrap()], 900);
}

#[tokio::test]
async fn partitions_are_read_with_rights_on_their_parent_alone() {
    let database = database(
        "CREATE TABLE t (id int, twice bigint) PARTITION BY RANGE (id); CREATE SCHEMA closed;
         CREATE TABLE closed.low PARTITION OF t FOR VALUES FROM (1) TO (1000) PARTITION BY HASH (id);
         CREATE TABLE closed.even PARTITION OF closed.low FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE closed.odd PARTITION OF closed.low FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE TABLE high (twice bigint, id int); ALTER TABLE t ATTACH PARTITION high DEFAULT;
         INSERT INTO t SELECT id, 2 * id FROM generate_series(1, 5000) id",
    );
    let (_, url) = login(&database, "GRANT SELECT ON t TO {role}");
    let parts = open(&source(&url).with_slice_pages(4), "t").await.read_at_once().await.unwrap();
    assert!(parts.len() > 4);
    assert_ids(&parts, 5000);
    assert!(integers(&parts, "twice").into_iter().eq((1..=5000).map(|id| 2 * id)));
}

#[tokio::test]
async fn rows_that_a_policy_hides_fail_the_table_unless_they_are_to_be_skipped() {
    let database = database(
        &(numbered(900) + "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id <= 400)"),
    );
    let (_, url) =
        login(&database, "GRANT SELECT ON t TO {role}; CREATE VIEW v AS TABLE t; ALTER VIEW v OWNER TO {role}");
    // A view applies its owner's policies, even for a superuser.
    for (url, table) in [(url, "t"), (database.url(), "v")] {
        let (source, mut request) = (source(&url).with_slice_pages(2), request(table));
        let error = read_table(&source, &request).await.unwrap_err();
        assert_says(&error, &["row-level security", "hidden_rows = \"skip\""]);
        assert_eq!(error.kind(), ErrorKind::Failed);
        assert_eq!(source.check(&[request.clone()]).await.unwrap(), [(request.table.clone(), error)]);

        request.settings.hidden_rows = HiddenRows::Skip;
        assert_ids(&Whole::open(&source, &request).await.read_at_once().await.unwrap(), 400);
    }
    assert_ids([&read(&source(&database.url()), "t").await], 900);
}

#[tokio::test]
async fn a_role_that_may_not_export_snapshots_reads_on_one_connection() {
    let database = database(&(numbered(900) + "REVOKE EXECUTE ON FUNCTION pg_export_snapshot FROM PUBLIC"));
    let (_, url) = login(&database, "GRANT SELECT ON t TO {role}");
    assert_ids([&read(&source(&url).with_slice_pages(1), "t").await], 900);
}

#[tokio::test]
async fn a_roles_timeouts_do_not_end_a_read() {
    let database = database("CREATE VIEW slow AS SELECT 1 AS id FROM pg_sleep(1)");
    let (_, url) = login(
        &database,
        "GRANT SELECT ON slow TO {role}; ALTER ROLE {role} SET statement_timeout = 500;
         ALTER ROLE {role} SET idle_in_transaction_session_timeout = 500",
    );
    let reading = open(&source(&url), "slow").await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_ids(&reading.read_at_once().await.unwrap(), 1);
}
