use waybill_core::{LogicalType, Table, TableId, TableKind};
use waybill_testkit::read_table;

use crate::fixture::{Fixture, assert_explains, cells, request};

fn column_names(table: &Table) -> Vec<&str> {
    table.columns.iter().map(|column| column.name.as_str()).collect()
}

#[tokio::test]
async fn lists_tables_and_views_but_not_sqlites_own() {
    let db = Fixture::new(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, note TEXT);
         CREATE TABLE sqlitex (a);
         CREATE VIEW notes AS SELECT note FROM orders;
         CREATE VIRTUAL TABLE docs USING fts5(body);
         CREATE TABLE docs_archive (a);
         INSERT INTO docs VALUES ('hello'), ('goodbye');
         ANALYZE",
    );
    let catalog = db.source.discover().await.unwrap();
    let found: Vec<_> = catalog.tables.iter().map(|table| (&*table.id.name, table.kind)).collect();
    let (table, view) = (TableKind::Table, TableKind::View);
    assert_eq!(
        found,
        [("docs", view), ("docs_archive", table), ("notes", view), ("orders", table), ("sqlitex", table)]
    );
    assert_eq!(catalog.default_schema.as_deref(), Some("main"));
    assert_eq!(column_names(&catalog.tables[0]), ["body"]);
    assert_eq!(cells(db.read_where("docs", "docs MATCH 'hello'").await.unwrap().column("body")), ["hello"]);
}

#[tokio::test]
async fn keys_are_in_key_order_and_generated_columns_arrive() {
    let db = Fixture::new(
        "CREATE TABLE t (a INT, b TEXT, twice INT AS (a * 2), loud TEXT AS (upper(b)) STORED, PRIMARY KEY (b, a))
             WITHOUT ROWID, STRICT;
         INSERT INTO t VALUES (21, 'x')",
    );
    let table = db.source.discover().await.unwrap().tables.remove(0);
    assert_eq!(table.key, ["b", "a"]);
    let contents = db.read("t").await;
    assert_eq!(contents.shape.columns, table.columns);
    assert_eq!(contents.columns.iter().flat_map(cells).collect::<Vec<_>>(), ["21", "x", "42", "X"]);
}

#[tokio::test]
async fn declared_types_are_mapped() {
    use LogicalType::*;
    let cases = [
        ("INTEGER", Int64),
        ("unsigned big int", Int64),
        ("DOUBLE PRECISION", Float64),
        ("NVARCHAR(40)", Text),
        ("BLOB", Bytes),
        ("bool", Boolean),
        ("NUMERIC( 10 , 2 )", Decimal { precision: 10, scale: 2 }),
        ("DECIMAL (38)", Decimal { precision: 38, scale: 0 }),
        ("DECIMAL(39,2)", Float64),
        ("DECIMAL(2,5)", Float64),
        ("NUMERIC", Float64),
        ("DATE", Date),
        ("datetime(6)", Timestamp),
        ("TIMESTAMP WITH TIME ZONE", TimestampTz),
        ("TIMESTAMPTZ", TimestampTz),
        ("JSON", Json),
        ("UUID", Text),
        ("", Text),
    ];
    let columns: Vec<_> = cases.iter().enumerate().map(|(at, (name, _))| format!("c{at} {name}")).collect();
    let db = Fixture::new(&format!("CREATE TABLE t ({})", columns.join(", ")));
    let table = db.source.discover().await.unwrap().tables.remove(0);
    let found: Vec<_> = table.columns.iter().map(|column| (&*column.source_type, column.ty)).collect();
    assert_eq!(found, cases);
    let empty = db.read("t").await;
    assert_eq!((empty.rows, empty.shape.columns), (0, table.columns));
}

#[tokio::test]
async fn what_cannot_be_read_fails_alone() {
    let db = Fixture::new(
        "CREATE TABLE good (a); INSERT INTO good VALUES (1);
         CREATE VIEW broken AS SELECT * FROM gone;
         PRAGMA writable_schema = ON;
         INSERT INTO sqlite_schema VALUES
             ('table', 'vectors', 'vectors', 0, 'CREATE VIRTUAL TABLE vectors USING vec0(v)')",
    );
    let catalog = db.source.discover().await.unwrap();
    assert_eq!(catalog.tables.iter().map(column_names).collect::<Vec<_>>(), [vec![], vec!["a"], vec![]]);
    let problems = db.source.check(&["broken", "good", "vectors", "absent"].map(request)).await.unwrap();
    let failed: Vec<_> = problems.iter().map(|(table, _)| table.clone()).collect();
    assert_eq!(failed, ["broken", "vectors", "absent"].map(TableId::new));
    assert_explains(&problems[0].1, "no such table: main.gone", "`tables`");
    assert_explains(&problems[1].1, "no such module: vec0", "`tables`");
    assert_explains(&problems[2].1, "no such table", "waybill discover");
    assert_eq!(read_table(&*db.source, &request("broken")).await.unwrap_err(), problems[0].1);
    assert_eq!(db.read("good").await.rows, 1);
}

#[tokio::test]
async fn any_name_stays_a_name() {
    for name in
        ["select", "a\"b", "a`b", "it's", "a.b", "x]; --", "ünï çödé", "two\nlines", "?1", "pragma_table_list", ""]
    {
        let quoted = format!("\"{}\"", name.replace('"', "\"\""));
        let db = Fixture::new(&format!(
            "CREATE TABLE {quoted} ({quoted} TEXT PRIMARY KEY); INSERT INTO {quoted} VALUES ('value')"
        ));
        let table = db.source.discover().await.unwrap().tables.remove(0);
        assert_eq!((&*table.id.name, &*table.key[0]), (name, name));
        assert_eq!(cells(db.read(name).await.column(name)), ["value"]);
    }
}

#[tokio::test]
async fn an_applications_collation_stops_only_comparisons() {
    let db = Fixture::new(
        "CREATE TABLE plain (a TEXT COLLATE backwards, padding BLOB); CREATE INDEX by_a ON plain (a);
         CREATE TABLE keyed (a TEXT COLLATE backwards PRIMARY KEY) WITHOUT ROWID;
         CREATE VIEW over_keyed AS SELECT a FROM keyed;
         INSERT INTO plain (a) VALUES ('a'), ('b'); INSERT INTO keyed VALUES ('a'), ('b')",
    );
    db.source.discover().await.unwrap();
    assert_eq!(cells(db.read("plain").await.column("a")), ["a", "b"]);
    assert_eq!(cells(db.read("keyed").await.column("a")), ["b", "a"]);
    for (table, cause) in [("plain", "no such collation sequence"), ("keyed", "no query solution")] {
        assert_explains(&db.read_where(table, "a > 'a'").await.unwrap_err(), cause, "");
    }
}

#[tokio::test]
async fn a_table_with_the_most_columns_arrives() {
    let columns: Vec<_> = (0..2000).map(|at| format!("c{at} INT")).collect();
    let db = Fixture::new(&format!("CREATE TABLE t ({}); INSERT INTO t (c1999) VALUES ('x')", columns.join(",")));
    assert_eq!(cells(db.read("t").await.column("c1999")), ["x"]);
}
