//! What a table holds, and changing one's mind about it.

use crate::{
    route::{AMOUNTS, NEWS, ORDERS, Route},
    support::pluck,
};

const VERSIONS: &str = "SELECT id, amount, _wb_active::TEXT FROM shop_orders ORDER BY id, amount";
const HISTORY: [&str; 5] = ["1|10|false", "2|20|false", "2|21|true", "3|30|true", "4|40|true"];

#[test]
fn each_mode_keeps_what_it_promises_through_a_resync() {
    let flags = "SELECT id, amount, _wb_deleted::TEXT FROM shop_orders ORDER BY id";
    for (mode, query, expected) in [
        ("soft_delete", flags, ["1|10|true", "2|21|false", "3|30|false", "4|40|false"].as_slice()),
        ("history", VERSIONS, &HISTORY),
        ("append", AMOUNTS, &["1|10", "2|20", "2|21", "3|30", "4|40"]),
    ] {
        for route in Route::from_postgres(ORDERS, &format!("table.orders.mode = '{mode}'")) {
            route.sync();
            route.change_source(NEWS);
            route.sync();
            assert_eq!(route.rows(query), expected);
            route.run(&["resync"]).exits(0);
            assert_eq!(route.rows(query), expected);
            let status = route.json(&["status"], 0);
            assert_eq!(pluck(&status["integrations"][0]["tables"], &["mode"]), ["mirror", mode]);
        }
    }
}

#[test]
fn a_mirror_changes_mode_by_itself_and_a_history_only_by_a_resync_that_archives_it() {
    for route in Route::all(ORDERS, "") {
        route.sync();
        route.configure("table.orders.mode = 'history'");
        route.run(&["sync"]).exits(0).prints("orders: its mode changed from `mirror` to `history`");
        route.change_source(NEWS);
        route.sync();
        assert_eq!(route.rows(VERSIONS), HISTORY);

        route.configure("");
        route.sync_fails_alone("orders", 1, "waybill resync");
        let change = route.json(&["resync", "--table", "orders"], 0)["tables"][0]["changes"][0].take();
        assert_eq!([&change["change"], &change["from"], &change["to"]], ["mode_changed", "history", "mirror"]);
        assert_eq!(route.rows(AMOUNTS), ["2|21", "3|30", "4|40"]);
        assert_eq!(route.rows(&AMOUNTS.replace("shop_orders", change["archive"].as_str().unwrap())), ["1|10", "2|20"]);
        route.sync();
    }
}
