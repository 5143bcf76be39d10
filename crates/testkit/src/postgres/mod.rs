//! Real PostgreSQL servers. Every call blocks, and may be made from a plain or an async test.

mod database;
mod installation;
mod server;

pub use database::{Database, Rows, Session};
pub use server::{Server, Setup};

/// The role that owns every server.
pub const SUPERUSER: &str = "postgres";
/// The password of the superuser and of each role from [`Database::create_role`]. No output should show it.
pub const PASSWORD: &str = "opensesame42";
