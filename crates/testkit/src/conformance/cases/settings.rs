//! The user changes a table's settings.

use super::BY_CURSOR;
use crate::conformance::{
    Route,
    route::{copy_of, delete, entry, insert, lines, update},
};

const ROWS: [&str; 3] = ["1|1|a", "2|2|b", "3|3|c"];

/// Syncs, changes row 1, deletes row 2, and syncs again.
pub(super) fn give_a_past(route: &Route, tables: &[&str]) {
    route.sync();
    tables.iter().for_each(|table| route.apply(table, &[update("id=1", "stamp=4|v=changed"), delete("id=2")]));
    route.sync();
}

/// The rows that it has are the first versions.
pub fn a_mirror_takes_another_mode_by_itself(route: &Route) {
    let modes = ["soft_delete", "history", "append"];
    modes.iter().for_each(|mode| route.keyed(mode, "", &ROWS));
    route.sync();
    modes.iter().for_each(|mode| route.set(mode, &format!("mode = '{mode}'")));
    give_a_past(route, &modes);
    route.expect("soft_delete", "id|v|_wb_deleted", &["1|changed|false", "2|b|true", "3|c|false"]);
    let versions = ["1|a|false", "1|changed|true", "2|b|false", "3|c|true"];
    route.expect("history", "id|v|_wb_active", &versions);
    route.expect("append", "id|v|current", &versions);
    assert!(!route.rows("history", "_wb_valid_from").contains(&"NULL".to_owned()));
}

/// The re-sync moves the past to a table of its own.
pub fn leaving_a_mode_that_keeps_the_past_takes_a_resync(route: &Route) {
    route.keyed("t", "mode = 'history'", &ROWS);
    give_a_past(route, &["t"]);
    route.set("t", "mode = 'mirror'");
    route.expect_failure_of("t", "resync");
    let changes = entry(&route.run("resync").exits(0), "t")["changes"].clone();
    assert_eq!(lines(&route.contents(changes[0]["archive"].as_str().unwrap()), "id|v"), ["1|a", "2|b"]);
    assert_eq!(route.contents(&copy_of("t")).place("_wb_active"), None);
    route.apply("t", &[delete("id=3")]);
    route.sync();
    route.expect("t", "id|v", &["1|changed"]);
}

/// Rows are matched by the new key from then on, and the change itself makes no version.
pub fn a_change_of_key_is_followed(route: &Route) {
    let modes = ["mirror", "soft_delete", "history"];
    modes.iter().for_each(|mode| route.keyless(mode, &format!("mode = '{mode}'\nkey = ['id']"), &ROWS));
    route.sync();
    modes.iter().for_each(|mode| route.set(mode, &format!("mode = '{mode}'\nkey = ['v']")));
    route.sync();
    modes.iter().for_each(|mode| route.apply(mode, &[update("v=a", "id=3")]));
    route.sync();
    let current = ["3|a|true", "2|b|true", "3|c|true"];
    route.expect("mirror", "id|v|current", &current);
    route.expect("soft_delete", "id|v|current", &current);
    route.expect("history", "id|v|current", &[&current[..], &["1|a|false"]].concat());
}

/// Rows that the filter lets in arrive though they have not changed, and those that it shuts out go.
pub fn a_change_of_filter_is_followed(route: &Route) {
    let tables = [("by_auto", ""), ("by_cursor", BY_CURSOR)];
    tables.iter().for_each(|(table, _)| route.keyed(table, "", &ROWS));
    for (filter, ids) in [("id > 1", ["2", "3"]), ("id < 3", ["1", "2"])] {
        tables.iter().for_each(|(table, method)| route.set(table, &format!("{method}\nwhere = '{filter}'")));
        route.sync();
        tables.iter().for_each(|(table, _)| route.expect(table, "id", &ids));
    }
}

/// A column that is left out or hashed later leaves no trace in past versions, nor in the working files.
pub fn a_change_of_columns_reaches_the_past_too(route: &Route) {
    let tables = [("excluded", "exclude = ['v']"), ("listed", "columns = ['id', 'stamp']"), ("hashed", "hash = ['v']")];
    tables
        .iter()
        .for_each(|(table, _)| route.keyed(table, "mode = 'history'", &["1|1|confidential", "2|2|confidential"]));
    give_a_past(route, &tables.map(|(table, _)| table));
    tables.iter().for_each(|(table, settings)| route.set(table, &format!("mode = 'history'\n{settings}")));
    route.sync();
    for (table, _) in tables {
        route.expect(table, "id|stamp|current", &["1|1|false", "1|4|true", "2|2|false"]);
        assert_eq!(route.contents(&copy_of(table)).place("v").is_some(), table == "hashed");
    }
    let hashes = route.rows("hashed", "current|v");
    assert!(hashes[0] == hashes[1] && hashes[0].len() == "false|".len() + 64, "{hashes:?}");
    for file in route.project.files().iter().filter(|file| file.starts_with(".waybill")) {
        let bytes = std::fs::read(route.project.path(file)).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("confidential"), "{file}");
    }

    route.set("excluded", "mode = 'history'");
    route.apply("hashed", &[insert("3|5|confidential")]);
    route.sync();
    route.expect("excluded", "id|v|current", &["1|NULL|false", "1|changed|true", "2|NULL|false"]);
    assert!(route.rows("hashed", "current|v").contains(&hashes[0].replace("false", "true")));
}

/// The other tables go on, and so does this one once the setting is mended.
pub fn a_cursor_that_does_not_exist_fails_its_table_alone(route: &Route) {
    ["t", "other"].iter().for_each(|table| route.keyed(table, BY_CURSOR, &ROWS));
    route.sync();
    ["t", "other"].iter().for_each(|table| route.apply(table, &[insert("4|4|d")]));
    route.set("t", "method = 'cursor'\ncursor = 'stmap'");
    route.expect_failure_of("t", "stmap");
    route.set("t", BY_CURSOR);
    route.sync();
    ["t", "other"].iter().for_each(|table| route.expect(table, "id", &["1", "2", "3", "4"]));
}

/// The row that it collides with was loaded earlier, and is not read again.
pub fn a_key_that_is_not_unique_fails_its_table_alone(route: &Route) {
    let mut rows = super::many_rows();
    route.keyless("t", "key = ['id']\nmode = 'history'", &rows);
    route.keyed("other", "", &ROWS);
    route.sync();
    route.apply("t", &[insert("1|0|twin")]);
    route.expect_failure_of("t", "unique");
    route.apply("t", &[update("v=twin", "id=0")]);
    route.sync();
    rows.push("0|0|twin".to_owned());
    route.expect("t", "id|stamp|v", &rows);
}
