use waybill_core::Result;
use waybill_testkit::postgres::{Database, Rows};

use super::support::*;

/// All that a user could tell the views apart by, but their columns' types.
const VIEWS: &str = "
SELECT c.oid::regclass, relowner::regrole, reloptions, obj_description(c.oid),
       ARRAY(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1),
       attname, attacl, col_description(c.oid, attnum), pg_get_expr(adbin, adrelid)
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid LEFT JOIN pg_attrdef ON adrelid = c.oid AND adnum = attnum
WHERE relkind = 'v' AND c.oid > 16384 ORDER BY relname, attnum";

/// A table `t` of a login that is no superuser, after these statements. `{other}` is a role that it cannot act as.
fn with_views(sql: &str) -> (Database, String) {
    let database = database("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 7)");
    let sql = sql.replace("{other}", &database.create_role());
    let own = "GRANT CREATE ON SCHEMA public TO {role}; ALTER TABLE t OWNER TO {role}; SET ROLE {role}";
    let (_, url) = login(&database, &format!("{own}; {sql}"));
    (database, url)
}

async fn alter(url: &str, changes: &[&str]) -> Result<()> {
    let statements = changes.iter().map(|change| format!("ALTER TABLE public.t {change}")).collect();
    writer(url).await.reshape(&table("t"), statements).await
}

#[tokio::test]
async fn views_come_back_with_all_that_hangs_on_them() {
    let (database, url) = with_views(
        r#"CREATE VIEW "Low" WITH (security_barrier) AS SELECT id, n FROM t WHERE 'a\b' <> '' WITH LOCAL CHECK OPTION;
           CREATE VIEW middle (key, twice) AS SELECT id, 2 * n FROM "Low";
           CREATE VIEW high AS SELECT twice + n AS thrice FROM middle JOIN t ON id = key;
           GRANT SELECT ON "Low" TO PUBLIC; GRANT INSERT, UPDATE (n) ON "Low" TO {other} WITH GRANT OPTION;
           REVOKE DELETE ON middle FROM {role};
           COMMENT ON VIEW high IS 'it''s \ high'; COMMENT ON COLUMN middle.twice IS 'doubled';
           ALTER VIEW "Low" ALTER n SET DEFAULT 5;
           ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {other};
           RESET ROLE;
           CREATE VIEW beside AS SELECT id FROM t;
           CREATE ROLE {role}_team ROLE {role}; GRANT CREATE ON SCHEMA public TO {role}_team;
           ALTER VIEW high OWNER TO {role}_team; GRANT SELECT ON t, middle TO {role}_team;
           GRANT SELECT ON high TO {role}"#,
    );
    let before: Rows = database.query(VIEWS);
    alter(&url, &[r#"RENAME "n" TO "m""#, r#"ALTER "m" TYPE bigint"#]).await.unwrap();
    assert_eq!(database.query(VIEWS), before);
    assert_eq!(database.value("SELECT thrice || ' ' || pg_typeof(thrice) FROM high"), "21 bigint");
}

#[tokio::test]
async fn what_would_not_come_back_the_same_is_named_and_left_alone() {
    let view = "CREATE VIEW report AS SELECT n FROM t";
    let cases = [
        ("CREATE VIEW report AS SELECT sum(n) FROM t".to_owned(), "sum(text) does not exist"),
        ("CREATE MATERIALIZED VIEW report AS SELECT n FROM t".to_owned(), "materialized"),
        (format!("RESET ROLE; {view}"), "belongs to postgres"),
        (format!("{view}; CREATE RULE no AS ON DELETE TO report DO INSTEAD NOTHING"), "has a rule"),
        (format!("{view}; CREATE FUNCTION f(report) RETURNS int RETURN 1"), "function public.f"),
        (
            format!(
                "{view}; CREATE TRIGGER no INSTEAD OF UPDATE ON report
                 FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"
            ),
            "has a trigger",
        ),
        (
            format!(
                "{view}; GRANT SELECT ON report TO {{other}} WITH GRANT OPTION;
                 SET ROLE {{other}}; GRANT SELECT ON report TO PUBLIC"
            ),
            "passed on",
        ),
        ("CREATE POLICY report ON t USING (n > 0)".to_owned(), "policy"),
    ];
    for (sql, cause) in cases {
        let (database, url) = with_views(&sql);
        let before = database.query(VIEWS);
        assert_says(&alter(&url, &[r#"ALTER "n" TYPE text"#]).await.unwrap_err(), &["report", cause]);
        assert_eq!(database.query(VIEWS), before);
        assert_eq!(database.value("SELECT pg_typeof(n) FROM t"), "integer");
    }
    let (_, url) = with_views(view);
    assert_says(&alter(&url, &[r#"DROP "n""#]).await.unwrap_err(), &["view public.report depends on column n"]);
}
