//! `waybill secret`.

use std::{
    fs::{self, File},
    process::Command,
};

use crate::support::{Ran, Scratch, pluck};

const KEY: &str = "0123456789abcdef0123456789abcdef";

fn set(scratch: &Scratch, name: &str, piped: impl AsRef<[u8]>) -> Command {
    let input = tempfile::NamedTempFile::new().unwrap();
    fs::write(&input, piped).unwrap();
    let mut command = scratch.command(&["secret", "set", name]);
    command.stdin(File::open(&input).unwrap());
    command
}

#[test]
fn a_stored_secret_serves_a_sync_until_it_is_removed() {
    let scratch = Scratch::with_shop();
    let sync = || scratch.run(&["sync", "--from", "sqlite:${FILE}"]);
    for piped in ["shop.db", "shop.db\n", "\u{feff}shop.db\r\n"] {
        Ran::of(&mut set(&scratch, "FILE", piped)).exits(0).prints("Stored FILE.");
        sync().exits(0);
    }
    assert_eq!(scratch.run(&["secret", "list"]).exits(0).stdout, "FILE\n");
    let rotated = scratch.json(&["secret", "rotate"], 0);
    let old_key = rotated["old_key_file"].as_str().unwrap();
    assert!(old_key.contains("/.config/waybill/keys/"), "{old_key}");
    fs::remove_file(old_key).unwrap();
    sync().exits(0);

    Ran::of(set(&scratch, "FILE", "shop.db").env("FILE", "x")).exits(0).says("that value comes first");
    scratch.run(&["secret", "remove", "FIEL"]).fails_once(2, "Did you mean `FILE`?");
    scratch.run(&["secret", "remove", "FILE"]).exits(0);
    sync().fails_once(2, "the variable FILE is not set");
}

#[test]
fn a_value_is_never_taken_from_the_arguments_nor_repeated() {
    let scratch = Scratch::new();
    for args in [["A", "hunter2"], ["A=hunter2", "--json"], ["A", "--hunter2"], ["A", "--value=hunter2"]] {
        let ran = scratch.run(&[["secret", "set"], args].concat()).exits(2);
        assert!(ran.errors().len() == 1 && !ran.to_string().contains("hunter2"), "{ran}");
    }
    scratch.run(&["secret", "set", "A", "--json"]).fails_once(2, "the value is empty");
    Ran::of(&mut set(&scratch, "A", b"\xff\xfeh\0")).fails_once(2, "not UTF-8");
    Ran::of(&mut set(&scratch, "A", "x".repeat(1 << 20))).fails_once(2, "longer than 64 KiB");
    scratch.run(&["secret", "export-hash-key"]).fails_once(2, "there is no hash key");
    assert!(scratch.files().is_empty());
}

#[test]
fn without_the_store_s_key_only_what_needs_a_secret_fails() {
    let scratch = Scratch::with_project("[integrations.masked]\nsource = 'sqlite:shop.db'\nhash = ['email']");
    Ran::of(scratch.command(&["sync"]).env("WAYBILL_SECRET_KEY", KEY)).exits(0);
    assert!(!scratch.path(".config").exists());
    let store = scratch.read(".waybill/secrets.enc");

    for command in ["sync", "resync", "check", "secret list", "secret rotate"] {
        scratch.run(&command.split(' ').collect::<Vec<_>>()).fails_once(2, "WAYBILL_SECRET_KEY is not set");
    }
    for command in ["sync shop", "status", "discover", "package list"] {
        scratch.run(&command.split(' ').collect::<Vec<_>>()).exits(0);
    }
    assert_eq!(scratch.read(".waybill/secrets.enc"), store);
}

#[test]
fn processes_that_store_secrets_at_once_lose_none() {
    let (scratch, names) = (Scratch::new(), ["A", "B", "C", "D", "E"]);
    for child in names.map(|name| set(&scratch, name, "x").spawn().unwrap()) {
        Ran::from(child.wait_with_output().unwrap()).exits(0);
    }
    assert_eq!(pluck(&scratch.json(&["secret", "list"], 0)["secrets"], &["name"]), names);
}
