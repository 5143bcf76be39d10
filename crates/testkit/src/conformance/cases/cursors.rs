//! A cursor finds every row that was added or changed, once.

use jiff::{Timestamp, ToSpan};

use super::{BY_CURSOR, METHODS, inserts, many_rows};
use crate::conformance::{
    Route, Type,
    route::{insert, rows_read, update},
};

const DATED: [(&str, Type); 3] = [("id", Type::Integer), ("updated", Type::Timestamp), ("created", Type::Timestamp)];

/// However many they are, and with or without a key.
pub fn rows_that_tie_with_the_cursor_arrive_once(route: &Route) {
    let append = format!("{BY_CURSOR}\nmode = 'append'");
    let mut rows = vec!["0|7|first".to_owned()];
    route.keyed("merged", BY_CURSOR, &rows);
    route.keyed("appended", &append, &rows);
    route.keyless("keyless", &append, &rows);
    route.sync();
    rows.extend((1..2000).map(|id| format!("{id}|7|tie")));
    let tables = ["merged", "appended", "keyless"];
    tables.iter().for_each(|table| route.apply(table, &inserts(&rows[1..])));
    route.use_small_packages(true);
    route.sync();
    route.sync();
    tables.iter().for_each(|table| route.expect(table, "id|stamp|v", &rows));
}

/// Where the source cannot show that a transaction is open, `lookback` covers it.
pub fn a_row_that_commits_behind_the_cursor_arrives(route: &Route) {
    let by_date = "method = 'cursor'\ncursor = 'updated'";
    // They are older than any source looks back by itself.
    let row = |id, hours: i64| format!("{id}|{}|NULL", (Timestamp::now() - hours.hours()).strftime("%F %T"));
    let rows = [row(0, 40), row(1, 30), row(2, 20)];
    let [first, slow, quick] = rows.each_ref();
    route.create("watched", &DATED, &["id"], by_date, &inserts([first]));
    route.create("windowed", &DATED, &["id"], &format!("{by_date}\nlookback = '2d'"), &inserts([first, quick]));
    route.sync();
    let commit = route.source.apply_slowly("watched", &inserts([slow]));
    route.apply("watched", &inserts(if commit.is_some() { vec![quick] } else { vec![slow, quick] }));
    route.sync();
    route.sync();
    if let Some(commit) = commit {
        route.expect("watched", "id", &["0", "2"]);
        commit();
    }
    route.apply("windowed", &inserts([slow]));
    route.sync();
    route.expect("watched", "id|updated|created", &rows);
    route.expect("windowed", "id|updated|created", &rows);
}

/// A second column may stand in where the first is NULL.
pub fn rows_with_a_null_cursor_arrive(route: &Route) {
    let rows = ["1|2024-01-05 00:00:00|NULL", "2|NULL|NULL", "3|NULL|2024-01-06 00:00:00"];
    let tables = [("plain", "'updated'"), ("fallback", "['updated', 'created']")];
    for (table, cursor) in tables {
        let settings = format!("method = 'cursor'\ncursor = {cursor}\nmode = 'append'");
        route.create(table, &DATED, &["id"], &settings, &inserts(&rows[..1]));
    }
    route.sync();
    tables.iter().for_each(|(table, _)| route.apply(table, &inserts(&rows[1..])));
    route.sync();
    route.sync();
    tables.iter().for_each(|(table, _)| route.expect(table, "id|updated|created", &rows));
}

/// The highest cursors are stored first, so a cursor that was saved midway would jump past the rest.
pub fn a_kill_among_unordered_cursors_skips_no_row(route: &Route) {
    let falling = |ids: std::ops::Range<u32>, top: u32| Vec::from_iter(ids.map(|id| format!("{id}|{}|v", top - id)));
    let (mut rows, later) = (falling(0..1500, 2000), falling(1500..3000, 9000));
    route.keyed("t", BY_CURSOR, &rows);
    route.use_small_packages(true);
    route.kill("sync", "load.committed", 0);
    route.sync();
    route.apply("t", &inserts(&later));
    route.kill("sync", "load.staged", 0);
    route.sync();
    rows.extend(later);
    route.expect("t", "id|stamp|v", &rows);
}

/// The key's columns are not in the order of their names, and the source's order is not that of the bytes.
pub fn a_key_and_a_cursor_that_ignore_case_lose_no_row(route: &Route) {
    let columns = [("a", Type::CaselessText), ("z", Type::Integer), ("stamp", Type::CaselessText)];
    let mut rows = Vec::from_iter((0..400).flat_map(|z| [format!("a|{z}|a"), format!("B|{z}|B"), format!("c|{z}|a")]));
    METHODS.iter().for_each(|(table, settings)| route.create(table, &columns, &["z", "a"], settings, &inserts(&rows)));
    route.use_small_packages(true);
    route.sync();
    // By its bytes, `C` is before the `a` that is then the highest.
    METHODS.iter().for_each(|(table, _)| route.apply(table, &[insert("D|1|C")]));
    route.sync();
    rows.push("D|1|C".to_owned());
    METHODS.iter().for_each(|(table, _)| route.expect(table, "a|z|stamp", &rows));
}

/// Moving it earlier backfills, and moving it later deletes nothing.
pub fn since_bounds_what_is_read(route: &Route) {
    let since = |day: &str| format!("method = 'cursor'\ncursor = 'updated'\nsince = '{day}'");
    let rows = ["1|2021-06-01 00:00:00|NULL", "2|2022-06-01 00:00:00|NULL", "3|2023-06-01 00:00:00|NULL"];
    route.create("t", &DATED, &["id"], &since("2023-01-01"), &inserts(rows));
    route.sync();
    route.expect("t", "id", &["3"]);
    for day in ["2022-01-01", "2024-01-01"] {
        route.set("t", &since(day));
        route.sync();
        route.expect("t", "id", &["2", "3"]);
    }
    route.run("resync").exits(0);
    route.expect("t", "id", &["2", "3"]);
}

/// A source may hold its cursor back for a sync or two, while other transactions end.
pub fn a_cursor_comes_to_read_only_the_newest_rows(route: &Route) {
    route.keyed("t", BY_CURSOR, &many_rows());
    route.sync();
    route.apply("t", &[update("id=1", "stamp=9000|v=changed")]);
    let reads_little = (0..20).any(|_| rows_read(&route.sync(), "t") <= 2);
    assert!(reads_little, "every sync read old rows");
    assert!(route.rows("t", "id|v").contains(&"1|changed".to_owned()));
}
