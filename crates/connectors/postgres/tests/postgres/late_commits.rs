//! A transaction that commits behind the cursor still arrives.

use std::time::Duration;

use waybill_testkit::postgres::{Database, Server, Setup};

use crate::{replica::Replica, support::*};

const TABLE: &str = "CREATE TABLE t (id serial PRIMARY KEY, at timestamptz DEFAULT now());
                     INSERT INTO t SELECT FROM generate_series(1, 9)";
const INSERT: &str = "INSERT INTO t DEFAULT VALUES";

/// With no look-back, only the waiting for transactions can catch a late row. The filter shows the whole window.
fn replica(cursor: &str) -> Replica {
    let mut replica = Replica::by_cursor("t", &[cursor]);
    replica.request.settings.lookback = Some(Duration::ZERO);
    replica.request.settings.filter = Some("true".to_owned());
    replica
}

fn reader(database: &Database) -> String {
    login(database, "GRANT SELECT ON t TO {role}").1
}

#[tokio::test]
async fn a_transaction_that_has_only_begun_holds_the_floor_even_in_a_first_copy() {
    let database = database(TABLE);
    let (source, mut replica, late) = (source(&reader(&database)), replica("at"), database.session());
    late.execute("BEGIN");
    for _ in 0..3 {
        database.execute(INSERT);
        replica.sync(&source).await;
    }
    late.execute(&format!("{INSERT}; COMMIT"));
    replica.sync(&source).await;
    replica.assert_equals(&database, "SELECT id FROM t");
    assert_eq!(replica.sync(&source).await.rows, 1);
}

#[tokio::test]
async fn a_first_copy_waits_for_a_short_transaction_and_not_for_those_that_cannot_write() {
    let database = database(&format!("{TABLE}; {INSERT}"));
    let (source, mut replica) = (source(&reader(&database)), replica("id"));
    let (elsewhere, short) = (Server::shared().database().session(), database.session());
    elsewhere.execute("BEGIN; SELECT 1");
    let _ours = open(&source, "t").await;
    short.execute("BEGIN; INSERT INTO t VALUES (0)");
    let waiting = format!("SELECT count(*) > 0 FROM {OUR_SESSIONS} AND query LIKE '%virtualxid%'");
    let watched = database.clone();
    let commit = tokio::task::spawn_blocking(move || {
        watched.wait_until(&waiting);
        short.execute("COMMIT");
    });
    assert_eq!(replica.sync(&source).await.rows, 11);
    commit.await.unwrap();
    assert_eq!(replica.sync(&source).await.rows, 1);
}

#[tokio::test]
async fn a_transaction_that_is_prepared_meanwhile_is_still_waited_for() {
    let server = Server::start(&Setup { settings: "max_prepared_transactions = 2", ..Setup::default() });
    let database = server.database();
    database.execute(TABLE);
    let (source, mut replica, late) = (source(&reader(&database)), replica("id"), database.session());
    replica.sync(&source).await;
    for step in [&format!("BEGIN; {INSERT}"), "PREPARE TRANSACTION 'late'", "", "COMMIT PREPARED 'late'"] {
        late.execute(step);
        database.execute(INSERT);
        replica.sync(&source).await;
    }
    replica.assert_equals(&database, "SELECT id FROM t");
    assert_eq!(replica.sync(&source).await.rows, 1);
}

#[tokio::test]
async fn a_standby_waits_for_the_writers_it_knows_of_and_looks_back_an_hour() {
    let primary = Server::start(&Setup::default());
    let database = primary.database();
    database.execute(TABLE);
    database.execute("UPDATE t SET at = now() - id * interval '10 min' + interval '5 min'");
    let standby = primary.standby();
    let copy = standby.existing_database(database.name());
    let (source, late) = (source(&copy.url()), database.session());
    let mut replicas = [replica("id"), Replica::by_cursor("t", &["at"])];
    let slow = "INSERT INTO t (at) VALUES (now() - interval '50 min')";
    for step in ["", &format!("BEGIN; {INSERT}"), "", "COMMIT", slow] {
        late.execute(step);
        let id = database.value(&format!("{INSERT} RETURNING id"));
        copy.wait_until(&format!("SELECT max(id) = {id} FROM t"));
        for replica in &mut replicas {
            replica.sync(&source).await;
        }
    }
    replicas.iter().for_each(|replica| replica.assert_equals(&database, "SELECT id FROM t"));
    assert_eq!(replicas[0].sync(&source).await.rows, 1);
}

#[tokio::test]
async fn no_row_is_lost_in_any_order_of_beginnings_writes_commits_and_syncs() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let database = database(&format!("{TABLE}; ALTER TABLE t ADD writer int, ADD version int DEFAULT 0"));
        database.execute("ALTER TABLE t DROP at, ADD at timestamptz DEFAULT now()");
        let source = source(&reader(&database));
        let mut replicas = [replica("at"), replica("at")];
        replicas[1].request.settings.filter = None;
        let mut writers = [(); 3].map(|()| (database.session(), false));
        for step in 0..90 {
            let writer = random.usize(..writers.len());
            let (session, is_open) = &mut writers[writer];
            match (if step == 0 { 0 } else { random.u8(..8) }, *is_open) {
                (0 | 1, _) => {
                    for replica in &mut replicas {
                        replica.sync(&source).await;
                        replica
                            .assert_equals(&database, &format!("SELECT id, writer, version FROM t -- {seed}, {step}"));
                    }
                }
                (_, false) => {
                    session.execute("BEGIN");
                    *is_open = true;
                }
                (2 | 3, true) => session.execute(&format!("SAVEPOINT s; INSERT INTO t (writer) VALUES ({writer})")),
                (4, true) => session.execute(&format!(
                    "UPDATE t SET version = version + 1, at = now() WHERE writer = {writer} AND id % 2 = {step} % 2"
                )),
                (end, true) => {
                    session.execute(if end == 5 { "ROLLBACK" } else { "COMMIT" });
                    *is_open = false;
                }
            }
        }
    }
}
