use waybill_core::{
    Destination, Endpoint, ErrorKind, Result,
    destination::{QuerySink, ValueKind},
};
use waybill_sql::{Access, Driver, SqlDestination};
use waybill_testkit::postgres::{Server, Setup};

use super::support::*;

const WAITS: &str =
    "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";

#[tokio::test]
async fn a_commit_that_rolls_back_is_a_failure() {
    let database = database("CREATE TABLE t (id int)");
    let session = writer(&database.url()).await;
    session.execute(&session.dialect().begin()).await.unwrap();
    assert_eq!(session.execute("INSERT INTO public.t VALUES (1), (2)").await.unwrap(), 2);
    session.execute("SELECT 1 / 0").await.unwrap_err();
    assert_says(&session.execute("COMMIT").await.unwrap_err(), &["rolled the transaction back"]);
    assert_eq!(database.value("SELECT count(*) FROM t"), "0");
}

#[tokio::test]
async fn a_connection_serves_again_only_if_it_has_no_transaction() {
    let database = database("CREATE TABLE t (id int)");
    let (warehouse, mut processes) = (warehouse(&database.url()), Vec::new());
    for sql in ["SELECT 1", "BEGIN; INSERT INTO public.t VALUES (1)", "COMMIT"] {
        let session = warehouse.session(Access::Write).await.unwrap();
        processes.push(value(&*session, "SELECT pg_backend_pid()").await);
        session.execute(sql).await.unwrap();
    }
    assert!(processes[0] == processes[1] && processes[1] != processes[2], "{processes:?}");
    assert_eq!(database.value("SELECT count(*) FROM t"), "0");
    warehouse.close().await.unwrap();
    database.wait_until(&format!("SELECT count(*) = 0 FROM {OUR_SESSIONS}"));
}

#[tokio::test]
async fn settings_hold_for_every_statement_and_none_outlasts_its_transaction() {
    let database = database("");
    let warehouse = warehouse(&odd_login(&database));
    let changed =
        "SELECT name FROM pg_catalog.pg_settings WHERE source LIKE 'session' AND name NOT LIKE 'transaction%'";
    let session = warehouse.session(Access::Write).await.unwrap();
    session.execute("SELECT pg_sleep(0.4)").await.unwrap();
    session.execute(&session.dialect().begin()).await.unwrap();
    session.execute("SELECT pg_sleep(0.4)").await.unwrap();
    assert_eq!(value(&*session, &format!("SELECT {}", session.dialect().text(r"\'"))).await, r"\'");
    assert!(session.rows(changed).await.unwrap().len() > 10);
    assert_eq!(session.rows(&format!("COMMIT; {changed}")).await.unwrap().concat(), []);

    let reader = warehouse.session(Access::Read).await.unwrap();
    assert_says(&reader.execute("CREATE TABLE public.t ()").await.unwrap_err(), &["read-only"]);
}

/// The error of a statement that waits for another transaction, which has run it too and then commits.
async fn error_of_the_second(before: &str, sql: &'static str) -> waybill_core::Error {
    let database = database(before);
    let (first, second) = (database.session(), writer(&database.url()).await);
    first.execute(&format!("BEGIN; {sql}"));
    let commit = tokio::task::spawn_blocking(move || {
        database.wait_until(WAITS);
        first.execute("COMMIT");
    });
    let error = second.execute(sql).await.unwrap_err();
    commit.await.unwrap();
    error
}

#[tokio::test]
async fn the_loser_of_a_race_is_told_to_try_again() {
    for sql in ["CREATE TABLE IF NOT EXISTS public.t ()", "CREATE SCHEMA IF NOT EXISTS s"] {
        assert_eq!(error_of_the_second("", sql).await.kind(), ErrorKind::Transient);
    }
    let state = "CREATE TABLE _wb_state (lane text PRIMARY KEY)";
    let error = error_of_the_second(state, "INSERT INTO public._wb_state VALUES ('a')").await;
    assert_eq!(error.kind(), ErrorKind::Unfinished);
}

