//! Crashes, lost replies and full disks, from a real PostgreSQL. Each must end, after one more
//! sync, with every row there once.

use std::{fs, process::Command, thread, time::Instant};

use rustix::process::Signal;
use waybill_core::fault::POINTS;
use waybill_testkit::{
    Proxy,
    binary::TINY_STEPS,
    free_port,
    postgres::{Database, Server},
};

use crate::support::{Ran, Running, Scratch, WAREHOUSE, WAYBILL, pluck};

const ROWS: u64 = 9_000;

/// Under this budget each tiny slice is a package, so a commit takes several transactions.
struct Shop {
    database: Database,
    scratch: Scratch,
}

impl Shop {
    fn new() -> Self {
        let database = Server::shared().database();
        database.execute(&format!(
            "CREATE TABLE orders (id int PRIMARY KEY, version int, note text) PARTITION BY HASH (id);
             CREATE TABLE orders_0 PARTITION OF orders FOR VALUES WITH (MODULUS 3, REMAINDER 0);
             CREATE TABLE orders_1 PARTITION OF orders FOR VALUES WITH (MODULUS 3, REMAINDER 1);
             CREATE TABLE orders_2 PARTITION OF orders FOR VALUES WITH (MODULUS 3, REMAINDER 2);
             INSERT INTO orders SELECT id, 0, md5(id::text) FROM generate_series(1, {ROWS}) id;
             CREATE TABLE keyless AS SELECT 'same' AS note FROM generate_series(1, 3);"
        ));
        let shop = Self { database, scratch: Scratch::new() };
        shop.point_at(&shop.database.url(), WAREHOUSE);
        shop
    }

    fn point_at(&self, source: &str, warehouse: &str) {
        let destination = format!("[destinations.warehouse]\nurl = \"duckdb:{warehouse}\"");
        let integration = format!("[integrations.shop]\nsource = \"{source}\"\ndisk_budget = \"100KB\"");
        self.scratch.write("waybill.toml", format!("{destination}\n{integration}\n"));
    }

    fn change_every_row(&self) {
        self.database.execute("UPDATE orders SET version = version + 1");
    }

    fn forget_everything(&self) {
        let _ = fs::remove_dir_all(self.scratch.path(".waybill"));
        for file in [WAREHOUSE, "warehouse.duckdb.wal"] {
            let _ = fs::remove_file(self.scratch.path(file));
        }
    }

    fn command(&self, args: &[&str], failpoints: &str) -> Command {
        let mut command = self.scratch.command(args);
        command.env("FAILPOINTS", format!("{TINY_STEPS};{failpoints}"));
        command
    }

    fn run_with(&self, args: &[&str], failpoints: &str) -> Ran {
        Ran::of(&mut self.command(args, failpoints))
    }

    /// Whatever happened, a reader finds all the rows of one copy, or no table.
    #[track_caller]
    fn expect_no_half_copy(&self, case: &str) {
        if self.scratch.path(WAREHOUSE).exists() && self.scratch.tables().contains(&"shop_orders".to_owned()) {
            let seen =
                self.scratch.query("SELECT count(*), count(DISTINCT id), count(DISTINCT version) FROM shop_orders");
            assert_eq!(seen, [format!("{ROWS}|{ROWS}|1")], "{case}");
        }
    }

    #[track_caller]
    fn expect_equal(&self, case: &str) {
        let digest =
            |table| format!("SELECT md5(string_agg(id || ':' || version || note, ',' ORDER BY id)) FROM {table}");
        assert_eq!(self.scratch.query(&digest("shop_orders")), [self.database.value(&digest("orders"))], "{case}");
        assert_eq!(self.scratch.query("SELECT count(*) FROM shop_keyless"), ["3"], "{case}");
        let strays = "SELECT table_name FROM duckdb_tables() WHERE table_name ~ '_wb_(stage|gone|work)_.*' UNION ALL \
                      SELECT 'no origin' FROM shop_orders ANTI JOIN _wb_origins o ON _wb_origin = o.id";
        assert_eq!(self.scratch.query(strays), [""; 0], "{case}");
    }

    #[track_caller]
    fn sync_and_expect_equal(&self, case: &str) {
        self.run_with(&["sync"], "").exits(0);
        self.expect_equal(case);
    }
}

#[test]
fn a_kill_at_any_step_boundary_is_mended_by_the_next_sync() {
    let shop = Shop::new();
    for point in POINTS {
        shop.forget_everything();
        // On a first copy and then on a later sync, the first time that the point is passed and the second.
        for skip in ["", "1*off->"] {
            let case = format!("{point}={skip}return(kill)");
            let killed = shop.run_with(&["sync"], &case).code.is_none();
            assert!(killed || !skip.is_empty(), "{case} was never reached");
            shop.expect_no_half_copy(&case);
            shop.change_every_row();
            shop.sync_and_expect_equal(&case);
            shop.change_every_row();
        }
    }
}

