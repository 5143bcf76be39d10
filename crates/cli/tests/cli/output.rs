use std::{fs::File, io::Read};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Ran, Scratch};

#[test]
fn a_failure_is_a_json_document_too() {
    let scratch = Scratch::new();
    let refused: [&[&str]; 6] = [
        &["sync"],
        &["sync", "--no-such-flag"],
        &["snyc"],
        &["status", "--project", "missing"],
        &["sync", "--from", "shop.db"],
        &["sync", "--from", "sqlite:shop.db", "--name", "../up"],
    ];
    for args in refused {
        let ran = scratch.run(&[args, &["--json"]].concat()).exits(2);
        let (document, errors) = (ran.json(), ran.errors());
        assert_eq!((&document["status"], &document["tables"]), (&"failed".into(), &serde_json::json!([])), "{ran}");
        assert!(errors.len() == 1 && document["error"].as_str().unwrap().starts_with(errors[0]), "{ran}");
    }
    assert!(scratch.files().is_empty());
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let scratch = Scratch::with_project("");
    let name = "a\u{1b}[2J\u{9b}\u{202e}\rb";
    scratch.sqlite(
        "shop.db",
        &format!("CREATE TABLE \"{name}\" (\"{name}\" TEXT); INSERT INTO \"{name}\" VALUES ('{name}')"),
    );
    let (query, unknown) = (format!("SELECT '{name}' AS \"{name}\""), format!("{name}c"));
    let commands: [&[&str]; 9] = [
        &["sync"],
        &["verify"],
        &["sync", "--dry-run"],
        &["sync", "--table", &unknown],
        &["discover"],
        &["status"],
        &["logs"],
        &["package", "list"],
        &["sql", &query],
    ];
    for args in commands {
        let (plain, json) = (scratch.run(args), scratch.run(&[args, &["--json"]].concat()));
        let output = format!("{plain}{json}");
        assert!(plain.to_string().contains(r"a\u{1b}[2J"), "{output}");
        assert!(!output.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']), "{output:?}");
    }
    assert_eq!(scratch.json(&["sql", &query], 0)[0][name], name);
}

#[test]
fn a_closed_pipe_is_success() {
    let scratch = Scratch::with_project("");
    let mut sync = scratch.command(&["sync"]).spawn().unwrap();
    drop((sync.stdout.take(), sync.stderr.take()));
    assert!(sync.wait().unwrap().success());

    let mut query = scratch.command(&["sql", "FROM range(1000000)", "--format", "csv"]).spawn().unwrap();
    query.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert_eq!(Ran::from(query.wait_with_output().unwrap()).exits(0).stderr, "");
}

#[test]
fn a_second_signal_ends_a_command_that_cannot_stop_cleanly() {
    let scratch = Scratch::with_project("");
    scratch.run(&["sync"]).exits(0);
    let mut query = scratch.command(&["sql", "FROM range(1000000)", "--format", "csv"]).spawn().unwrap();
    // The pipe fills up and stays open, so the command can never finish writing.
    let mut pipe = query.stdout.take().unwrap();
    pipe.read_exact(&mut [0; 10]).unwrap();
    for signal in [Signal::INT, Signal::TERM] {
        kill_process(Pid::from_child(&query), signal).unwrap();
    }
    assert_eq!(query.wait().unwrap().code(), Some(4));
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_is_a_failure() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    Ran::of(Scratch::new().command(&["connectors"]).stdout(full)).fails_once(1, "cannot write to stdout");
}
