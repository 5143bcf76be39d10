//! `sslmode` and its companions.

use std::fs;

use tempfile::TempDir;
use waybill_testkit::{
    Authority, Credentials,
    postgres::{Database, Server, Setup},
};

use crate::support::*;

const IS_ENCRYPTED: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

fn save(folder: &TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}

/// Its address by a host name that is never looked up.
fn named(database: &Database, host: &str, query: &str) -> String {
    format!("{}?host={host}&hostaddr=127.0.0.1&{query}", database.url())
}

async fn is_encrypted(database: &Database, url: &str) -> bool {
    observe(database, &source(url), IS_ENCRYPTED).await == "true"
}

#[tokio::test]
async fn each_mode_encrypts_and_verifies_what_it_says() {
    let (authority, folder) = (Authority::generate(), tempfile::tempdir().unwrap());
    let server = Server::start(&Setup { tls: Some(&authority.issue("other.test", &["db.test"])), ..Setup::default() });
    let database = server.database();
    let right = save(&folder, "right.crt", &format!("\u{feff}{}", authority.certificate().replace('\n', "\r\n")));
    let wrong = save(&folder, ".postgresql/root.crt", &Authority::generate().certificate());
    let url = |host, mode, roots: &str| named(&database, host, &format!("sslmode={mode}&sslrootcert={roots}"));

    for (host, mode, roots, expected) in [
        ("db.test", "disable", "", false),
        ("db.test", "allow", "", false),
        ("db.test", "", "", true),
        ("db.test", "prefer", &wrong, false),
        ("db.test", "require", "", true),
        ("other.test", "require", &right, true),
        ("other.test", "verify-ca", &right, true),
        ("db.test", "verify-full", &right, true),
    ] {
        assert_eq!(is_encrypted(&database, &url(host, mode, roots)).await, expected, "{mode}");
    }
    for (host, mode, roots, part) in [
        ("db.test", "require", &*wrong, "sslrootcert"),
        ("db.test", "verify-ca", &wrong, "sslrootcert"),
        ("db.test", "verify-full", &wrong, "sslrootcert"),
        ("other.test", "verify-full", &right, "host name"),
        ("db.test", "", "system", "authority"),
    ] {
        assert_says(&connect(&url(host, mode, roots), &[]).await.unwrap_err(), &[part]);
    }

    let at_home = [("HOME", folder.path().to_str().unwrap()), ("PGSSLMODE", "require")];
    assert_says(&connect(&database.url(), &at_home).await.unwrap_err(), &["TLS failed"]);
    connect(&database.url(), &[at_home[0], at_home[1], ("PGSSLROOTCERT", &right)]).await.unwrap();

    database.execute(&numbered(50_000));
    let bound = source(&(database.url() + "?channel_binding=require")).with_slice_pages(300);
    assert_ids(&open(&bound, "t").await.read_at_once().await.unwrap(), 50_000);
}

#[tokio::test]
async fn a_server_without_tls_is_refused_where_tls_is_required() {
    let database = database("");
    assert!(!is_encrypted(&database, &database.url()).await);
    for (query, part) in [
        ("sslmode=require", "does not offer TLS"),
        ("ssl=true", "does not offer TLS"),
        ("channel_binding=require", "channel binding"),
    ] {
        assert_says(&connect(&format!("{}?{query}", database.url()), &[]).await.unwrap_err(), &[part]);
    }
}

#[tokio::test]
async fn allow_and_prefer_fall_back_and_a_self_signed_certificate_is_its_own_authority() {
    let (credentials, folder) = (Credentials::self_signed("db.test"), tempfile::tempdir().unwrap());
    let access = "hostssl test_0 all 127.0.0.1/32 scram-sha-256\nhostnossl test_1 all 127.0.0.1/32 scram-sha-256";
    let settings = "ssl_max_protocol_version = 'TLSv1.2'";
    let server = Server::start(&Setup { tls: Some(&credentials), access: Some(access), settings, ..Setup::default() });
    let (only_tls, only_plain) = (server.database(), server.database());
    assert!(is_encrypted(&only_tls, &(only_tls.url() + "?sslmode=allow")).await);
    assert!(!is_encrypted(&only_plain, &only_plain.url()).await);
    assert_says(&connect(&(only_tls.url() + "?sslmode=disable"), &[]).await.unwrap_err(), &["pg_hba.conf"]);

    let verify = |credentials: &Credentials| {
        format!("sslmode=verify-full&sslrootcert={}", save(&folder, "root.crt", &credentials.certificate))
    };
    connect(&named(&only_tls, "db.test", &verify(&credentials)), &[]).await.unwrap();
    for (host, roots) in [("other.test", &credentials), ("db.test", &Credentials::self_signed("db.test"))] {
        assert_says(&connect(&named(&only_tls, host, &verify(roots)), &[]).await.unwrap_err(), &["TLS failed"]);
    }
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let (authority, folder) = (Authority::generate(), tempfile::tempdir().unwrap());
    let server = Server::start(&Setup {
        tls: Some(&authority.issue("db.test", &[])),
        client_authority: Some(&authority.certificate()),
        access: Some("hostssl all all 127.0.0.1/32 cert"),
        ..Setup::default()
    });
    let url = server.database().url_as("postgres", "") + "?sslmode=require";
    let log_in = async |own: Credentials| {
        let (certificate, key) = (save(&folder, "own.crt", &own.certificate), save(&folder, "own.key", &own.key));
        connect(&url, &[("PGSSLCERT", &certificate), ("PGSSLKEY", &key)]).await
    };
    log_in(authority.issue("postgres", &[])).await.unwrap();
    assert_says(&connect(&url, &[]).await.unwrap_err(), &["client certificate"]);
    let error = log_in(Authority::generate().issue("postgres", &[])).await.unwrap_err();
    assert_says(&error, &["client certificate"]);
    assert!(!error.is_passing(), "{error}");
}
