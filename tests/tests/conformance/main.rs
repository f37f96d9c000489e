//! What every backend must do. The cases are written once; a backend joins with one line here.
//!
//! `CASE=fencing cargo test --test conformance redis` runs some of them.

mod backends;
mod cases;
mod memory_clock;
mod site;
mod suite;

use testbed::RedisServer;

#[test]
fn memory() {
    suite::run(backends::Memory);
}

#[test]
fn redis() {
    suite::run(RedisServer::start());
}
