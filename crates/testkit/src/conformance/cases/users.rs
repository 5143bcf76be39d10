//! What users make in the warehouse is theirs.

use super::{METHODS, schema::retype};
use crate::conformance::{
    Route, Type,
    route::{copy_of, delete, insert, lines, update},
};

/// Through updates, moves, a re-sync and a change of type.
pub fn a_users_column_keeps_its_values(route: &Route) {
    for (table, settings) in METHODS {
        route.keyed(table, settings, &["1|1|a", "2|2|b"]);
    }
    route.sync();
    for (table, _) in METHODS {
        route.execute(&format!("ALTER TABLE {} ADD COLUMN note text", copy_of(table)));
        route.execute(&format!("UPDATE {} SET note = 'about ' || v", copy_of(table)));
        route.apply(table, &[update("id=1", "stamp=3|v=changed"), delete("id=2"), insert("2|2|b"), insert("3|3|c")]);
    }
    for command in ["sync", "resync"] {
        route.run(command).exits(0);
        for (table, _) in METHODS {
            route.expect(table, "id|v|note", &["1|changed|about a", "2|b|about b", "3|c|NULL"]);
            route.apply(table, &[retype("stamp", Type::BigInteger)]);
        }
    }
}

/// The view shows the column that is widened, and the index is on it.
pub fn views_grants_and_indexes_survive_a_reload_and_a_wider_type(route: &Route) {
    route.keyed("t", "", &["1|1|a"]);
    route.sync();
    route.execute("CREATE VIEW report AS SELECT id, stamp, v FROM app_t");
    let plain = route.destination.adornments("app_t");
    route.destination.adorn("app_t", "stamp");
    let adornments = route.destination.adornments("app_t");
    assert_ne!(adornments, plain);
    let expect_in_view = |row: &str| {
        assert_eq!(lines(&route.contents("report"), "id|stamp|v"), [row]);
        assert_eq!(route.destination.adornments("app_t"), adornments);
    };

    route.apply("t", &[update("id=1", "v=b")]);
    route.run("resync").exits(0);
    expect_in_view("1|1|b");

    route.apply("t", &[retype("stamp", Type::BigInteger), update("id=1", "stamp=9007199254740993")]);
    route.sync();
    expect_in_view("1|9007199254740993|b");
}

/// Not even a re-sync touches it.
pub fn a_table_that_waybill_did_not_make_is_left_alone(route: &Route) {
    route.keyed("t", "", &["1|1|a"]);
    route.keyed("other", "", &["1|1|a"]);
    route.execute("CREATE TABLE app_t (id integer); INSERT INTO app_t VALUES (42)");
    route.expect_failure_of("t", "app_t");
    route.run("resync").exits(1);
    route.expect("t", "id", &["42"]);
    route.expect("other", "id", &["1"]);
}
