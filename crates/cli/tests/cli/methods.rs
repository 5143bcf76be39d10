//! Finding changes, and what a run says of them.

use crate::{
    route::{AMOUNTS, NEWS, ORDERS, Route},
    support::pluck,
};

const EFFECT: [&str; 5] = ["name", "added", "updated", "deleted", "total_rows"];

#[test]
fn a_run_counts_what_changed_and_says_little_if_nothing_did() {
    for route in Route::all(ORDERS, "") {
        assert_eq!(pluck(&route.sync(), &["rows", "loaded"]), ["1|1", "3|3"]);
        let quiet = route.run(&["sync"]).exits(0).prints("Synced 2 tables of shop: 0 rows read");
        assert_eq!((quiet.stdout.lines().count(), quiet.stderr.lines().count()), (1, 1), "{quiet}");
        quiet.prints("Nothing had changed.");

        route.change_source(NEWS);
        assert_eq!(pluck(&route.sync(), &EFFECT), ["notes|0|0|0|1", "orders|1|1|1|3"]);
        assert_eq!(route.rows(AMOUNTS), ["2|21", "3|30", "4|40"]);
        route.run(&["logs"]).exits(0).prints("orders: 1 added, 1 updated, 1 deleted");
        route.change_source("DELETE FROM orders WHERE id = 3");
        route.run(&["sync"]).exits(0).prints("1 deleted").prints("1 table had nothing new.");
    }
}

#[test]
fn a_cursor_brings_new_and_changed_rows_and_sees_no_delete() {
    for route in Route::all(ORDERS, "table.orders.cursor = 'updated_at'") {
        let shown = route.run(&["discover", "--table", "orders"]).exits(0);
        shown.prints("method cursor (updated_at), mode mirror").prints("A cursor does not see deletes.");
        route.sync();
        route.change_source(NEWS);
        assert_eq!(pluck(&route.sync(), &EFFECT)[1], "orders|1|1|0|4");
        assert_eq!(route.rows(AMOUNTS), ["1|10", "2|21", "3|30", "4|40"]);
    }
}

#[test]
fn a_cursor_that_does_not_exist_fails_its_table_alone() {
    for route in Route::all(ORDERS, "") {
        route.sync();
        route.change_source(&format!("{NEWS} INSERT INTO notes VALUES (2, 'second')"));
        route.configure("table.orders.cursor = 'update_at'");
        route.sync_fails_alone("orders", 2, "`cursor` names the column `update_at`, which does not exist");
        assert_eq!(route.rows("SELECT count(*) FROM shop_notes"), ["2"]);
        route.run(&["check"]).fails_once(2, "Did you mean `updated_at`?");
    }
}

#[test]
fn a_key_that_is_not_unique_fails_its_table_alone() {
    for route in Route::all(ORDERS, "table.orders.key = 'amount'") {
        route.sync();
        route.change_source("INSERT INTO orders VALUES (5, 'US', 30, NULL)");
        route.sync_fails_alone("orders", 1, "unique");
        route.configure("table.orders.key = 'region'");
        route.sync_fails_alone("orders", 1, "unique");
        route.configure("");
        assert_eq!(route.sync()[1]["changes"][0]["key"][0], "id");
        assert_eq!(route.rows(AMOUNTS), ["1|10", "2|20", "3|30", "5|30"]);
    }
}

#[test]
fn an_earlier_since_backfills_and_a_later_one_deletes_nothing() {
    let since = |date: &str| format!("since = {date}\ntable.orders.cursor = 'updated_at'");
    for route in Route::all(ORDERS, &since("2024-01-01")) {
        let notes = &route.json(&["check"], 0)["integrations"][0]["notes"];
        assert_eq!(notes[0], "these tables ignore `since`, as no cursor reads them by date: notes");
        route.sync();
        assert_eq!(route.rows(AMOUNTS), ["3|30"]);
        route.configure(&since("2023-06-01T02:00:00+02:00"));
        route.sync();
        assert_eq!(route.rows(AMOUNTS), ["2|20", "3|30"]);
        route.configure(&since("2025-01-01"));
        route.sync();
        route.run(&["verify"]).exits(0);
        route.change_source("ALTER TABLE orders ADD COLUMN note TEXT");
        route.sync();
        assert_eq!(route.rows(AMOUNTS), ["2|20", "3|30"]);
    }
}

#[test]
fn an_extract_reads_only_what_its_destination_lacks() {
    for route in Route::all(ORDERS, "") {
        route.sync();
        route.change_source(NEWS);
        assert_eq!(route.json(&["extract"], 0)["tables"][0]["rows"], 0);
        route.run(&["load"]).exits(0).prints("1 added, 1 updated, 1 deleted");
        assert_eq!(route.rows(AMOUNTS), ["2|21", "3|30", "4|40"]);

        let blind = route.run(&["extract", "--to", "${UNSET}", "--json"]).exits(0).says("every row is read");
        assert_eq!(pluck(&blind.json()["tables"], &["rows"]), ["1", "3"]);
    }
}
