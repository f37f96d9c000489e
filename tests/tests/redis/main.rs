//! The library against a real Redis server, under faults.
//!
//! Most tests here run several cases side by side. `CASE=text` picks among them.

mod background;
mod bad_input;
mod clean_up;
mod clocks;
mod crowds;
mod deadpool;
mod descriptors;
mod environment;
mod exit;
mod fixtures;
mod fork;
mod growth;
mod lost_lease;
mod once;
mod outages;
mod overload;
mod passwords;
mod rig;
mod traffic;
mod unconfirmed;
