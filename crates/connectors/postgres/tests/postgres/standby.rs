use waybill_core::{ErrorKind, Source};
use waybill_testkit::postgres::{PASSWORD, Server, Setup};

use crate::support::*;

#[tokio::test]
async fn a_standby_is_the_same_source_and_gives_way_to_replay() {
    let primary = Server::start(&Setup { settings: "max_standby_streaming_delay = -1", ..Setup::default() });
    let database = primary.database();
    database.execute(&numbered(2000));
    let (role, url) = login(&database, "GRANT SELECT ON t TO {role}");
    let standby = primary.standby();
    let copy = standby.existing_database(database.name());
    let on_standby = source(&copy.url_as(&role, PASSWORD)).with_slice_pages(3);
    assert_ids(&open(&on_standby, "t").await.read_at_once().await.unwrap(), 2000);
    let identity = source(&url).discover().await.unwrap().identity;
    assert!(on_standby.discover().await.unwrap().identity.is_same_as(&identity));

    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", primary.port(), standby.port());
    let both = format!("postgres://{role}:{PASSWORD}@{hosts}/{}?target_session_attrs=", database.name());
    database.execute("CREATE VIEW port AS SELECT inet_server_port() AS id; GRANT SELECT ON port TO PUBLIC");
    copy.wait_until("SELECT to_regclass('port') IS NOT NULL");
    for (wanted, server) in [("read-write", &primary), ("standby", &standby), ("prefer-standby", &standby)] {
        let port = read(&source(&format!("{both}{wanted}")), "port").await;
        assert_eq!(integers([&port], "id"), [i64::from(server.port())]);
    }

    let reading = open(&on_standby, "t").await;
    database.execute("ALTER TABLE t ADD more int");
    let replayed = "SELECT count(*) = 1 FROM pg_attribute WHERE attname = 'more'";
    tokio::task::spawn_blocking(move || copy.wait_until(replayed)).await.unwrap();
    assert_eq!(reading.read_at_once().await.unwrap_err().kind(), ErrorKind::Busy);

    standby.promote();
    assert_eq!(on_standby.discover().await.unwrap().identity.timeline.as_deref(), Some("2"));
}

#[tokio::test]
async fn a_conflict_with_recovery_is_a_passing_fault() {
    let primary = Server::start(&Setup { settings: "max_standby_streaming_delay = 0", ..Setup::default() });
    let database = primary.database();
    database.execute(&numbered(2000));
    let standby = primary.standby();
    let copy = standby.existing_database(database.name());
    let reading = open(&source(&copy.url()), "t").await;
    database.execute("DELETE FROM t WHERE id > 1");
    database.execute("VACUUM (TRUNCATE false) t");
    database.execute("CREATE TABLE to_flush_the_log ()");
    copy.wait_until(&format!("SELECT count(*) = 0 FROM {OUR_SESSIONS}"));
    let error = reading.read_at_once().await.unwrap_err();
    assert_says(&error, &["conflict with recovery", "hot_standby_feedback"]);
    assert_eq!(error.kind(), ErrorKind::Transient);
}