#[test]
fn a_load_that_is_killed_goes_on_from_its_packages_without_the_source() {
    let shop = Shop::new();
    for point in POINTS.into_iter().filter(|point| point.starts_with("load.")) {
        shop.change_every_row();
        shop.point_at(&shop.database.url(), WAREHOUSE);
        shop.run_with(&["extract", "shop"], "").exits(0);
        shop.point_at(&format!("postgres://127.0.0.1:{}/gone", free_port()), WAREHOUSE);
        assert_eq!(shop.run_with(&["load", "shop"], &format!("{point}=return(kill)")).code, None, "{point}");
        shop.expect_no_half_copy(point);
        shop.scratch.run(&["load", "shop"]).exits(0);
        shop.expect_equal(point);
    }
}

fn kill_at_random(kills: usize) {
    let (shop, mut random) = (Shop::new(), fastrand::Rng::with_seed(7));
    let started = Instant::now();
    shop.sync_and_expect_equal("undisturbed");
    let (whole_run, mut killed) = (started.elapsed(), 0);
    for kill in 0..kills {
        match random.u8(0..4) {
            0 => shop.forget_everything(),
            _ => shop.change_every_row(),
        }
        let running = Running::start(&mut shop.command(&["sync"], ""));
        thread::sleep(whole_run.mul_f64(random.f64().powi(2)));
        running.signal(Signal::KILL);
        killed += usize::from(running.wait().code.is_none());
        shop.expect_no_half_copy(&format!("kill {kill}"));
        if random.bool() || kill + 1 == kills {
            shop.sync_and_expect_equal(&format!("kill {kill}"));
        }
    }
    assert!(killed > 0, "every run had ended before its kill");
}

#[test]
fn kills_at_random_moments_lose_and_repeat_nothing() {
    kill_at_random(15);
}

#[test]
#[ignore = "takes minutes"]
fn many_kills_at_random_moments_lose_and_repeat_nothing() {
    kill_at_random(300);
}

#[test]
fn a_lost_commit_reply_loads_nothing_twice() {
    let shop = Shop::new();
    for fault in ["load.committed=3*return(transient)", "load.before_commit=3*return(transient)"] {
        shop.change_every_row();
        shop.run_with(&["sync"], fault).exits(0).says("trying again");
        shop.expect_equal(fault);
    }
    shop.change_every_row();
    shop.run_with(&["sync"], "load.committed=return(failed)");
    shop.expect_no_half_copy("every reply lost");
    shop.sync_and_expect_equal("every reply lost");
}

#[test]
fn a_cut_connection_is_retried_within_the_run() {
    let shop = Shop::new();
    let proxy = Proxy::start(shop.database.port());
    shop.point_at(&shop.database.url_through(&proxy), WAREHOUSE);
    proxy.cut_after(300_000);
    let synced = shop.scratch.json(&["sync"], 0);
    assert_eq!(proxy.cuts(), 1);
    assert_eq!(pluck(&synced["tables"], &["name", "rows"]), ["keyless|3".to_owned(), format!("orders|{ROWS}")]);
    shop.expect_equal("after a cut");
}

#[test]
fn deleting_the_working_folder_loses_nothing() {
    let shop = Shop::new();
    shop.sync_and_expect_equal("first");
    for fault in ["", "load.committed=return(kill)"] {
        shop.change_every_row();
        shop.run_with(&["sync"], fault);
        fs::remove_dir_all(shop.scratch.path(".waybill")).unwrap();
        shop.sync_and_expect_equal(fault);
        assert_eq!(shop.scratch.tables(), ["shop_keyless", "shop_orders"]);
    }
}

#[test]
fn deleting_the_working_folder_in_mid_run_loses_nothing() {
    let shop = Shop::new();
    shop.sync_and_expect_equal("first");
    shop.change_every_row();
    let running = Running::start(&mut shop.command(&["sync"], "load.fitted=2*return(transient)"));
    let running = running.until_it_says("load.fitted");
    while fs::remove_dir_all(shop.scratch.path(".waybill")).is_err() {}
    let ran = running.wait();
    assert!(matches!(ran.code, Some(0 | 1)), "{ran}");
    shop.expect_no_half_copy("deleted in mid-run");
    shop.sync_and_expect_equal("deleted in mid-run");
}

