//! The transaction that every read runs in.

use waybill_core::settings::HiddenRows;

use crate::connection::Server;

/// Each with the first version that has it. They are set for the transaction, which is all that a pooler keeps together.
const SETTINGS: [(&str, u32); 11] = [
    // A copy takes as long as it takes, and waits while its rows are stored.
    ("statement_timeout = 0", 0),
    ("idle_in_transaction_session_timeout = 0", 0),
    ("transaction_timeout = 0", 17),
    // Less than the usual `deadlock_timeout`, after which the server might end the other party instead.
    ("lock_timeout = '750ms'", 0),
    // One process a connection, and no compiling of a query that only copies.
    ("max_parallel_workers_per_gather = 0", 0),
    ("jit = off", 0),
    // Values that travel as text have one spelling, with every digit.
    ("DateStyle = ISO", 0),
    ("IntervalStyle = postgres", 0),
    ("TimeZone = UTC", 0),
    ("extra_float_digits = 3", 0),
    ("bytea_output = hex", 0),
];

/// Those of the settings that a server has, and those that hang on what it is like.
pub fn settings(server: &Server) -> Vec<&'static str> {
    let mut settings: Vec<_> =
        SETTINGS.iter().filter(|(_, since)| server.major_version >= *since).map(|(setting, _)| *setting).collect();
    // Asked for UTF-8, such a server would fail the whole table on the first value that is not.
    settings.push(if server.is_sql_ascii { "client_encoding = SQL_ASCII" } else { "client_encoding = UTF8" });
    if server.major_version >= 14 && server.runs_on_linux {
        // Otherwise a query that is sending nothing outlives its connection. Some systems refuse the setting.
        settings.push("client_connection_check_interval = '500ms'");
    }
    settings
}

/// Statements that start the transaction, and leave its snapshot for the first query to take.
pub fn begin(server: &Server, hidden_rows: HiddenRows) -> String {
    let mut settings = settings(server);
    // Without this, each range of pages would be a scan of the whole table.
    settings.push("enable_tidscan = on");
    settings.push(match hidden_rows {
        // Off does not lift the policies: it fails a query that they would apply to.
        HiddenRows::Fail => "row_security = off",
        HiddenRows::Skip => "row_security = on",
    });
    format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL {};", settings.join("; SET LOCAL "))
}
