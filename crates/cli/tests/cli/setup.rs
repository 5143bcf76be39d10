use crate::support::{Scratch, pluck};

#[test]
fn init_add_sync_remove() {
    let scratch = Scratch::with_shop();
    scratch.run(&["init"]).exits(0).prints("Created waybill.toml");
    let keys = ["--every", "15m", "--table", "orders", "--exclude", "orders.card"];
    let added = scratch.run(&[["add", "shop", "--from", "sqlite:shop.db"].as_slice(), &keys].concat());
    added.exits(0).prints("with 1 table.").prints("nothing runs it on its schedule");
    assert_eq!(scratch.json(&["init"], 0)["created"], false);

    scratch.run(&["sync"]).exits(0);
    scratch.run(&["remove", "shop"]).exits(0).prints("Its tables stay in the warehouse");
    assert_eq!(
        scratch.query("SELECT * EXCLUDE (_wb_scope, _wb_synced_at, _wb_origin) FROM shop_orders WHERE id = 1"),
        ["1|EU"]
    );
    scratch.run(&["sync"]).fails_once(2, "waybill.toml has no integrations");
    scratch.run(&["remove", "shop"]).fails_once(2, "no integration `shop`");
}

#[test]
fn add_writes_nothing_that_would_not_work() {
    let scratch = Scratch::with_shop();
    let add = |flags: &[&str]| scratch.run(&[&["add", "shop"], flags].concat());
    add(&[]).fails_once(2, "has no terminal to ask in");
    assert_eq!(add(&["--from", "sqlite:missing.db"]).says("missing.db").errors().len(), 1);
    add(&["--from", "sqlite:shop.db", "--exclude", "orders.crad"]).fails_once(2, "Did you mean `card`?");
    add(&["--from", "sqlite:shop.db", "--every", "often"]).fails_once(2, "`every` must be");
    add(&["--from", "sqlite:shop.db", "--to", "duckbd:w"]).fails_once(2, "Did you mean `duckdb`?");
    assert_eq!(scratch.files(), ["shop.db"]);
}

#[test]
fn add_can_bring_its_own_destination() {
    let scratch = Scratch::with_project("");
    scratch.json(&["add", "--name", "copy", "--from", "sqlite:shop.db", "--to", "duckdb:other.duckdb"], 0);
    scratch.run(&["sync"]).exits(0);
    assert_eq!(scratch.tables(), ["shop_customers", "shop_orders"]);
    scratch.run(&["sql", "SELECT 1"]).fails_once(2, "several destinations");
    scratch
        .run(&["sql", "SELECT count(*) FROM copy_orders", "--to", "warehouse_2", "--format", "csv"])
        .exits(0)
        .prints("\n3\n");
}

#[test]
fn a_mistyped_key_is_pointed_at() {
    let ran = Scratch::with_project("tabels = ['orders']").run(&["sync"]).fails_once(2, "Did you mean `tables`?");
    let expected = "error: waybill.toml:3:1: unknown key `tabels` in [integrations.shop]\n  3 | tabels = …\n    | ^\n";
    assert!(ran.stderr.starts_with(expected) && ran.stdout.is_empty(), "{ran}");
}

#[test]
fn the_demo_runs_twice_alike_and_keeps_the_user_s_changes() {
    let scratch = Scratch::new();
    let first = scratch.json(&["demo"], 0);
    assert_eq!(pluck(&first["tables"], &["name"]), ["customers", "order_items", "orders", "payments", "products"]);
    let revenue: f64 = first["query"]["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row[2].as_str().unwrap().parse::<f64>().unwrap())
        .sum();
    let shop = rusqlite::Connection::open(scratch.path("waybill-demo/shop.db")).unwrap();
    let cents: i64 =
        shop.query_row("SELECT sum(quantity * price_cents) FROM order_items", [], |row| row.get(0)).unwrap();
    assert_eq!((revenue * 100.0).round() as i64, cents);

    let edited = scratch.read("waybill-demo/waybill.toml") + "# mine\n";
    scratch.write("waybill-demo/waybill.toml", &edited);
    scratch.run(&["demo"]).exits(0).prints(first["query"]["rows"][0][2].as_str().unwrap()).prints("cd waybill-demo\n");
    assert_eq!(scratch.read("waybill-demo/waybill.toml"), edited);
}

#[test]
fn the_demo_leaves_a_folder_that_is_not_its_own() {
    let scratch = Scratch::new();
    scratch.write("waybill-demo/shop.db", "mine");
    scratch.run(&["demo"]).fails_once(2, "files that the demo did not make");
    assert_eq!(scratch.files(), ["waybill-demo/shop.db"]);
}

#[test]
fn completions_and_the_manual_know_every_command() {
    let scratch = Scratch::new();
    let help = scratch.run(&["--help"]).exits(0).stdout;
    let section = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let commands: Vec<_> =
        section.lines().filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(commands.contains(&"resync"));
    let script = scratch.run(&["completions", "bash"]).exits(0).stdout;
    for command in commands {
        assert!(script.contains(&format!("waybill,{command})")), "{command}");
        assert!(include_str!("../../../../docs/commands.md").contains(&format!("`{command}")), "{command}");
    }
}