/// A limit on the size of files fails writes as a full disk does, and needs no privilege.
#[test]
fn writes_that_fail_for_lack_of_room_give_the_remedy_and_lose_nothing() {
    let shop = Shop::new();
    // In blocks of 512 bytes: too little for the warehouse's header, for a part, and for its log.
    for (blocks, is_reload) in [(8, false), (160, false), (160, true), (500, false), (500, true)] {
        let case = format!("{blocks} blocks, reload: {is_reload}");
        if !is_reload {
            shop.forget_everything();
        }
        shop.change_every_row();
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" sync"), WAYBILL]);
        Ran::of(limited.current_dir(shop.scratch.dir())).exits(1).says("Free some space");
        shop.expect_no_half_copy(&case);
        shop.sync_and_expect_equal(&case);
    }
}

#[test]
#[ignore = "mounts a small file system, which needs Linux with user namespaces"]
fn a_really_full_disk_gives_the_remedy_and_loses_nothing() {
    let shop = Shop::new();
    let script = r#"
        mkdir -p small && mount -t tmpfs -o size=64m none small && cp waybill.toml small && cd small || exit 9
        [ "$2" = first ] || "$0" sync >/dev/null 2>&1 || exit 9
        head -c "$1"k /dev/zero >spare; cat /dev/zero >filler 2>/dev/null; rm spare
        "$0" sync; full=$?
        rm filler; "$0" sync >/dev/null 2>&1 && cp warehouse.duckdb .. || exit 8
        exit $full"#;
    let mut failures = 0;
    for free_kib in [0, 8, 40, 100, 200, 400, 600, 900, 1500, 3000] {
        for kind in ["first", "reload"] {
            let mut command = Command::new("unshare");
            command.args(["--map-root-user", "--mount", "sh", "-c", script, WAYBILL]);
            let ran = Ran::of(command.args([&free_kib.to_string(), kind]).current_dir(shop.scratch.dir()));
            if ran.code != Some(0) {
                ran.exits(1).says("Free some space");
                failures += 1;
            }
            shop.expect_equal(&format!("{free_kib} KiB free, {kind}"));
        }
    }
    assert!(failures >= 10, "only {failures} runs met a full disk");
}

#[test]
fn a_wrong_password_an_unreachable_host_and_a_missing_right_each_give_one_error() {
    let shop = Shop::new();
    shop.sync_and_expect_equal("first");
    let reader = shop.database.create_role();
    shop.database.execute(&format!("GRANT SELECT ON keyless TO {reader}"));
    let cases = [
        (shop.database.url_as(&reader, "wrong-hunter2"), "password"),
        (format!("postgres://app:hunter2@127.0.0.1:{}/shop", free_port()), "127.0.0.1"),
        (shop.database.url_as(&reader, waybill_testkit::postgres::PASSWORD), "GRANT SELECT"),
    ];
    for (url, remedy) in cases {
        shop.point_at(&url, WAREHOUSE);
        let ran = shop.scratch.run(&["sync"]).fails_once(1, remedy);
        assert!(!ran.to_string().contains("hunter2"), "{ran}");
        shop.expect_equal(remedy);
    }
}

#[test]
fn a_locked_warehouse_is_waited_for_and_then_given_up() {
    let shop = Shop::new();
    shop.sync_and_expect_equal("first");
    shop.change_every_row();
    let holder = duckdb::Connection::open(shop.scratch.path(WAREHOUSE)).unwrap();
    shop.scratch.run(&["sync"]).fails_once(4, "is locked by").says("Close it there");

    let waiting = Running::start(&mut shop.scratch.command(&["sync"])).until_it_says("waiting for");
    drop(holder);
    waiting.wait().exits(0);
    shop.expect_equal("after the wait");
}

#[test]
fn a_damaged_package_gives_one_error_and_changes_nothing() {
    let shop = Shop::new();
    shop.sync_and_expect_equal("first");
    shop.change_every_row();
    shop.scratch.run(&["extract", "shop"]).exits(0);
    let part = shop.scratch.files().into_iter().rfind(|file| file.contains("/orders-") && file.ends_with(".parquet"));
    shop.scratch.write(&part.unwrap(), "not Parquet");
    shop.scratch.run(&["load", "shop"]).fails_once(1, "is damaged").says("waybill extract");
    assert_eq!(shop.scratch.query("SELECT DISTINCT version FROM shop_orders"), ["0"]);
    shop.sync_and_expect_equal("after the damage");
}

#[test]
fn a_file_that_is_not_a_duckdb_database_is_left_alone() {
    let shop = Shop::new();
    shop.scratch.write("rows.csv", "a,b\n1,2\n");
    shop.scratch.write("notes.duckdb", "x".repeat(20_000));
    shop.scratch.sqlite("app.db", "CREATE TABLE t (a)");
    for file in ["rows.csv", "notes.duckdb", "app.db"] {
        let before = fs::read(shop.scratch.path(file)).unwrap();
        shop.point_at(&shop.database.url(), file);
        shop.scratch.run(&["sync"]).fails_once(1, "not a DuckDB database");
        assert_eq!(fs::read(shop.scratch.path(file)).unwrap(), before);
    }
}
