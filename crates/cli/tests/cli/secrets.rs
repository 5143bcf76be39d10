use waybill_testkit::postgres::{PASSWORD, Server};

use crate::support::{Ran, Scratch};

#[track_caller]
fn assert_no_file_has(scratch: &Scratch, secret: &str) {
    for file in scratch.files().iter().filter(|file| *file != ".env") {
        let bytes = std::fs::read(scratch.path(file)).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{file} has the secret");
    }
}

#[track_caller]
fn run_discreetly(scratch: &Scratch, args: &[&str], secret: &str) -> Ran {
    let (plain, json) = (scratch.run(args), scratch.run(&[args, &["--json"]].concat()));
    assert!(!format!("{plain}{json}").contains(secret), "{plain}{json}");
    plain
}

#[test]
fn a_password_ends_up_in_dotenv_and_nowhere_else() {
    let (scratch, database) = (Scratch::new(), Server::shared().database());
    database.execute("CREATE TABLE t AS SELECT 1 AS id");
    let url = database.url();
    run_discreetly(&scratch, &["add", "shop", "--from", &url], PASSWORD).exits(0).prints("SHOP_PASSWORD");
    assert_eq!(scratch.read(".env"), format!("SHOP_PASSWORD='{PASSWORD}'\n"));
    run_discreetly(&scratch, &["sync", "--from", &url], PASSWORD).exits(0);
    for command in ["logs", "check", "discover", "sync", "status", "runs"] {
        run_discreetly(&scratch, &[command], PASSWORD).exits(0);
    }
    assert_eq!(scratch.query("SELECT id FROM shop_t"), ["1"]);
    assert_no_file_has(&scratch, PASSWORD);
}

#[test]
fn an_address_in_the_wrong_place_is_not_echoed() {
    let scratch = Scratch::with_project("");
    let url = Server::shared().database().url_as("nobody", "hunter2");
    let misplaced: [&[&str]; 11] = [
        &[&url],
        &["sync", &url],
        &["init", &url],
        &["add", &url],
        &["logs", &url],
        &["status", &url],
        &["package", "show", &url],
        &["sync", "--to", &url],
        &["sync", "--from", &url],
        &["sync", "--from", "sqlite:shop.db", "--name", &url],
        &["sync", &format!("--form={url}")],
    ];
    for args in misplaced {
        assert_eq!(run_discreetly(&scratch, args, "hunter2").errors().len(), 1, "{args:?}");
    }
    assert_no_file_has(&scratch, "hunter2");
}

#[test]
fn a_postgres_warehouse_serves_every_command_and_its_password_stays_in_dotenv() {
    let (scratch, url) = (Scratch::with_shop(), Server::shared().database().url());
    scratch.sqlite("shop.db", "UPDATE orders SET card = CAST(x'e9' AS TEXT) WHERE id = 1");
    let run = |args: &[&str]| run_discreetly(&scratch, &[args, &["--to", &url]].concat(), PASSWORD);
    run(&["sync", "--from", "sqlite:shop.db", "--name", "shop"]).exits(3).prints("rejects list shop --to");
    run(&["status"]).exits(0).prints("shop_orders");
    run(&["rejects", "list"]).exits(0).prints(r"\xe9");
    run(&["rejects", "accept"]).exits(0).prints("Accepted 1 reject.");
    run(&["sql", "SELECT count(*) AS n FROM shop_orders"]).exits(0).prints("\n3\n");
    run(&["sql", "SELECT nothing"]).says("nothing");
    run(&["add", "shop", "--from", "sqlite:shop.db"]).exits(0).prints("WAREHOUSE_PASSWORD");
    for command in ["check", "extract", "load", "sync", "verify", "status", "logs"] {
        run_discreetly(&scratch, &[command], PASSWORD).exits(0);
    }
    assert_no_file_has(&scratch, PASSWORD);
}
