//! Redis as it is run in production: replicated, sharded, encrypted and locked down.

mod admin;
mod cluster;
mod credentials;
mod deposed;
mod eviction;
mod forgetting;
mod locked_down;
mod migration;
mod neighbours;
mod replicas;
mod restarts;
mod rig;
mod sentinel;
mod services;
mod tls;
