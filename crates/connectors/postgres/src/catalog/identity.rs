use waybill_core::SourceIdentity;

use crate::{
    address::Address,
    connection::{Connection, Wire},
    failure::Outcome,
};

const SYSTEM: &str = "SELECT system_identifier FROM pg_control_system()";
/// The control file lags behind a promotion, and the name of the current log file does not.
const PRIMARY_TIMELINE: &str = "SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint";
const STANDBY_TIMELINE: &str =
    "SELECT greatest(timeline_id, min_recovery_end_timeline) FROM pg_control_checkpoint(), pg_control_recovery()";

pub async fn identify(connection: &mut Connection, address: &Address) -> Outcome<SourceIdentity> {
    let Connection { wire, server } = connection;
    let system = ask_if_allowed(wire, SYSTEM).await?;
    // Every server's first timeline is 1, so without the system's own number it tells nothing.
    let timeline = match system {
        Some(_) => ask_if_allowed(wire, if server.is_standby { STANDBY_TIMELINE } else { PRIMARY_TIMELINE }).await?,
        None => None,
    };
    // A pooler may know the database by another name.
    let database: String = wire.ask("SELECT current_database()").await?.get(0)?;
    let system = format!("{}/{database}", system.as_deref().unwrap_or("unknown"));
    Ok(SourceIdentity { address: address.to_string(), system, timeline })
}

/// An expression that changes when the server is another, or has been restored or promoted, as far as the role may know.
pub async fn history_expression(wire: &mut Wire) -> Outcome<String> {
    let timeline =
        format!("SELECT CASE WHEN pg_is_in_recovery() THEN ({STANDBY_TIMELINE}) ELSE ({PRIMARY_TIMELINE}) END");
    let mut parts = Vec::new();
    for query in [SYSTEM, &timeline] {
        parts.push(ask_if_allowed(wire, query).await?.map_or_else(|| "NULL".to_owned(), |_| format!("({query})")));
    }
    Ok(parts.join(", "))
}

/// Managed services deny some of these functions, or lack them.
async fn ask_if_allowed(wire: &mut Wire, sql: &str) -> Outcome<Option<String>> {
    match wire.ask(sql).await {
        Err(failure) if failure.is_lasting_refusal() => Ok(None),
        row => row?.get(0).map(Some),
    }
}
