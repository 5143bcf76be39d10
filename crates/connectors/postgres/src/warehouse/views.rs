//! PostgreSQL will not change the type of a column that a view uses. Such views are dropped and made again, with all
//! that hangs on them. One that would not come back the same stops the change.

use tokio_postgres::error::SqlState;
use waybill_core::Error;

use super::{errors::Answer, line::Line};
use crate::sql::{list, literal};

/// The views on those columns of `{table}` that `{statement}` names, and the views on them, each after all that it
/// uses. A row has a view's name, what would be lost, and the statements that make it.
const DEPENDENTS: &str = r#"
WITH RECURSIVE uses AS NOT MATERIALIZED (
    SELECT ev_class AS oid, refobjid, refobjsubid FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
    WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
      AND rulename = '_RETURN' AND ev_class <> refobjid
), found (oid, depth) AS (
    SELECT oid, 1 FROM uses JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid, request
    WHERE refobjid = request.relation AND strpos(request.statement, '"' || replace(attname, '"', '""') || '"') > 0
    UNION
    SELECT uses.oid, depth + 1 FROM uses JOIN found ON refobjid = found.oid WHERE depth < 100
), request (relation, statement) AS (VALUES ("#;

const SCRIPTS: &str = r#"))
SELECT name,
       CASE WHEN relkind = 'm' THEN 'is materialized'
            WHEN relpersistence = 't' THEN 'is temporary'
            WHEN NOT pg_has_role(relowner, 'USAGE') THEN 'belongs to ' || relowner::regrole
            WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid) THEN 'has a trigger'
            WHEN EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND rulename <> '_RETURN') THEN 'has a rule'
            WHEN EXISTS (SELECT FROM pg_seclabel WHERE objoid = c.oid AND classoid = 'pg_class'::regclass)
                THEN 'has a security label'
            WHEN grants.are_passed_on THEN 'has rights that a grantee has passed on'
       END,
       concat_ws(';',
           format('CREATE VIEW %s %s AS %s', name, options.clause, pg_get_viewdef(c.oid)),
           format('ALTER VIEW %s OWNER TO %s', name, relowner::regrole),
           format('REVOKE ALL ON %s FROM %s', name, concat_ws(',', 'PUBLIC', relowner::regrole, by_default.grantees)),
           grants.script,
           (SELECT string_agg(format('ALTER VIEW %s ALTER %I SET DEFAULT %s', name, attname,
                                     pg_get_expr(adbin, adrelid)), ';')
            FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE adrelid = c.oid),
           (SELECT string_agg(format('COMMENT ON %s IS %L', coalesce('COLUMN ' || name || '.' || quote_ident(attname),
                                                                     'VIEW ' || name), description), ';')
            FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
            WHERE objoid = c.oid AND classoid = 'pg_class'::regclass))
FROM (SELECT oid, oid::regclass::text AS name, max(depth) AS depth FROM found GROUP BY oid) views
JOIN pg_class c USING (oid),
LATERAL (SELECT 'WITH (' || string_agg(format('%I = %L', option_name, option_value), ',') || ')' AS clause
         FROM pg_options_to_table(reloptions)) options,
(SELECT string_agg(DISTINCT grantee::regrole::text, ',') AS grantees FROM pg_default_acl, aclexplode(defaclacl)
 WHERE defaclobjtype = 'r' AND grantee <> 0) by_default,
LATERAL (
    SELECT bool_or(grantor <> relowner) AS are_passed_on,
           string_agg(format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')', name,
                             CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                             CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END), ';') AS script
    FROM (SELECT NULL::name AS attname, coalesce(relacl, acldefault('r', relowner)) AS acl
          UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = c.oid) lists, aclexplode(acl)
) grants
ORDER BY depth, name"#;

/// Runs a statement that changes a quoted table's columns. A transaction must be open.
pub async fn alter(line: &mut Line, table: &str, statement: &str) -> Answer<()> {
    match line.run(&format!("SAVEPOINT reshape; {statement}; RELEASE reshape")).await {
        Err(trouble) if trouble.is(&SqlState::FEATURE_NOT_SUPPORTED) => {}
        outcome => return outcome.map(drop),
    }
    let query = format!("{DEPENDENTS}{}::regclass, {}{SCRIPTS}", literal(table), literal(statement));
    let mut views = Vec::new();
    for row in line.run(&format!("ROLLBACK TO reshape; RELEASE reshape; {query}")).await?.rows {
        match <[_; 3]>::try_from(row) {
            Ok([Some(name), Some(loss), _]) => return Err(in_the_way(&name, &format!("it {loss}")).into()),
            Ok([Some(name), None, Some(script)]) => views.push((name, script)),
            _ => {}
        }
    }
    if !views.is_empty() {
        line.run(&format!("DROP VIEW {}", list(views.iter().map(|(name, _)| name)))).await?;
    }
    line.run(statement).await?;
    for (name, script) in &views {
        line.run(script).await.map_err(Error::from).map_err(|error| match error.is_passing() {
            true => error,
            false => in_the_way(name, error.message()),
        })?;
    }
    Ok(())
}

fn in_the_way(view: &str, reason: &str) -> Error {
    Error::failed(format!(
        "the view {view} depends on a column whose type must change, and cannot be made again: {reason}"
    ))
    .with_remedy("Nothing was changed. Drop the view, run the command again, and then make the view anew.")
}
