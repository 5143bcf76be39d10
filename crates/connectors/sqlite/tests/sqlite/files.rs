use std::{
    env,
    fs::{self, Permissions},
    os::unix::{
        fs::{PermissionsExt, symlink},
        process::CommandExt,
    },
    path::Path,
    process::Command,
};

use waybill_core::{ErrorKind, source::Wanted};
use waybill_testkit::{read_slices, read_table};

use crate::fixture::{Fixture, assert_explains, cells, numbers, request, source_at};

const WAL: &str = "PRAGMA journal_mode = WAL; CREATE TABLE t (n INT); INSERT INTO t VALUES (1)";

async fn assert_refused(path: &Path, cause: &str, remedy: &str) {
    let error = source_at(path).discover().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Failed);
    assert!(error.message().starts_with(path.to_str().unwrap()), "{error}");
    assert_explains(&error, cause, remedy);
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Permissions do not bind root, so there this runs the calling test again as an ordinary user.
fn ran_without_root() -> bool {
    const NOBODY: u32 = 65_534;
    if !rustix::process::geteuid().is_root() {
        return false;
    }
    let folder = tempfile::tempdir().unwrap();
    set_mode(folder.path(), 0o755);
    let program = folder.path().join("tests");
    // A child of another test could inherit a descriptor opened here for writing, and keep the copy busy.
    assert!(Command::new("cp").arg(env::current_exe().unwrap()).arg(&program).status().unwrap().success());
    let mut command = Command::new(program);
    command.args(["--exact", std::thread::current().name().unwrap()]).env_remove("TMPDIR");
    let output = command.current_dir(folder.path()).uid(NOBODY).gid(NOBODY).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{report}");
    true
}

#[tokio::test]
async fn what_is_no_database_is_named_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.db");
    assert_refused(&path, "no such file", "Check the path").await;
    assert!(!path.exists());
    assert_refused(folder.path(), "it is a folder", "file itself").await;
    for text in ["id,name\n1,Ada\n".to_owned(), "id,name\n".repeat(1000)] {
        fs::write(&path, &text).unwrap();
        assert_refused(&path, "not a SQLite database, or it is encrypted", "Check the path").await;
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

#[tokio::test]
async fn damage_is_an_error_and_never_a_shorter_table() {
    let db =
        Fixture::new(&format!("CREATE TABLE t (n INT) STRICT; {} INSERT INTO t SELECT n FROM numbers", numbers(5000)));
    let mut bytes = fs::read(&db.path).unwrap();
    let last_page = bytes.len() - 4096;
    bytes[last_page..].fill(0xff);
    fs::write(&db.path, &bytes).unwrap();
    assert_explains(&read_table(&*db.source, &request("t")).await.unwrap_err(), "damaged", ".recover");
    assert_explains(&db.read_where("t", "n > 0").await.unwrap_err(), "damaged", ".recover");
    fs::write(&db.path, &bytes[..last_page]).unwrap();
    assert_refused(&db.path, "damaged", ".recover").await;
}

#[tokio::test]
async fn an_unfinished_write_is_not_read() {
    let db = Fixture::new("CREATE TABLE t (v BLOB)");
    let writer = db.application();
    writer.execute_batch("PRAGMA cache_size = 1; BEGIN; INSERT INTO t VALUES (zeroblob(1000000))").unwrap();
    let at = |name| db.folder.path().join(name);
    fs::copy(at("app.db"), at("crashed.db")).unwrap();
    fs::copy(at("app.db-journal"), at("crashed.db-journal")).unwrap();
    assert_refused(&at("crashed.db"), "in the middle of writing", "Open it once").await;
}

#[tokio::test]
async fn identity_is_the_real_path_whatever_it_holds() {
    let db = Fixture::new("CREATE TABLE t (n)");
    let (odd, link) = (db.folder.path().join("50% ?mode=rwc#é.db"), db.folder.path().join("link"));
    fs::rename(&db.path, &odd).unwrap();
    symlink(&odd, &link).unwrap();
    let catalog = source_at(&link).discover().await.unwrap();
    assert_eq!(catalog.identity.address, format!("sqlite:{}", odd.canonicalize().unwrap().display()));
    assert_eq!((&*catalog.identity.system, catalog.identity.timeline, catalog.tables.len()), ("sqlite", None, 1));
}

#[tokio::test]
async fn a_file_that_was_replaced_is_opened_again() {
    let [old, new] = [1, 2].map(|n| Fixture::new(&format!("CREATE TABLE t (n); INSERT INTO t VALUES ({n})")));
    assert_eq!(cells(old.read("t").await.column("n")), ["1"]);
    fs::rename(&new.path, &old.path).unwrap();
    assert_eq!(cells(old.read("t").await.column("n")), ["2"]);
}

#[tokio::test]
async fn a_missing_permission_is_named() {
    if ran_without_root() {
        return;
    }
    let db = Fixture::new(WAL);
    set_mode(&db.path, 0o000);
    assert_refused(&db.path, "Permission denied", "Give this user access").await;
}

#[tokio::test]
async fn wal_is_read_without_write_access_and_leaves_no_files() {
    if ran_without_root() {
        return;
    }
    for (folder_mode, file_mode) in [(0o555, 0o644), (0o755, 0o444)] {
        let db = Fixture::new(WAL);
        set_mode(&db.path, file_mode);
        set_mode(db.folder.path(), folder_mode);
        assert_eq!(cells(db.read("t").await.column("n")), ["1"]);
        assert_eq!(fs::read_dir(db.folder.path()).unwrap().count(), 1);
        set_mode(db.folder.path(), 0o755);
    }
}

#[tokio::test]
async fn a_log_in_a_read_only_folder_is_never_ignored() {
    if ran_without_root() {
        return;
    }
    let db = Fixture::new(WAL);
    let writer = db.application();
    writer.execute_batch("INSERT INTO t VALUES (2)").unwrap();
    let at = |name| db.folder.path().join(name);
    fs::copy(at("app.db"), at("copy.db")).unwrap();
    fs::copy(at("app.db-wal"), at("copy.db-wal")).unwrap();
    set_mode(db.folder.path(), 0o555);
    assert_eq!(cells(db.read("t").await.column("n")), ["1", "2"]);
    assert_refused(&at("copy.db"), "`-shm`", "write to their folder").await;
    set_mode(db.folder.path(), 0o755);
}

#[tokio::test]
async fn a_change_during_a_read_without_locks_spoils_it() {
    if ran_without_root() {
        return;
    }
    let db =
        Fixture::new(&format!("{WAL}; CREATE VIEW large AS {} SELECT zeroblob(1000000) FROM numbers", numbers(100)));
    set_mode(db.folder.path(), 0o555);
    let mut reading = db.source.open(&request("large"), None).await.unwrap();
    set_mode(db.folder.path(), 0o755);
    db.application().execute_batch("UPDATE t SET n = 2").unwrap();
    let error = read_slices(&mut *reading, Wanted::All).await.map(|contents| contents.rows).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Transient);
    assert_explains(&error, "changed while it was read", "owner");
}
