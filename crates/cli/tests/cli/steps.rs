use crate::support::{Scratch, WAREHOUSE, pluck};

#[test]
fn the_steps_run_by_hand_and_a_load_can_be_repeated() {
    let scratch = Scratch::with_project("");
    let packages = || pluck(&scratch.json(&["package", "list", "shop"], 0)["packages"], &["table", "rows", "status"]);
    assert_eq!(pluck(&scratch.json(&["extract", "shop"], 0)["tables"], &["name", "rows"]), ["customers|2", "orders|3"]);
    assert!(!scratch.path(WAREHOUSE).exists());
    assert_eq!(packages(), ["customers|2|waiting", "orders|3|waiting"]);
    scratch.run(&["normalize", "shop"]).exits(0).prints("Nothing to normalize");

    std::fs::remove_file(scratch.path("shop.db")).unwrap();
    assert_eq!(pluck(&scratch.json(&["load", "shop"], 0)["tables"], &["rows", "loaded"]), ["0|2", "0|3"]);
    scratch.run(&["load", "shop"]).exits(0).prints("already loaded");
    assert_eq!(packages(), ["customers|2|loaded", "orders|3|loaded"]);
    assert_eq!(scratch.query("SELECT count(*) FROM shop_orders"), ["3"]);
}

#[test]
fn the_steps_need_no_project_file() {
    let scratch = Scratch::with_shop();
    scratch.run(&["extract", "--from", "sqlite:shop.db", "--name", "shop"]).exits(0);
    scratch.run(&["load", "--name", "shp", "--to", "duckdb:other.duckdb"]).fails_once(2, "no integration `shp`");
    scratch.run(&["load", "--name", "shop", "--to", "duckdb:other.duckdb", "--table", "orders"]).exits(0);
    assert_eq!(scratch.query_in("other.duckdb", "SELECT count(*) FROM shop_orders"), ["3"]);

    scratch.run(&["extract", "--from", "sqlite:shop.db"]).exits(0);
    scratch.run(&["load", "--to", "duckdb:warehouse.duckdb"]).exits(0);
    assert_eq!(scratch.tables(), ["customers", "orders"]);
}

#[test]
fn a_package_shows_its_parts_and_origins_and_is_checked() {
    let scratch = Scratch::with_project("tables = ['orders']\nexclude = ['card']");
    scratch.run(&["extract"]).exits(0);
    let id = pluck(&scratch.json(&["package", "list"], 0)["packages"], &["id"]).remove(0);
    let shown = scratch.json(&["package", "show", &id], 0);
    assert_eq!(pluck(&shown["manifest"]["shape"]["columns"], &["name"]), ["id", "region"]);
    let (part, origin) = (shown["files"][0].as_str().unwrap(), &shown["manifest"]["parts"][0]["origin"]);
    scratch.run(&["package", "show", &id]).exits(0).prints(part).prints(origin["request"].as_str().unwrap());

    std::fs::write(part, "changed").unwrap();
    scratch.run(&["package", "show", &id]).fails_once(1, "does not match its checksum");
    scratch.run(&["package", "show", "orders-0.1/1"]).fails_once(2, "there is no package");
}
