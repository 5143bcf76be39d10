//! Sources whose tables change, under each `on_schema_change`.

use crate::{
    route::{ORDERS, Route},
    support::pluck,
};

const NEW_COLUMN: &str = "ALTER TABLE orders ADD COLUMN paid INTEGER DEFAULT 7;";
const NEW_TABLE: &str = "CREATE TABLE refunds (id INTEGER PRIMARY KEY); INSERT INTO refunds VALUES (1);";

#[test]
fn each_change_is_followed_and_reported_once() {
    for route in Route::from_postgres(ORDERS, "") {
        assert_eq!(pluck(&route.sync(), &["changes"]), ["[]", "[]"]);
        route.change_source(&format!(
            "{NEW_COLUMN} {NEW_TABLE}
             ALTER TABLE orders RENAME region TO area; ALTER TABLE orders ALTER amount TYPE BIGINT, DROP updated_at"
        ));
        let tables = route.sync();
        let mut changes = pluck(&tables[1]["changes"], &["change", "column"]);
        changes.sort();
        assert_eq!(
            changes,
            ["column_added|paid", "column_renamed|area", "column_retyped|amount", "column_stale|updated_at"]
        );
        assert_eq!(pluck(&tables[2]["changes"], &["change"]), ["table_added"]);
        assert_eq!(
            route.rows("SELECT area, paid, updated_at FROM shop_orders WHERE id = 1"),
            ["EU|7|2022-06-01 00:00:00"]
        );
        route.run(&["logs"]).exits(0).prints("orders: column `region` was renamed to `area`");
        route.run(&["status"]).exits(0).prints("shop_orders: stale columns, which the source has dropped: updated_at");

        route.run(&["sync"]).exits(0).prints("Nothing had changed.");
        route.change_source("ALTER TABLE notes ADD COLUMN author TEXT");
        route.run(&["sync"]).exits(0).prints("Schema changes:\n  notes: column `author` was added\n");
    }
}

#[test]
fn columns_only_keeps_a_new_table_out_until_it_is_asked_for() {
    const KEYS: &str = "on_schema_change = 'columns_only'";
    for route in Route::all(ORDERS, KEYS) {
        route.sync();
        route.change_source(&format!("{NEW_COLUMN} {NEW_TABLE} CREATE TABLE returns (id INTEGER)"));
        assert_eq!(pluck(&route.sync(), &["status"]), ["done", "done", "skipped", "skipped"]);
        assert_eq!(route.rows("SELECT sum(paid) FROM shop_orders"), ["21"]);
        route.run(&["sync"]).exits(0).prints("`on_schema_change` keeps 2 new tables out");
        assert_eq!(route.tables_like("shop_"), ["shop_notes", "shop_orders"]);

        route.configure(&format!("{KEYS}\ntables = ['*', 'refunds']"));
        assert_eq!(pluck(&route.sync(), &["status"]), ["done", "done", "done", "skipped"]);
        route.run(&["resync", "--table", "returns"]).exits(0);
        assert_eq!(pluck(&route.sync(), &["status"]), ["done"; 4]);
    }
}

#[test]
fn stop_fails_a_changed_or_new_table_until_it_is_resynced() {
    for route in Route::all(ORDERS, "on_schema_change = 'stop'") {
        route.sync();
        route.change_source(NEW_COLUMN);
        route.sync_fails_alone("orders", 1, "`paid`");
        route.sync_fails_alone("orders", 1, "waybill resync");
        route.run(&["resync", "--table", "orders"]).exits(0).prints("column `paid` was added");

        route.change_source(NEW_TABLE);
        route.run(&["sync"]).fails_once(1, "table refunds: ");
        route.run(&["resync", "--table", "refunds"]).exits(0);
        route.sync();
    }
}

#[test]
fn a_type_change_that_cannot_be_made_fails_its_table_alone() {
    for route in Route::from_postgres(ORDERS, "table.orders.mode = 'soft_delete'") {
        route.sync();
        route.change_warehouse(match route.is_to_postgres() {
            true => "ALTER TABLE shop_orders ADD CHECK (amount > 0)",
            false => "ALTER TABLE shop_orders ADD PRIMARY KEY (amount)",
        });
        route.change_source("ALTER TABLE orders ALTER amount TYPE TEXT USING amount || ' EUR'");
        route.change_source("INSERT INTO notes VALUES (2, 'second')");
        route.sync_fails_alone("orders", 1, "column `amount` is to become");
        assert_eq!(route.rows("SELECT count(*) FROM shop_notes"), ["2"]);
    }
}
