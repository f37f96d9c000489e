//! PostgreSQL: setting up, connecting, and single faults.

mod connections;
mod crashes;
mod logins;
mod rig;
mod setup;
mod standbys;
mod storage;
mod tls;
mod urls;
