use waybill_core::{Destination, Endpoint, ErrorKind};
use waybill_postgres::{Environment, PostgresWarehouse};
use waybill_sql::SqlDestination;
use waybill_testkit::postgres::{PASSWORD, SUPERUSER, Server, Setup};

use super::support::*;

const OWN_TABLES: &str =
    "SELECT string_agg(schemaname, ',' ORDER BY schemaname) FROM pg_tables WHERE tablename = '_wb_state'";

fn destination(url: &str, schema: Option<&str>) -> impl Destination + use<> {
    let schema = schema.map(str::to_owned);
    SqlDestination::new(warehouse_at(&Endpoint { schema: schema.clone(), ..Endpoint::new(url, "/") }), schema)
}

#[tokio::test]
async fn a_login_that_owns_two_schemas_is_told_to_choose() {
    let database = database("");
    let (role, url) =
        login(&database, "CREATE SCHEMA \"Mine\" AUTHORIZATION {role}; CREATE SCHEMA too AUTHORIZATION {role}");
    for (schema, cause) in [(None, "cannot create tables in the schema `public`"), (Some("other"), "no schema `other`")]
    {
        let lost = destination(&url, schema);
        assert_says(&lost.check().await.unwrap_err(), &[&role, cause, "`schema`", "`Mine`"]);
        assert_eq!(lost.prepare().await.unwrap_err(), lost.check().await.unwrap_err());
        assert!(lost.lanes().await.unwrap().is_empty());
    }
    let found = destination(&url, Some("Mine"));
    found.check().await.unwrap();
    assert_eq!(database.query(OWN_TABLES), [[None]]);
    found.prepare().await.unwrap();
    assert_eq!(database.value(OWN_TABLES), "Mine");

    let (_, other) = login(&database, "GRANT ALL ON SCHEMA \"Mine\" TO {role}");
    assert_says(&destination(&other, Some("Mine")).check().await.unwrap_err(), &[&format!("belong to {role}")]);
}

#[tokio::test]
async fn the_default_schema_is_the_first_on_the_logins_path() {
    let database = database("");
    let (role, url) = login(&database, "ALTER ROLE {role} SET search_path = pg_catalog, absent, raw");
    assert_says(&destination(&url, None).check().await.unwrap_err(), &["no schema on its search path", "`schema`"]);
    database.execute(&format!(
        "CREATE SCHEMA raw AUTHORIZATION {role}; GRANT CREATE ON DATABASE {} TO {role}",
        database.name()
    ));
    for schema in [None, Some("it's new")] {
        destination(&url, schema).prepare().await.unwrap();
    }
    assert_eq!(database.value(OWN_TABLES), "it's new,raw");
}

#[tokio::test]
async fn a_server_that_takes_no_writes_is_refused_or_passed_over() {
    let primary = Server::start(&Setup::default());
    let database = primary.database();
    destination(&database.url(), None).prepare().await.unwrap();
    let standby = primary.standby();
    let on_standby = destination(&standby.existing_database(database.name()).url(), None);
    assert_says(&on_standby.check().await.unwrap_err(), &["standby", "primary"]);
    assert!(on_standby.lanes().await.unwrap().is_empty());

    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", standby.port(), primary.port());
    let both = format!("postgres://{SUPERUSER}:{PASSWORD}@{hosts}/{}", database.name());
    destination(&both, None).check().await.unwrap();

    let (_, url) = login(&database, "ALTER ROLE {role} SET default_transaction_read_only = on");
    assert_says(&destination(&url, None).check().await.unwrap_err(), &["default_transaction_read_only"]);
}

#[test]
fn a_schema_that_the_server_would_cut_short_or_refuse_is_refused_at_once() {
    for schema in ["é".repeat(32), "pg_raw".to_owned()] {
        let endpoint = Endpoint { schema: Some(schema), ..Endpoint::new("postgres://u@127.0.0.1/d", "/") };
        let refusal = PostgresWarehouse::new(&endpoint, &Environment::default()).err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::Usage);
    }
}