#[tokio::test]
async fn a_change_gives_up_behind_a_long_reader() {
    let database = database("CREATE TABLE t (id int)");
    let (reader, session) = (database.session(), writer(&database.url()).await);
    reader.execute("BEGIN; SELECT FROM t");
    let change = vec!["ALTER TABLE public.t ALTER id TYPE bigint".to_owned()];
    assert_eq!(soon(session.reshape(&table("t"), change)).await.unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(database.value("SET lock_timeout = '1s'; SELECT count(*) FROM t"), "0");
}

#[tokio::test]
async fn a_restart_is_a_passing_fault() {
    let server = Server::start(&Setup::default());
    let warehouse = warehouse(&server.database().url());
    let busy = warehouse.session(Access::Write).await.unwrap();
    drop(warehouse.session(Access::Write).await.unwrap());
    server.restart();
    assert_eq!(busy.execute("SELECT 1").await.unwrap_err().kind(), ErrorKind::Transient);
    // The runtime learns of the idle connection's end only when it next looks.
    tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    assert_eq!(value(&*warehouse.session(Access::Write).await.unwrap(), "SELECT 1").await, "1");
}

#[tokio::test]
async fn a_full_disk_and_the_limits_on_a_table_are_named() {
    let session = writer(&database("").url()).await;
    let full = session.execute("COPY (SELECT generate_series(1, 100000)) TO '/dev/full'").await.unwrap_err();
    assert_says(&full, &["disk is full"]);

    let columns = |count| (0..count).map(|at| format!("0::bigint AS c{at}")).collect::<Vec<_>>().join(", ");
    for (count, limit) in [(1601, "1600 columns"), (1100, "row is too big")] {
        let error = session.execute(&format!("CREATE TABLE public.t AS SELECT {}", columns(count))).await.unwrap_err();
        assert_says(&error, &[limit, "`exclude`"]);
    }
}

#[derive(Default)]
struct Shown {
    kinds: Vec<ValueKind>,
    rows: Vec<String>,
}

impl QuerySink for Shown {
    fn columns(&mut self, columns: Vec<(String, ValueKind)>) -> Result<()> {
        self.kinds = columns.into_iter().map(|(_, kind)| kind).collect();
        Ok(())
    }

    fn row(&mut self, values: &[Option<&str>]) -> Result<()> {
        self.rows.push(values.iter().map(|value| value.unwrap_or("NULL")).collect::<Vec<_>>().join("|"));
        Ok(())
    }
}

#[tokio::test]
async fn a_users_sql_runs_as_they_wrote_it() {
    use ValueKind::{Boolean, Json, Number, Text};
    let database = database("");
    let warehouse = SqlDestination::new(warehouse_at(&Endpoint::new(&odd_login(&database), "/")), None);
    let run = async |sql: &str| {
        let mut shown = Shown::default();
        warehouse.query(sql, &mut shown).await.map(|()| shown).map_err(|error| error.to_string())
    };
    let shown =
        run("SELECT true, 0.1::float8 + 0.2, '{}'::jsonb, timestamptz '2024-01-02 03:04:05+01', NULL").await.unwrap();
    assert_eq!(shown.kinds, [Boolean, Number, Json, Text, Text]);
    assert_eq!(shown.rows, ["true|0.30000000000000004|{}|2024-01-02 02:04:05+00|NULL"]);

    assert!(run("CREATE TABLE t (id int); INSERT INTO t VALUES (1)").await.unwrap().kinds.is_empty());
    run("VACUUM t").await.unwrap();
    assert!(run("INSERT INTO t VALUES (2); COMMIT; VACUUM t").await.is_err());
    assert!(run("BEGIN; INSERT INTO t VALUES (3)").await.is_err_and(|error| error.contains("rolled back")));
    assert_eq!(run("SELECT id FROM t ORDER BY 1").await.unwrap().rows, ["1", "2"]);
    assert!(run("SELECT idd FROM t").await.is_err_and(|error| error.contains("\"idd\" does not exist")));
    assert!(run("COPY t FROM STDIN").await.is_err_and(|error| error.contains("--format csv")));
    assert!(run("SELECT pg_sleep(5)").await.is_err_and(|error| error.contains("statement timeout")));
}

#[tokio::test]
async fn a_users_query_is_shown_as_it_arrives() {
    let (warehouse, mut shown) = (warehouse(&database("").url()), Shown::default());
    let fails_late = "SELECT 1 / (100000 - n) FROM generate_series(1, 100000) n";
    assert!(warehouse.query(fails_late, &mut shown).await.is_err());
    assert_eq!(shown.rows.len(), 99_999);
}
