//! Every action on every other kind of backend.

use testbed::{
    Cluster, PgBouncer, PostgresServer, Sentinel, TlsServer, ZooKeeperServer, concurrently, secs,
};

use crate::rig::{Rig, TREE, assert_gone};

#[test]
fn backends() {
    concurrently![tls, sentinel, cluster, postgres, pgbouncer, zookeeper];
}

fn at(url: String) -> Rig {
    Rig::new().with("CLUSTER_LOCK_URL", url)
}

async fn tls() {
    let server = TlsServer::start();
    let authority = server.ca_file().display().to_string();
    every_action_works(at(server.url()).with("SSL_CERT_FILE", authority)).await;
}

async fn sentinel() {
    every_action_works(at(Sentinel::start(secs(30)).url())).await;
}

async fn cluster() {
    every_action_works(at(Cluster::start().url())).await;
}

async fn postgres() {
    every_action_works(at(PostgresServer::start().url())).await;
}

async fn pgbouncer() {
    let server = PostgresServer::start();
    every_action_works(at(PgBouncer::start(&server).url())).await;
}

async fn zookeeper() {
    every_action_works(at(ZooKeeperServer::start().url())).await;
}

async fn every_action_works(rig: Rig) {
    assert!(rig.cli(&["check"]).await.ok().contains("taken and freed"));

    let mut job = rig.job(&[], TREE);
    let pids = job.pids().await;
    let locks = rig.cli(&["list", "--json"]).await.json();
    assert_eq!(locks[0]["holders"][0]["pid"], job.process.pid());
    let mut rival = rig.job(&["--timeout", "0"], "true");
    rival.end().await.failed(75, "sh in process");

    assert!(rig.cli(&["revoke", "job"]).await.ok().contains("freed"));
    assert_gone(&pids);
    job.end().await.failed(76, "revoked");
    assert!(rig.cli(&["show", "job"]).await.ok().contains("not held"));
}
