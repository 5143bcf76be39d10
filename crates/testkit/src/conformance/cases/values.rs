//! Values that destinations have trouble with.

use super::{BY_CURSOR, inserts};
use crate::conformance::{
    Route, Type,
    route::{lines, update},
};

/// Every destination takes NULL for a value like any other.
pub fn a_null_in_a_key_adds_no_duplicate(route: &Route) {
    let tables = [("by_auto", ""), ("by_cursor", BY_CURSOR), ("with_history", "mode = 'history'")];
    for (table, settings) in tables {
        route.keyless(table, &format!("{settings}\nkey = ['id', 'v']"), &["1|1|NULL", "1|1|", "NULL|1|NULL"]);
    }
    route.sync();
    tables.iter().for_each(|(table, _)| route.apply(table, &[update("id=1|v=NULL", "stamp=2")]));
    let current = ["1|2|NULL|true", "1|1||true", "NULL|1|NULL|true"];
    for command in ["sync", "resync"] {
        route.run(command).exits(0);
        route.expect("by_auto", "id|stamp|v|current", &current);
        route.expect("by_cursor", "id|stamp|v|current", &current);
        route.expect("with_history", "id|stamp|v|current", &[&current[..], &["1|1|NULL|false"]].concat());
    }
}

/// The source must be able to hold it. An escape that spells it is no NUL, and is kept as it is.
pub fn a_nul_character_is_kept_or_rejected_and_its_row_loads(route: &Route) {
    let columns = [("id", Type::Integer), ("v", Type::Text), ("document", Type::Json)];
    let rows = ["1|a\0b|{\"a\":\"\\u0000\"}", "2|a\\u0000b|\"\\\\u0000\""];
    route.create("t", &columns, &["id"], "", &inserts(rows));
    if route.destination.limits().holds_nul {
        route.sync();
        return route.expect("t", "id|v|document", &rows);
    }
    for _ in 0..2 {
        route.run("sync").exits(3);
        route.expect("t", "id|v|document", &[&rows[0].replace("a\0b", "NULL"), rows[1]]);
        assert_eq!(lines(&route.contents("_wb_rejects"), "row_key|column_name"), ["{\"id\":1}|v"]);
    }
    route.apply("t", &[update("id=1", "v=mended")]);
    route.sync();
    route.expect("t", "v", &["mended", "a\\u0000b"]);
}

/// Keys that differ only in a character which the warehouse cannot hold are still two rows, or an error.
pub fn keys_with_a_nul_character_do_not_merge(route: &Route) {
    let columns = [("k", Type::Text), ("n", Type::Integer)];
    route.create("t", &columns, &["k"], "", &inserts(["ab|1", "a\0b|2", "a\0\0b|3"]));
    for rows in [["1", "2", "3"], ["1", "2", "4"]] {
        route.run("sync").exits(if route.destination.limits().holds_nul { 0 } else { 3 });
        route.expect("t", "n", &rows);
        route.apply("t", &[update("n=3", "n=4")]);
    }
}

/// Long text of several bytes a character, the first and last days of the calendar, and NULL beside them.
pub fn long_text_and_far_dates_arrive_as_they_are(route: &Route) {
    let columns = [("id", Type::Integer), ("v", Type::Text), ("document", Type::Json), ("day", Type::Date)];
    let long = "€".repeat(22_000);
    let rows = [format!("1|{long}|[\"{long}\"]|0001-01-01"), "2||null|9999-12-31".into(), "3|NULL|NULL|NULL".into()];
    route.create("first", &columns, &["id"], "", &inserts(&rows));
    route.create("later", &columns, &["id"], "", &[]);
    route.sync();
    route.apply("later", &inserts(&rows));
    route.sync();
    ["first", "later"].iter().for_each(|table| route.expect(table, "id|v|document|day", &rows));
}
