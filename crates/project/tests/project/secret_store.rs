use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use secrecy::ExposeSecret;
use waybill_core::Result;
use waybill_project::{Draft, HASH_KEY, Project, SecretStore};

use crate::Folder;

const STORE: &str = ".waybill/secrets.enc";
const KEY_FILES: &str = "WAYBILL_KEY_DIR=keys";
const FIRST_KEY: &str = "the first key, long enough to be taken";
const SECOND_KEY: &str = "the-second-key-long-enough-to-be-taken";

/// A project whose source is the variable `V`.
fn project() -> Folder {
    let folder = Folder::with("[integrations.shop]\nsource = '${V}'\n[env.prod]");
    with_variables(&folder, "");
    folder
}

fn with_variables(folder: &Folder, lines: &str) {
    folder.write(".env", format!("{KEY_FILES}\n{lines}"));
}

fn set(folder: &Folder, name: &str, value: &str) -> Result<()> {
    folder.project().secrets().set(name, &value.into(), false).map(drop)
}

fn value(folder: &Folder) -> Result<String> {
    Ok(folder.project().source(&folder.file().integrations[0])?.address.expose_secret().to_owned())
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, fragment: &str) {
    let error = result.err().expect(fragment).to_string();
    assert!(error.contains(fragment), "{error}");
}

/// Every use of the store fails alike, and leaves it as it is.
#[track_caller]
fn assert_shut(folder: &Folder, fragment: &str) {
    let (before, project) = (fs::read(folder.path(STORE)).unwrap(), folder.project());
    assert_fails(value(folder), fragment);
    assert_fails(set(folder, "OTHER", "x"), fragment);
    assert_fails(project.secrets().remove("V", false), fragment);
    assert_fails(project.secrets().rotate(), fragment);
    assert_fails(project.generate_hash_key(), fragment);
    assert_eq!(fs::read(folder.path(STORE)).unwrap(), before);
}

#[test]
fn a_secret_comes_back_exactly_and_is_stored_privately() {
    let (folder, secret) = (project(), " hunter2 \"é\"\r\n${PATH}\\ ");
    let key_file = folder.project().secrets().set("V", &secret.into(), false).unwrap().file.unwrap();
    assert_eq!(value(&folder).unwrap(), secret);
    assert!(!folder.read(STORE).contains("hunter2") && !folder.read(STORE).contains(&hex::encode("hunter2")));
    assert_eq!([mode(&folder.path(STORE)), mode(&key_file), mode(&folder.path("keys"))], [0o600, 0o600, 0o700]);

    let before = folder.read(STORE);
    set(&folder, "V", secret).unwrap();
    assert_ne!(folder.read(STORE), before, "each write has a nonce of its own");
    folder.project().secrets().remove("V", false).unwrap();
    assert_fails(value(&folder), "or run `waybill secret set V`");
}

#[test]
fn dotenv_comes_before_the_store_and_then_needs_no_key() {
    let folder = project();
    set(&folder, "V", "stored").unwrap();
    with_variables(&folder, "V=clear\nWAYBILL_SECRET_KEY=short");
    assert_eq!(value(&folder).unwrap(), "clear");
}

#[test]
fn an_environment_has_a_store_of_its_own() {
    let folder = project();
    set(&folder, "V", "for development").unwrap();
    let prod = Project::open(folder.0.path(), Some("prod")).unwrap();
    assert_fails(prod.source(&folder.file().integrations[0]), "`waybill secret set V --env 'prod'`");
}

#[test]
fn a_missing_or_wrong_key_is_named() {
    let folder = project();
    let key_file = folder.project().secrets().set("V", &"x".into(), false).unwrap().file.unwrap();
    let key = fs::read_to_string(&key_file).unwrap();
    fs::write(&key_file, &key[1..]).unwrap();
    assert_shut(&folder, ".key is damaged");
    fs::remove_file(&key_file).unwrap();
    assert_shut(&folder, "WAYBILL_SECRET_KEY is not set, and");
    with_variables(&folder, &format!("WAYBILL_SECRET_KEY={SECOND_KEY}"));
    assert_shut(&folder, "WAYBILL_SECRET_KEY is another key");
    for weak in ["", "hunter2", FIRST_KEY] {
        with_variables(&folder, &format!("WAYBILL_SECRET_KEY={weak}"));
        assert_shut(&folder, "at least 32 characters, and no comma");
    }
    with_variables(&folder, &format!("WAYBILL_SECRET_KEY={key}"));
    assert_eq!(value(&folder).unwrap(), "x");
}

#[test]
fn no_change_to_the_file_goes_unnoticed() {
    let folder = project();
    set(&folder, "V", "x").unwrap();
    let whole = folder.read(STORE).into_bytes();
    for at in 0..whole.len() - 1 {
        let mut changed = whole.clone();
        changed[at] = if changed[at] == b'0' { b'1' } else { b'0' };
        for damaged in [&changed, &whole[..at]] {
            folder.write(STORE, damaged);
            assert_fails(value(&folder), "secret store");
        }
    }
    for damaged in [b"".as_slice(), b"\xff\0", &whole[..whole.len() - 3]] {
        folder.write(STORE, damaged);
        assert_shut(&folder, "is damaged. Restore it");
    }
    folder.write(STORE, "waybill secrets, format 2\nwho knows");
    assert_shut(&folder, "has format 2, and this Waybill knows only format 1");
    folder.write(STORE, String::from_utf8(whole).unwrap().replace('\n', "\r\n"));
    assert_eq!(value(&folder).unwrap(), "x");
}

