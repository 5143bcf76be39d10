//! Tables are copied again, by request or because they have to be.

use super::{BY_CURSOR, METHODS, many_rows, settings::give_a_past};
use crate::{
    binary::Running,
    conformance::{
        Change, Route,
        route::{copy_of, delete, fault, insert, update},
    },
};

const ROWS: [&str; 3] = ["1|1|a", "2|2|b", "3|3|c"];

/// The source has not changed, so no method would read anything by itself.
pub fn a_dropped_or_emptied_table_is_copied_again(route: &Route) {
    let tables = [("by_auto", ""), ("by_cursor", BY_CURSOR), ("with_history", "mode = 'history'")];
    tables.iter().for_each(|(table, settings)| route.keyed(table, settings, &ROWS));
    route.sync();
    for harm in ["DELETE FROM {}", "DROP TABLE {}", "ALTER TABLE {} DROP COLUMN stamp"] {
        route.execute(&tables.map(|(table, _)| harm.replace("{}", &copy_of(table))).join(";"));
        route.sync();
        tables.iter().for_each(|(table, _)| route.expect(table, "id|stamp|v", &ROWS));
    }
}

/// It makes no new version either, and moves no period.
pub fn a_resync_keeps_history_and_deleted_rows(route: &Route) {
    let tables = [
        ("soft_delete", "id|v|_wb_deleted", 3),
        ("history", "id|v|_wb_valid_from|_wb_valid_to|_wb_active", 4),
        ("append", "id|v|current", 4),
    ];
    tables.iter().for_each(|(mode, ..)| route.keyed(mode, &format!("mode = '{mode}'"), &ROWS));
    give_a_past(route, &tables.map(|(mode, ..)| mode));
    let before = tables.map(|(mode, columns, _)| route.rows(mode, columns));
    assert_eq!(before.each_ref().map(Vec::len), tables.map(|(.., rows)| rows));
    route.run("resync").exits(0);
    assert_eq!(tables.map(|(mode, columns, _)| route.rows(mode, columns)), before);
}

/// Only an empty source empties it.
pub fn a_failed_or_repeated_reload_leaves_the_table_whole(route: &Route) {
    let rows = many_rows();
    route.keyed("t", "method = 'full'", &rows);
    route.sync();
    route.use_small_packages(true);
    route.run_with("sync", &fault("extract.part_written", 1, "return(failed)")).exits(1);
    route.expect("t", "id|stamp|v", &rows);
    route.use_small_packages(false);
    for command in ["sync", "resync"] {
        route.run(command).exits(0);
        route.expect("t", "id|stamp|v", &rows);
    }
    route.apply("t", &[Change::Empty]);
    route.sync();
    route.expect("t", "id", &[""; 0]);
}

/// They come in one transaction, and then in several readings that are loaded together.
pub fn the_last_of_several_changes_to_a_key_wins(route: &Route) {
    METHODS.iter().for_each(|(table, settings)| route.keyed(table, settings, &["0|0|z"]));
    route.sync();
    let first = [insert("1|1|a"), update("id=1", "v=b"), delete("id=1")];
    let second = [insert("2|1|a"), delete("id=2"), insert("2|1|b")];
    for changes in [[first, second].concat(), vec![update("id=2", "stamp=2|v=c")], vec![update("id=2", "stamp=3|v=a")]]
    {
        METHODS.iter().for_each(|(table, _)| route.apply(table, &changes));
        route.run("extract").exits(0);
    }
    route.run("load").exits(0);
    METHODS.iter().for_each(|(table, _)| route.expect(table, "id|v", &["0|z", "2|a"]));
}

/// Two run in one project, and a third in another. Each wins, or ends as unfinished.
pub fn syncs_at_once_leave_each_version_once(route: &Route) {
    let mut rows = many_rows();
    route.keyed("history", "mode = 'history'", &rows);
    route.keyless("append", "mode = 'append'", &rows);
    let elsewhere = tempfile::tempdir().unwrap();
    std::fs::write(elsewhere.path().join("waybill.toml"), route.project_file()).unwrap();
    for round in 0..3 {
        let mut commands = ["sync", "sync", "sync"].map(|sync| route.command(sync, ""));
        commands[2].current_dir(elsewhere.path());
        let ended = commands.map(|mut command| Running::start(&mut command)).map(Running::wait);
        assert!(ended.iter().all(|ran| matches!(ran.code, Some(0 | 4))), "{ended:#?}");
        if ended.iter().all(|ran| ran.code == Some(4)) {
            // Each table has had a winner, but no run has won them all.
            route.sync();
        }
        rows.extend((round > 0).then(|| format!("1|1|round {}", round - 1)));
        for table in ["history", "append"] {
            route.expect(table, "id|stamp|v", &rows);
            route.apply(table, &[update("id=1", &format!("v=round {round}"))]);
        }
    }
}
