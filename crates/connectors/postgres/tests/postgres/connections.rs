//! How many connections there are, and what happens when they break.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use waybill_core::{ErrorKind, Source};
use waybill_testkit::{
    Proxy,
    postgres::{Server, Setup},
    read_table,
};

use crate::support::*;

/// Opens as many readings as are allowed, lets the watcher start, and reads all their slices at once.
async fn crowd(source: &dyn Source) {
    let request = request("t");
    let readings = soon(join_all((0..source.concurrency()).map(|_| Whole::open(source, &request)))).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    for parts in soon(try_join_all(readings.iter().map(Whole::read_at_once))).await.unwrap() {
        assert_ids(&parts, 2000);
    }
}

#[tokio::test]
async fn the_cap_holds_and_a_full_pool_does_not_deadlock() {
    let database = database(&numbered(2000));
    for (cap, readers) in [(1, 1), (2, 1), (5, 4)] {
        let proxy = Proxy::start(database.port());
        let source = capped(&(database.url_through(&proxy) + "?sslmode=disable"), cap).with_slice_pages(3);
        crowd(&source).await;
        assert_eq!(source.concurrency(), readers);
        assert!((readers..=cap).contains(&proxy.peak_connections()), "{}", proxy.peak_connections());
    }
}

#[tokio::test]
async fn a_roles_lower_limit_is_kept_with_room_for_the_watcher() {
    let database = database(&numbered(2000));
    let (_, url) = login(&database, "GRANT SELECT ON t TO {role}; ALTER ROLE {role} CONNECTION LIMIT 3");
    let source = source(&url).with_slice_pages(3);
    source.discover().await.unwrap();
    assert_eq!(source.concurrency(), 2);
    crowd(&source).await;
}

#[tokio::test]
async fn connections_that_others_hold_are_done_without() {
    let database = database(&numbered(2000));
    let (_, url) = login(&database, "GRANT SELECT ON t TO {role}; ALTER ROLE {role} CONNECTION LIMIT 4");
    let (ours, others) = (source(&url).with_slice_pages(3), [source(&url), source(&url), source(&url)]);
    try_join_all(others.iter().chain([&ours]).map(Source::discover)).await.unwrap();
    assert_ids(&soon(open(&ours, "t").await.read_at_once()).await.unwrap(), 2000);
    assert_eq!(ours.concurrency(), 1);
}

#[tokio::test]
async fn small_tables_share_one_connection() {
    let database = database(&numbered(10));
    let source = source(&database.url());
    let first = observe(&database, &source, "pg_backend_pid()").await;
    assert!(read_table(&source, &request("gone")).await.is_err());
    assert_eq!(observe(&database, &source, "pg_backend_pid()").await, first);
}

#[tokio::test]
async fn a_connection_cut_at_any_point_is_a_passing_fault() {
    let database = database(&numbered(20_000));
    let proxy = Proxy::start(database.port());
    for bytes in [0, 1, 30, 200, 600, 900, 1500, 2200, 100_000, 2_000_000] {
        // With a watcher, the cut might fall on its connection and spare the read.
        let source = capped(&database.url_through(&proxy), 1);
        proxy.cut_after(bytes);
        let error = read_table(&source, &request("t")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Transient, "{bytes}: {error}");
        assert_ids([&read(&source, "t").await], 20_000);
    }
}

#[tokio::test]
async fn a_restart_spoils_a_reading_but_not_the_source() {
    let server = Server::start(&Setup::default());
    let database = server.database();
    database.execute(&numbered(900));
    let source = source(&database.url()).with_slice_pages(2);
    let reading = open(&source, "t").await;
    source.discover().await.unwrap();
    server.restart();
    assert_eq!(reading.read_at_once().await.unwrap_err().kind(), ErrorKind::Transient);
    tokio::task::yield_now().await;
    assert_ids([&read(&source, "t").await], 900);
}
