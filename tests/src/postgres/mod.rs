//! A real PostgreSQL, and a real PgBouncer.

mod database;
mod home;
mod pgbouncer;
mod server;
mod template;

pub use database::Database;
pub use pgbouncer::PgBouncer;
pub use server::PostgresServer;
