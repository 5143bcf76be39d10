use waybill_core::{Source, TableId, TableKind, source::ReadRequest};
use waybill_testkit::read_table;

use crate::support::*;

#[tokio::test]
async fn each_table_is_listed_once_with_its_kind() {
    let database = database(
        "CREATE SCHEMA sales; CREATE TABLE sales.orders (id int); CREATE TABLE plain (id int); CREATE SEQUENCE s;
         CREATE TABLE parts (id int) PARTITION BY RANGE (id);
         CREATE TABLE sales.low PARTITION OF parts FOR VALUES FROM (0) TO (9) PARTITION BY HASH (id);
         CREATE TABLE leaf PARTITION OF sales.low FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         INSERT INTO parts VALUES (1), (2); ANALYZE leaf;
         CREATE VIEW seen AS SELECT 1; CREATE MATERIALIZED VIEW kept AS SELECT 1;
         CREATE FOREIGN DATA WRAPPER w; CREATE SERVER far FOREIGN DATA WRAPPER w;
         CREATE FOREIGN TABLE away (id int) SERVER far;",
    );
    let other = database.session();
    other.execute("CREATE TEMP TABLE passing (id int); BEGIN; LOCK plain");
    let url = database.url() + "?options=-csearch_path%3Dsales";
    let catalog = source(&url).discover().await.unwrap();
    let found: Vec<_> = catalog.tables.iter().map(|it| (it.id.to_string(), it.kind, it.estimated_rows)).collect();
    let expected = [
        ("away", TableKind::View, None),
        ("kept", TableKind::MaterializedView, None),
        ("parts", TableKind::Table, Some(2)),
        ("plain", TableKind::Table, None),
        ("seen", TableKind::View, None),
        ("sales.orders", TableKind::Table, None),
    ];
    assert_eq!(found, expected.map(|(name, kind, rows)| (name.to_owned(), kind, rows)));
    assert_eq!(catalog.default_schema.as_deref(), Some("public"));
}

#[tokio::test]
async fn a_key_is_the_primary_one_or_a_unique_index_that_covers_every_row() {
    let database = database(
        "CREATE TABLE a_primary (x int NOT NULL UNIQUE, y int, z int, PRIMARY KEY (z, y) INCLUDE (x));
         CREATE TABLE b_unique (x int UNIQUE, y int NOT NULL UNIQUE);
         CREATE TABLE c_none (x int NOT NULL, y int NOT NULL);
         CREATE UNIQUE INDEX ON c_none (x) WHERE y > 0; CREATE UNIQUE INDEX ON c_none (x, abs(y));
         CREATE TABLE d_parent (x int PRIMARY KEY); CREATE TABLE e_heir (PRIMARY KEY (x)) INHERITS (d_parent);
         CREATE TABLE f_parts (x int PRIMARY KEY) PARTITION BY LIST (x); CREATE TABLE leaf PARTITION OF f_parts DEFAULT;",
    );
    let catalog = source(&database.url()).discover().await.unwrap();
    let keys: Vec<_> = catalog.tables.iter().map(|table| table.key.join(" ")).collect();
    assert_eq!(keys, ["z y", "y", "", "", "x", "x"]);
}

