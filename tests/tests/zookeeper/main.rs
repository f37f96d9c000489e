//! What is particular to ZooKeeper. The conformance suite covers the rest.

mod admin;
mod failover;
mod links;
mod nodes;
mod scene;
mod settings;

use testbed::{Cases, ZooKeeperServer};

#[test]
fn one_server() {
    let server = ZooKeeperServer::start();
    let mut cases = Cases::default();
    links::add_all(&mut cases, &server);
    nodes::add_all(&mut cases, &server);
    admin::add_all(&mut cases, &server);
    settings::add_all(&mut cases, &server);
    cases.run();

    // Its huge paths keep the library's one thread busy, which would upset the others.
    let mut alone = Cases::default();
    alone.add("a_session_owns_no_more_than_it_can_close", async || {
        nodes::a_session_owns_no_more_than_it_can_close(&server).await;
    });
    alone.run();
}
