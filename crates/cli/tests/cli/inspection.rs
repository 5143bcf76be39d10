use crate::support::{Ran, Scratch, pluck};

const BAD_TEXT: &str = "UPDATE orders SET card = CAST(x'e9' AS TEXT) WHERE id < 3";

#[test]
fn looking_at_a_project_creates_nothing() {
    let scratch = Scratch::with_project("");
    for command in
        ["check", "discover", "status", "runs", "logs", "package list", "rejects list", "rejects accept", "connectors"]
    {
        let args: Vec<_> = command.split(' ').collect();
        assert!(!scratch.run(&args).exits(0).stdout.is_empty());
        assert_eq!(scratch.json(&args, 0)["status"], "done", "{command}");
    }
    assert_eq!(scratch.files(), ["shop.db", "waybill.toml"]);
}

#[test]
fn check_gives_every_problem_once() {
    let scratch = Scratch::with_project(
        "table.orders.exclude = ['crad']\ntable.customers.where = 'no_such_column'\n\
         [integrations.second]\nsource = 'mysql://db/shop'\n[destinations.warehouse]\nurl = '${WAREHOUSE}'",
    );
    let ran = scratch.run(&["check"]).exits(2).says("shop, second: the variable WAREHOUSE");
    assert_eq!(
        ran.says("no source of the kind `mysql`").says("Did you mean `card`?").says("no_such_column").errors().len(),
        4
    );
    scratch.write(".env", "WAREHOUSE=duckdb:w.duckdb");
    assert_eq!(scratch.run(&["check"]).exits(2).says("shop: table customers:").errors().len(), 3);
}

#[test]
fn check_says_what_has_no_effect() {
    let ran = Scratch::with_project("every = '15m'\nsince = 2024-01-01").run(&["check", "shop"]).exits(0);
    ran.prints("shop: ready to sync")
        .prints("nothing runs it on its schedule (every 15m)")
        .prints("by date: customers, orders");
}

#[test]
fn discover_shows_what_is_chosen() {
    let scratch = Scratch::with_project("table.orders.exclude = ['card']");
    let tables = &scratch.json(&["discover", "shop"], 0)["tables"];
    let expected =
        [r#"customers|table|true|auto|["id"]"#, "eu_orders|view|false|null|[]", r#"orders|table|true|auto|["id"]"#];
    assert_eq!(pluck(tables, &["name", "kind", "selected", "method", "key"]), expected);
    assert_eq!(
        pluck(&tables[2]["columns"], &["name", "type", "selected"]),
        ["id|int64|true", "region|text|true", "card|text|false"]
    );
    scratch.run(&["discover", "--from", "sqlite:shop.db"]).exits(0).prints("key (id), method auto, mode mirror");
}

#[test]
fn discover_lists_the_tables_in_spite_of_a_mistyped_one() {
    let ran = Scratch::with_project("tables = ['ordrs']").run(&["discover"]);
    ran.fails_once(2, "Did you mean `orders`?").prints("customers");
}

#[test]
fn status_runs_and_logs_tell_of_a_sync() {
    let scratch = Scratch::with_project("");
    let id = scratch.json(&["sync"], 0)["integrations"][0]["run"].as_str().unwrap().to_owned();
    assert_eq!(scratch.query("SELECT DISTINCT run FROM _wb_origins"), [id.as_str()]);
    std::fs::remove_file(scratch.path("shop.db")).unwrap();
    let failure = scratch.run(&["sync"]).errors().remove(0).to_owned();

    let shop = &scratch.json(&["status"], 0)["integrations"][0];
    assert_eq!(pluck(&shop["tables"], &["table", "rows"]), ["shop_customers|2", "shop_orders|3"]);
    assert_eq!(shop["last_run"]["status"], "failed");
    assert_eq!(pluck(&scratch.json(&["runs"], 0)["runs"], &["status", "tables", "rows"]), ["failed|0|0", "done|2|5"]);
    scratch.run(&["logs"]).exits(0).prints(&failure);
    scratch.run(&["logs", &id]).exits(0).prints("3 rows read");
    scratch.run(&["logs", "nothing"]).fails_once(2, "there is no run");
}

#[test]
fn rejects_give_exit_code_3_until_they_are_accepted() {
    let scratch = Scratch::with_project("");
    scratch.sqlite("shop.db", BAD_TEXT);
    let result = scratch.json(&["sync"], 3);
    assert_eq!(pluck(&result["tables"], &["status", "rejected"]), ["done|0", "done_with_rejects|2"]);
    let listed = scratch.json(&["rejects", "list", "shop"], 0);
    assert_eq!(pluck(&listed["rejects"], &["table", "column", "value"]), [r"shop_orders|card|\xe9"; 2]);
    assert_eq!(scratch.json(&["rejects", "list", "--limit", "1"], 0)["more"], true);

    let first = listed["rejects"][0]["id"].as_str().unwrap();
    scratch.run(&["rejects", "accept", "shop", first, "nothing"]).fails_once(2, "there is no reject `nothing`");
    assert_eq!(scratch.json(&["rejects", "accept", "--table", "customers"], 0)["accepted"], 0);
    assert_eq!(scratch.json(&["rejects", "accept", first], 0)["accepted"], 1);
    scratch.run(&["sync"]).exits(3).prints("1 value did not fit: see `waybill rejects list shop`");
    scratch.run(&["rejects", "accept", "--table", "orders"]).exits(0).prints("Accepted 1 reject.");
    scratch.run(&["sync"]).exits(0);
    assert_eq!(pluck(&scratch.json(&["rejects", "list", "--all"], 0)["rejects"], &["accepted"]), ["true"; 2]);
}

#[test]
fn status_and_rejects_serve_a_sync_that_had_no_project_file() {
    let scratch = Scratch::with_shop();
    scratch.sqlite("shop.db", BAD_TEXT);
    let ran = scratch.run(&["sync", "--from", "sqlite:shop.db", "--to", "duckdb:w.duckdb", "--name", "shop"]);
    ran.exits(3).prints("`waybill rejects list shop --to duckdb:w.duckdb`");
    scratch.run(&["status"]).exits(0).prints("last run: sync");
    let status = scratch.json(&["status", "--to", "duckdb:w.duckdb"], 0);
    assert_eq!(pluck(&status["integrations"][0]["tables"], &["name", "rejected"]), ["customers|0", "orders|2"]);
    scratch.run(&["rejects", "list", "shp", "--to", "duckdb:w.duckdb"]).fails_once(2, "Did you mean `shop`?");
    assert_eq!(scratch.json(&["rejects", "accept", "--to", "duckdb:w.duckdb"], 0)["accepted"], 2);
}

#[test]
fn status_shows_a_first_copy_that_readers_do_not_see_yet() {
    let scratch = Scratch::with_project("tables = ['big']\ndisk_budget = '1 MB'");
    scratch.sqlite(
        "shop.db",
        "CREATE TABLE big AS WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 12000)
         SELECT id, randomblob(4000) AS noise FROM n",
    );
    Ran::of(scratch.command(&["sync"]).env("FAILPOINTS", "load.committed=return(kill)"));
    scratch.run(&["status"]).exits(0).prints("shop_big: a copy is unfinished");
    let table = scratch.json(&["status"], 0)["integrations"][0]["tables"][0].take();
    assert!(table["rows"] == 0 && table["unfinished_rows"].as_u64() > Some(0), "{table}");
    scratch.run(&["sync"]).exits(0);
    let tables = &scratch.json(&["status"], 0)["integrations"][0]["tables"];
    assert_eq!(pluck(tables, &["rows", "unfinished_rows"]), ["12000|null"]);
}