#[test]
fn rotation_moves_between_key_files_and_variables() {
    let (folder, first) = (project(), FIRST_KEY.replace(',', ""));
    let rotate = || folder.project().secrets().rotate();
    assert_fails(rotate(), "no secret store yet");
    set(&folder, "V", "x").unwrap();
    let (old, new) = rotate().unwrap();
    assert_ne!(old, new);
    fs::remove_file(old.file.unwrap()).unwrap();
    assert_eq!(value(&folder).unwrap(), "x");

    with_variables(&folder, &format!("WAYBILL_SECRET_KEY={first}"));
    assert_eq!(folder.project().secrets().set("W", &"y".into(), false).unwrap(), new, "only rotation changes the key");
    assert_eq!(rotate().unwrap().1.file, None);
    assert_fails(rotate(), "already encrypted with the key in");

    with_variables(&folder, &format!("WAYBILL_SECRET_KEY={SECOND_KEY}\nWAYBILL_OLD_SECRET_KEYS=older, {first}"));
    assert_eq!(value(&folder).unwrap(), "x");
    rotate().unwrap();
    with_variables(&folder, &format!("WAYBILL_SECRET_KEY={first}"));
    assert_shut(&folder, "is another key");
    with_variables(&folder, &format!("WAYBILL_SECRET_KEY={SECOND_KEY}"));
    assert_eq!(folder.project().secrets().names().unwrap(), ["V", "W"]);
}

#[test]
fn writers_at_the_same_time_lose_nothing_and_agree_on_one_hash_key() {
    let folder = &project();
    let write = |name| {
        set(folder, name, "x").unwrap();
        let key = folder.project().generate_hash_key().unwrap();
        folder.project().secrets().rotate().unwrap();
        key.expose_secret().to_owned()
    };
    let keys = std::thread::scope(|scope| {
        ["A", "B", "C", "D"].map(|name| scope.spawn(move || write(name))).map(|writer| writer.join().unwrap())
    });
    assert_eq!(folder.project().secrets().names().unwrap(), ["A", "B", "C", "D", HASH_KEY]);
    assert_eq!(keys, [folder.project().hash_key().unwrap().unwrap().expose_secret(); 4]);
}

#[test]
fn the_hash_key_is_not_lost_by_accident_and_is_never_empty() {
    let folder = project();
    assert!(folder.project().hash_key().unwrap().is_none());
    with_variables(&folder, "WAYBILL_HASH_KEY='mine");
    assert_fails(folder.project().generate_hash_key(), "line 2 of .env");
    with_variables(&folder, "WAYBILL_HASH_KEY=' '");
    assert_fails(folder.project().hash_key(), "WAYBILL_HASH_KEY is empty");

    with_variables(&folder, "");
    set(&folder, HASH_KEY, "first").unwrap();
    set(&folder, HASH_KEY, "first").unwrap();
    assert_fails(set(&folder, HASH_KEY, "second"), "--force");
    assert_fails(folder.project().secrets().remove(HASH_KEY, false), "--force");
    folder.project().secrets().set(HASH_KEY, &" second\n".into(), true).unwrap();
    assert_eq!(folder.project().hash_key().unwrap().unwrap().expose_secret(), "second");
}

#[test]
fn what_cannot_be_stored_is_refused() {
    let (folder, longest) = (project(), "x".repeat(SecretStore::MAX_VALUE_BYTES));
    assert_fails(set(&folder, "V=hunter2", "x"), "only letters, digits and `_`");
    assert_fails(set(&folder, "WAYBILL_SECRET_KEY", "x"), "cannot be in it");
    assert_fails(set(&folder, "V", " "), "is empty");
    assert_fails(set(&folder, "V", &format!("{longest}x")), "longer than 64 KiB");
    assert!(!folder.path(".waybill").exists());

    // Each of these bytes takes twelve in the file.
    let bulky = "\u{1}".repeat(SecretStore::MAX_VALUE_BYTES);
    let refusal = (0..9).find_map(|at| set(&folder, &format!("V{at}"), &bulky).err()).unwrap();
    assert_eq!(refusal.message(), "the secret store is full");
    assert_eq!(folder.project().secrets().names().unwrap().len(), 5);
}

#[test]
fn adding_an_integration_does_not_override_a_stored_password() {
    let folder = project();
    set(&folder, "CRM_PASSWORD", "theirs").unwrap();
    let (project, file) = (folder.project(), folder.file());
    let added = project.add("crm", &project.address("postgres://a:ours@db"), &file.destinations[0], &Draft::default());
    assert_eq!(added.unwrap().variables, ["CRM_PASSWORD_2"]);
}
