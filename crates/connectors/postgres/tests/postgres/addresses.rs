//! Addresses, variables and files, as psql has them.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt};

use waybill_core::ErrorKind;
use waybill_testkit::{
    free_port,
    postgres::{PASSWORD, Server},
};

use crate::support::*;

const WHO: &str = "concat_ws(' ', current_user, current_setting('application_name'), current_setting('work_mem'))";

#[tokio::test]
async fn variables_fill_in_what_the_address_leaves_out() {
    let database = database("");
    let (role, port) = (database.create_role(), database.port().to_string());
    let variables = [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", &port),
        ("PGUSER", &role),
        ("PGPASSWORD", PASSWORD),
        ("PGDATABASE", database.name()),
        ("PGAPPNAME", "nightly"),
        ("PGOPTIONS", "-c work_mem=7MB"),
    ];
    for (url, expected) in [
        ("postgres://", format!("{role} nightly 7MB")),
        (" postgresql://postgres@?application_name=a%20b@c&options=\n", "postgres a b@c 4MB".to_owned()),
    ] {
        assert_eq!(observe(&database, &source_with(url, &variables).unwrap(), WHO).await, expected);
    }
}

#[tokio::test]
async fn a_service_comes_after_the_address_and_before_the_variables() {
    let (database, home) = (database(""), tempfile::tempdir().unwrap());
    let (port, name) = (database.port(), database.name());
    let services = format!(
        "\u{feff}[shop]\r\n# ours\r\nhost=127.0.0.1\r\nport = {port}\r\ndbname={name}\r\nuser=nobody\r\n\
         application_name=service\r\n[other]\r\npassword=wrong\r\n"
    );
    fs::write(home.path().join(".pg_service.conf"), services).unwrap();
    let variables =
        [("HOME", home.path().to_str().unwrap()), ("PGSERVICE", "shop"), ("PGAPPNAME", "x"), ("PGPASSWORD", PASSWORD)];
    let source = source_with("postgres://postgres@", &variables).unwrap();
    assert_eq!(observe(&database, &source, WHO).await, "postgres service 4MB");
    assert_says(&source_with("postgres://?service=shpo", &variables).err().unwrap(), &["[shpo]", ".pg_service.conf"]);
}

#[tokio::test]
async fn the_password_file_is_used_if_it_is_private() {
    let (database, home) = (database(""), tempfile::tempdir().unwrap());
    let (role, _) = login(&database, r"ALTER ROLE {role} PASSWORD 'a:b\c'");
    let (path, url) = (home.path().join(".pgpass"), database.url_as(&role, ""));
    fs::write(&path, format!("#*:*:*:*:no\r\n*:1:*:*:no\r\n127.0.0.1:*:*:{role}:a\\:b\\\\c\r\n*:*:*:*:no")).unwrap();
    let at_home = [("HOME", home.path().to_str().unwrap())];

    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    connect(&url, &at_home).await.unwrap();
    connect(&url, &[("PGPASSFILE", path.to_str().unwrap())]).await.unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    assert_says(&connect(&url, &at_home).await.unwrap_err(), &["asks for a password", "PGPASSWORD"]);
}

#[tokio::test]
async fn a_folder_is_a_socket_and_needs_no_tls() {
    let database = database(&numbered(20_000));
    let (folder, port, name) = (Server::shared().socket_folder().to_str().unwrap(), database.port(), database.name());
    for url in [
        format!("postgres://postgres@/{name}?host={folder}&port={port}&sslmode=verify-full"),
        format!("postgres://postgres@{}:{port}/{name}", folder.replace('/', "%2F")),
    ] {
        assert_eq!(observe(&database, &source(&url), "inet_server_addr() IS NULL").await, "true");
        assert_ids([&read(&source(&url), "t").await], 20_000);
    }
}

#[tokio::test]
async fn hosts_are_tried_in_turn() {
    let url = database("").url().replace('@', &format!("@127.0.0.1:{},", free_port()));
    connect(&url, &[]).await.unwrap();
}

#[tokio::test]
async fn a_password_may_hold_any_character() {
    let database = database("");
    let (role, _) = login(&database, "ALTER ROLE {role} PASSWORD 'a@/%é#?:+'");
    connect(&database.url_as(&role, "a%40%2F%25é#?:+"), &[]).await.unwrap();
}

#[test]
fn a_malformed_address_says_how_to_escape_and_shows_no_secret() {
    for url in [
        "postgres://app:sec@ret@127.0.0.1/db",
        "postgres://app:sec/ret@127.0.0.1/db",
        "postgres://app:12/secret@127.0.0.1/db",
        "postgres://app:12/sec?ret@127.0.0.1/db",
        "postgres://app:12/sec?ret=x@127.0.0.1/db",
        "postgres://app:sec@ret?x@127.0.0.1/db",
        "postgres://app:sec%ret@127.0.0.1/db",
        "postgres://app:sec%00ret@127.0.0.1/db",
        "postgres://app:secret/db",
        "postgres://127.0.0.1/db?password=sec&ret=1",
        "postgres:app:secret@127.0.0.1/db",
    ] {
        let error = source_with(url, &[]).err().expect(url);
        assert_says(&error, &["%40"]);
        assert!(!error.to_string().contains("sec") && !error.to_string().contains("ret"), "{error}");
    }
}

#[test]
fn parameters_that_cannot_be_obeyed_are_refused() {
    let refusal = |query: &str, variables| source_with(&format!("postgres://u@127.0.0.1/db?{query}"), variables).err();
    for (query, part) in [
        ("sslmod=require", "Did you mean `sslmode`?"),
        ("sslmode=on", "verify-full"),
        ("sslmode=verify-ca", "root.crt"),
        ("sslmode=require&sslrootcert=system", "verify-full"),
        ("sslmode=require&sslrootcert=/no/such.crt", "/no/such.crt"),
        ("sslcrl=list.pem", "not supported"),
        ("gssencmode=require", "not supported"),
        ("require_auth=scram-sha-256", "not supported"),
        ("port=70000", "65535"),
        ("port=1,2", "one for each host"),
        ("connect_timeout=soon", "whole number"),
    ] {
        let error = refusal(query, &[]).expect(query);
        assert_says(&error, &[part]);
        assert_eq!(error.kind(), ErrorKind::Usage);
    }
    assert_says(&refusal("", &[("PGREQUIREPEER", "postgres")]).unwrap(), &["PGREQUIREPEER"]);
    assert_eq!(refusal("gssencmode=disable&client_encoding=utf8", &[]), None);
}

#[tokio::test]
async fn a_refused_login_says_why() {
    let database = database("");
    let error = connect(&database.url_as("postgres", "hunter2"), &[]).await.unwrap_err();
    assert_says(&error, &["password authentication failed", "PGPASSWORD"]);
    assert!(error.kind() == ErrorKind::Failed && !error.to_string().contains("hunter2"));
    assert_says(&connect(&(database.url() + "x"), &[]).await.unwrap_err(), &["does not exist", "database's name"]);
}

#[tokio::test]
async fn a_host_that_is_closed_or_silent_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (port, cause) in [(free_port(), "refused"), (silent.local_addr().unwrap().port(), "timed out")] {
        let url = format!("postgres://app:{PASSWORD}@127.0.0.1:{port}/db");
        let error = soon(connect(&url, &[("PGCONNECT_TIMEOUT", "1")])).await.unwrap_err();
        assert_says(&error, &[&format!("127.0.0.1:{port}"), cause]);
        assert_eq!(error.kind(), ErrorKind::Transient);
    }
}
