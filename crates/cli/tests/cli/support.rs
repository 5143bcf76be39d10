//! A scratch project, the binary run in it, and a look at the warehouse that it leaves.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::{Child, ChildStderr, Command, Output, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// The file of the default destination.
pub const WAREHOUSE: &str = "warehouse.duckdb";

/// A shop with two tables and a view, for `shop.db`.
pub const SHOP: &str = "
    CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT);
    INSERT INTO customers VALUES (1, 'a@example.com'), (2, 'b@example.com');
    CREATE TABLE orders (id INTEGER PRIMARY KEY, region TEXT, card TEXT);
    INSERT INTO orders VALUES (1, 'EU', '4111'), (2, 'US', '4222'), (3, 'EU', NULL);
    CREATE VIEW eu_orders AS SELECT id FROM orders WHERE region = 'EU';";

/// A project file with the integration `shop`, to which keys can be appended.
pub const SHOP_PROJECT: &str = "[integrations.shop]\nsource = \"sqlite:shop.db\"\n";

/// A folder that is deleted when dropped.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// One with [`SHOP`] and no project file.
    pub fn with_shop() -> Self {
        let scratch = Self::new();
        scratch.sqlite("shop.db", SHOP);
        scratch
    }

    /// One with [`SHOP`], and [`SHOP_PROJECT`] followed by `more`.
    pub fn with_project(more: &str) -> Self {
        let scratch = Self::with_shop();
        scratch.write("waybill.toml", format!("{SHOP_PROJECT}{more}"));
        scratch
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Every file at any depth, relative to the folder and in order.
    pub fn files(&self) -> Vec<String> {
        let (mut files, mut folders) = (Vec::new(), vec![self.dir().to_owned()]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                match path.is_dir() {
                    true => folders.push(path),
                    false => files.push(path.strip_prefix(self.dir()).unwrap().to_str().unwrap().to_owned()),
                }
            }
        }
        files.sort();
        files
    }

    /// Runs statements in a SQLite file, which is made if need be.
    pub fn sqlite(&self, name: &str, sql: &str) {
        rusqlite::Connection::open(self.path(name)).unwrap().execute_batch(sql).unwrap();
    }

    /// The binary, in this folder, with no terminal and nothing from the tester's environment.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_waybill"));
        command.args(args).current_dir(self.dir()).env_clear().env("HOME", self.dir()).env("TZ", "UTC");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    /// Runs it with `--json`, expects this exit code, and parses stdout.
    #[track_caller]
    pub fn json(&self, args: &[&str], code: i32) -> Value {
        self.run(&[args, &["--json"]].concat()).exits(code).json()
    }

    /// Rows of the default warehouse. See [`query_in`](Self::query_in).
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        self.query_in(WAREHOUSE, sql)
    }

    /// Rows of a DuckDB file, read without Waybill: each its values as text, joined by `|`.
    #[track_caller]
    pub fn query_in(&self, file: &str, sql: &str) -> Vec<String> {
        let config = duckdb::Config::default().access_mode(duckdb::AccessMode::ReadOnly).unwrap();
        let config = config.with("autoinstall_known_extensions", "false").unwrap();
        let connection = duckdb::Connection::open_with_flags(self.path(file), config).unwrap();
        let mut statement = connection.prepare(&format!("SELECT COLUMNS(*)::VARCHAR FROM ({sql})")).unwrap();
        let rows = statement.query_map([], |row| {
            let value = |at| row.get::<_, Option<String>>(at).unwrap().unwrap_or_else(|| "NULL".to_owned());
            Ok((0..row.as_ref().column_count()).map(value).collect::<Vec<_>>().join("|"))
        });
        rows.unwrap().map(Result::unwrap).collect()
    }

    /// The default warehouse's tables, without Waybill's own.
    #[track_caller]
    pub fn tables(&self) -> Vec<String> {
        self.query("SELECT table_name FROM duckdb_tables() WHERE NOT starts_with(table_name, '_wb_') ORDER BY 1")
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn prints(self, fragment: &str) -> Self {
        assert!(self.stdout.contains(fragment), "stdout lacks {fragment:?}: {self}");
        self
    }

    /// Expects the fragment on stderr.
    #[track_caller]
    pub fn says(self, fragment: &str) -> Self {
        assert!(self.stderr.contains(fragment), "stderr lacks {fragment:?}: {self}");
        self
    }

    /// Expects this exit code, and exactly one error.
    #[track_caller]
    pub fn fails_once(self, code: i32, fragment: &str) -> Self {
        assert_eq!(self.errors().len(), 1, "{self}");
        self.exits(code).says(fragment)
    }

    /// The first line of each error.
    pub fn errors(&self) -> Vec<&str> {
        self.stderr.lines().filter_map(|line| line.strip_prefix("error: ")).collect()
    }

    /// Stdout, which must be one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exit {:?}\n--- stdout\n{}--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}

/// A command in progress. It is killed if a test leaves it behind.
pub struct Running {
    child: Child,
    stderr: BufReader<ChildStderr>,
    heard: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { stderr: BufReader::new(child.stderr.take().unwrap()), child, heard: String::new() }
    }

    /// Waits for the fragment to appear on stderr.
    #[track_caller]
    pub fn until_it_says(mut self, fragment: &str) -> Self {
        while !self.heard.contains(fragment) {
            assert_ne!(
                self.stderr.read_line(&mut self.heard).unwrap(),
                0,
                "it never said {fragment:?}: {}",
                self.heard
            );
        }
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(mut self) -> Ran {
        let (mut pipe, mut stdout) = (self.child.stdout.take().unwrap(), String::new());
        std::thread::scope(|scope| {
            scope.spawn(|| pipe.read_to_string(&mut stdout).unwrap());
            self.stderr.read_to_string(&mut self.heard).unwrap();
        });
        Ran { code: self.child.wait().unwrap().code(), stdout, stderr: self.heard.clone() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// These members of each object of a JSON array, joined by `|`.
#[track_caller]
pub fn pluck(array: &Value, members: &[&str]) -> Vec<String> {
    let spell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let line =
        |object: &Value| members.iter().map(|name| spell(object.get(name).expect(name))).collect::<Vec<_>>().join("|");
    array.as_array().unwrap().iter().map(line).collect()
}
