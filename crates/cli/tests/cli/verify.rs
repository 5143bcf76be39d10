//! `waybill verify`, and its repairs.

use crate::{
    route::{AMOUNTS, NEWS, ORDERS, Route},
    support::{Scratch, pluck},
};

const COUNTS: [&str; 6] = ["name", "status", "missing", "extra", "changed", "behind"];

#[test]
fn damage_is_listed_and_only_its_rows_are_rewritten() {
    for route in Route::all(ORDERS, "") {
        route.sync();
        route.run(&["verify", "shop"]).exits(0).prints("Verified 2 tables of shop").prints("no differences");
        route.change_warehouse("UPDATE shop_orders SET id = 9 WHERE id = 1");
        route.change_warehouse("UPDATE shop_orders SET region = NULL WHERE id = 2");
        let untouched = "SELECT _wb_synced_at, _wb_origin FROM shop_orders WHERE id = 3";
        let before = route.rows(untouched);

        let found = route.json(&["verify"], 3);
        assert_eq!(found["status"], "done_with_differences");
        assert_eq!(pluck(&found["tables"], &COUNTS), ["notes|done|0|0|0|0", "orders|done_with_differences|1|1|1|0"]);
        assert_eq!(pluck(&found["tables"][1]["examples"], &["kind"]), ["missing", "changed", "extra"]);
        route.run(&["verify", "--table", "notes"]).exits(0);
        let listed = route.run(&["verify"]).exits(3).prints("1} is missing from the warehouse").prints("--repair");
        listed.prints("    region: 'US' in the source, NULL in the warehouse\n");
        assert!(!route.run(&["logs"]).exits(0).prints("orders: differs: 1 missing").stdout.contains("'US'"));

        route.run(&["verify", "--repair"]).exits(0).prints("3 differences repaired");
        assert_eq!(route.rows("SELECT id, region FROM shop_orders ORDER BY id"), ["1|EU", "2|US", "3|EU"]);
        assert_eq!(route.rows(untouched), before);
        route.run(&["verify"]).exits(0).prints("no differences");
        let runs = pluck(&route.json(&["runs", "--limit", "3"], 0)["runs"], &["command", "status"]);
        assert_eq!(runs, ["verify|done", "verify|done", "verify|done_with_differences"]);
        route.run(&["sync"]).exits(0);
        assert_eq!(route.rows(AMOUNTS), ["1|10", "2|20", "3|30"]);
    }
}

#[test]
fn rows_that_changed_since_the_last_sync_are_no_damage() {
    for keys in ["", "mode = 'history'\nhash = ['region']"] {
        for route in Route::all(ORDERS, keys) {
            route.sync();
            route.change_source(NEWS);
            assert_eq!(pluck(&route.json(&["verify"], 0)["tables"], &COUNTS)[1], "orders|done|0|0|0|3");
            route.run(&["verify", "--repair"]).exits(0).prints("The source has changed 3 rows since the last sync");
            assert_eq!(route.rows(AMOUNTS), ["1|10", "2|20", "3|30"]);
            route.sync();
            assert_eq!(pluck(&route.json(&["verify"], 0)["tables"], &COUNTS)[1], "orders|done|0|0|0|0");
        }
    }
}

#[test]
fn a_repair_removes_the_rows_whose_deletion_a_cursor_missed() {
    for route in Route::all(ORDERS, "table.orders.cursor = 'updated_at'") {
        route.sync();
        route.change_source(NEWS);
        route.sync();
        assert_eq!(pluck(&route.json(&["verify"], 3)["tables"], &COUNTS)[1], "orders|done_with_differences|0|1|0|0");
        route.run(&["verify", "--repair"]).exits(0);
        assert_eq!(route.rows(AMOUNTS), ["2|21", "3|30", "4|40"]);
    }
}

#[test]
fn verify_needs_no_project_file_and_keeps_the_terminal_safe() {
    let scratch = Scratch::with_shop();
    let ends = ["--from", "sqlite:shop.db", "--to", "duckdb:w.duckdb", "--key", "email", "--table", "customers"];
    let run = |command: &[&str]| scratch.run(&[command, &ends].concat());
    run(&["verify"]).fails_once(4, "waybill sync").prints("Verified 0 of 1 table");
    assert!(!scratch.path("w.duckdb").exists());
    run(&["sync"]).exits(0);
    let damage = "UPDATE customers SET email = 'x' || chr(27) || '[2J' || chr(8238) || chr(10) WHERE id = 1";
    scratch.run(&["sql", damage, "--to", "duckdb:w.duckdb"]).exits(0);
    let output = format!("{}{}", run(&["verify"]).exits(3).prints(r"\u{202e}"), run(&["verify", "--json"]).exits(3));
    assert!(!output.contains(['\u{1b}', '\u{202e}']), "{output:?}");
}
