//! The library against a real Redis server, under faults.

mod fixtures;