#[tokio::test]
async fn columns_are_looked_up_again_and_keep_their_numbers() {
    let database = database("CREATE TABLE t (a int, b varchar(5), secret text); INSERT INTO t VALUES (1, 'x', 's')");
    let source = source(&database.url());
    source.discover().await.unwrap();
    database.execute("ALTER TABLE t DROP a; ALTER TABLE t RENAME b TO c; ALTER TABLE t ADD d int DEFAULT 7");
    let mut request = request("t");
    request.settings.exclude = vec!["secret".to_owned()];
    let contents = read_table(&source, &request).await.unwrap();
    let columns: Vec<_> = contents.shape.columns.iter().map(|it| (it.id, &*it.name, &*it.source_type)).collect();
    assert_eq!(columns, [(2, "c", "character varying(5)"), (4, "d", "integer")]);
    assert_eq!(integers([&contents], "d"), [7]);
    assert_eq!(contents.origins, [r#"SELECT "c", "d" FROM ONLY "public"."t""#]);
}

#[tokio::test]
async fn an_inheritance_parent_holds_its_heirs_rows_too() {
    let database = database(
        "CREATE TABLE parent (id int); CREATE TABLE heir (more int) INHERITS (parent);
         INSERT INTO parent VALUES (1); INSERT INTO heir SELECT generate_series(2, 1000)",
    );
    assert_ids([&read(&source(&database.url()).with_slice_pages(1), "parent").await], 1000);
}

#[tokio::test]
async fn a_materialized_view_is_empty_until_it_is_refreshed() {
    let database = database(&(numbered(500) + "CREATE MATERIALIZED VIEW m AS TABLE t WITH NO DATA"));
    let source = source(&database.url()).with_slice_pages(2);
    assert_eq!(source.check(&[request("m")]).await.unwrap(), []);
    assert_eq!(read(&source, "m").await.rows, 0);
    database.execute("REFRESH MATERIALIZED VIEW m");
    let parts = open(&source, "m").await.read_at_once().await.unwrap();
    assert!(parts.len() > 1);
    assert_ids(&parts, 500);
}

#[tokio::test]
async fn views_and_foreign_partitions_are_read_in_one_slice() {
    let database = database(&format!(
        "{} CREATE FUNCTION last_id() RETURNS int LANGUAGE sql AS 'SELECT max(id) FROM t' STABLE;
         CREATE VIEW v AS SELECT generate_series(1, last_id()) AS id;
         CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE TABLE parts (id int) PARTITION BY RANGE (id); CREATE TABLE near PARTITION OF parts DEFAULT;
         CREATE FOREIGN TABLE far PARTITION OF parts FOR VALUES FROM (1) TO (2) SERVER files OPTIONS (program 'echo 1');
         INSERT INTO near SELECT generate_series(2, 900)",
        numbered(900)
    ));
    let source = source(&database.url()).with_slice_pages(1);
    for (table, rows) in [("v", 900), ("parts", 900), ("far", 1)] {
        let contents = read(&source, table).await;
        assert_eq!(contents.origins.len(), 1);
        assert_ids([&contents], rows);
    }
}

#[tokio::test]
async fn awkward_names_stay_names() {
    let database = database(
        r#"CREATE SCHEMA "a.b'\"; CREATE TABLE "a.b'\"."x""; DROP TABLE y; --" ("id" int, "sélect ""$$" inet, "ID" int[]);
           INSERT INTO "a.b'\"."x""; DROP TABLE y; --" SELECT generate_series(1, 900), '::1', '{}'"#,
    );
    let source = source(&database.url()).with_slice_pages(2);
    let table = source.discover().await.unwrap().tables.remove(0).id;
    assert_eq!(table, TableId { schema: Some(r"a.b'\".to_owned()), name: r#"x"; DROP TABLE y; --"#.to_owned() });
    let parts = Whole::open(&source, &ReadRequest { table, ..request("") }).await.read_at_once().await.unwrap();
    assert_ids(&parts, 900);
    assert_eq!(texts(parts[0].column("sélect \"$$"))[0].as_deref(), Some("::1"));
}

#[tokio::test]
async fn a_table_that_has_gone_is_named() {
    let error = read_table(&source(&database("").url()), &request("gone")).await.unwrap_err();
    assert_says(&error, &["public.gone", "does not exist"]);
}

#[tokio::test]
async fn the_identity_holds_no_login_and_outlasts_a_denied_function() {
    let database = database("");
    let (_, url) = login(&database, "");
    let identity = source(&url).discover().await.unwrap().identity;
    assert_eq!(identity.address, format!("postgres://127.0.0.1:{}/{}", database.port(), database.name()));
    let number = database.value("SELECT system_identifier FROM pg_control_system()");
    assert_eq!((identity.system, identity.timeline), (format!("{number}/{}", database.name()), Some("1".to_owned())));

    database.execute("REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC");
    let identity = source(&url).discover().await.unwrap().identity;
    assert_eq!((identity.system, identity.timeline), (format!("unknown/{}", database.name()), None));
}

#[tokio::test]
async fn a_key_counts_as_enforced_only_if_no_write_can_get_past_it() {
    let database = database(
        "CREATE TABLE strict (x int NOT NULL UNIQUE DEFERRABLE, y int NOT NULL UNIQUE);
         CREATE TABLE deferred (x int PRIMARY KEY DEFERRABLE); CREATE TABLE invalid (x int NOT NULL);
         SET session_replication_role = replica; INSERT INTO deferred VALUES (1), (1); INSERT INTO invalid TABLE deferred",
    );
    database.session().try_query("CREATE UNIQUE INDEX CONCURRENTLY ON invalid (x)").unwrap_err();
    let source = source(&database.url());
    for (table, key, is_enforced) in [("strict", "y", true), ("deferred", "x", false), ("invalid", "", false)] {
        let shape = read(&source, table).await.shape;
        assert_eq!((&*shape.key.join(" "), shape.is_key_enforced), (key, is_enforced));
    }
}

#[tokio::test]
async fn an_incarnation_lasts_as_long_as_the_numbers_of_the_columns() {
    let database = database("CREATE TABLE t (id int); CREATE VIEW v AS SELECT 1");
    let source = source(&database.url());
    let tables = source.discover().await.unwrap().tables;
    assert!(tables[0].incarnation.is_some() && tables[1].incarnation.is_none());
    for (change, is_same) in
        [("TRUNCATE t; ALTER TABLE t RENAME id TO n", true), ("DROP TABLE t; CREATE TABLE t ()", false)]
    {
        database.execute(change);
        assert_eq!(read(&source, "t").await.shape.incarnation == tables[0].incarnation, is_same);
    }
}

#[tokio::test]
async fn a_native_type_is_one_that_every_server_has() {
    let cases = [
        ("varchar(20)[][]", Some("character varying(20)[]")),
        ("timestamptz(3)", Some("timestamp(3) with time zone")),
        ("bpchar", Some("bpchar")),
        ("inet", Some("inet")),
        ("price", Some("numeric(9,2)")),
        ("fee[]", Some("numeric(9,2)[]")),
        ("codes", Some("character(2)[]")),
        ("codes[]", None),
        ("mood", None),
        ("mood[]", None),
        ("pair", None),
        ("citext", None),
        ("regclass", None),
        ("money[]", None),
        ("int2vector", None),
    ];
    let columns: Vec<_> = cases.iter().enumerate().map(|(at, (ty, _))| format!("c{at} {ty}")).collect();
    let database = database(&format!(
        "CREATE DOMAIN price AS numeric(9,2); CREATE DOMAIN fee AS price; CREATE DOMAIN codes AS char(2)[];
         CREATE TYPE mood AS ENUM (); CREATE TYPE pair AS (a int); CREATE EXTENSION citext; CREATE TABLE t ({})",
        columns.join(", ")
    ));
    for (column, (ty, native)) in read(&source(&database.url()), "t").await.shape.columns.iter().zip(cases) {
        assert_eq!(
            column.native.as_ref().map(|it| (&*it.system, &*it.name)),
            native.map(|it| ("postgres", it)),
            "{ty}"
        );
    }
}
