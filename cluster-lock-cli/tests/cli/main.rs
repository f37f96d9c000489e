//! The real binary against real servers.

mod backends;
mod bad_input;
mod check;
mod ending;
mod list_and_show;
mod once;
mod postgres;
mod quota;
mod revoke;
mod rig;
mod run;
mod supervisor;
mod terminal;
mod unconfirmed;
