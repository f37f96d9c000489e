//! `schema`, and what the other actions have to say on PostgreSQL.

use testbed::{PgBouncer, PostgresServer, client, concurrently};

use crate::check::assert_says;
use crate::rig::Rig;

#[test]
fn postgres() {
    concurrently![
        the_schema_is_printed_without_a_server,
        the_schema_cures_a_role_that_may_not_create_it,
        check_reports_on_the_server,
        check_tells_that_waiters_poll_behind_pgbouncer,
        check_names_a_standby,
        a_quota_is_shown_and_reset,
        a_job_runs_once,
    ];
}

fn at(url: String) -> Rig {
    Rig::new().with("CLUSTER_LOCK_URL", url)
}

async fn the_schema_is_printed_without_a_server() {
    let sql = at("not a URL".into()).cli(&["schema"]).await.ok();
    assert_eq!(sql.trim_end(), cluster_lock::POSTGRES_SCHEMA.trim_end());
}

async fn the_schema_cures_a_role_that_may_not_create_it() {
    let server = PostgresServer::start();
    server.sql("CREATE ROLE app LOGIN");
    let rig = at(format!("postgres://app:hunter2@{}/postgres", server.addr()));
    let output = rig.job(&[], "echo ran").end().await.failed(78, "cluster-lock schema");
    assert!(output.out.is_empty() && !output.err.contains("hunter2"), "{output:#?}");

    let sql = rig.cli(&["schema"]).await.ok();
    let comments = sql.lines().filter_map(|line| line.strip_prefix("--"));
    let grants: String = comments.filter(|line| line.ends_with("to ROLE;")).collect();
    server.sql(&sql);
    server.sql(&grants.replace("ROLE", "app"));
    assert_eq!(rig.job(&[], "echo ran").end().await.ok(), "ran\n");
    assert_says(&rig.cli(&["check"]).await.ok(), &["taken and freed", "rate limit works"]);
}

async fn check_reports_on_the_server() {
    let server = PostgresServer::start_with(&["fsync=on"]);
    let rig = at(server.url());
    let works = "renewal works shared lock works fencing token works hand-over";
    let address = server.addr().to_string();
    let text = rig.cli(&["check"]).await.ok();
    assert_says(&text, &[&address, "version PostgreSQL", works, "no problems found"]);

    server.set("fsync", "off");
    server.set("autovacuum", "off");
    let _standby = PostgresServer::start_standby(server.addr());
    let cures = ["turn fsync on", "turn autovacuum on", "set synchronous_standby_names"];
    assert_says(&rig.cli(&["check"]).await.ok(), &cures);
}

async fn check_tells_that_waiters_poll_behind_pgbouncer() {
    let server = PostgresServer::start();
    let pooler = PgBouncer::start(&server);
    assert_says(&at(pooler.url()).cli(&["check"]).await.ok(), &["waiters poll"]);
    assert_says(&at(server.url()).cli(&["check"]).await.ok(), &["woken by NOTIFY"]);
}

async fn check_names_a_standby() {
    let primary = PostgresServer::start();
    let standby = PostgresServer::start_standby(primary.addr());
    at(standby.url()).cli(&["check"]).await.failed(69, "read-only, as a standby is");
}

async fn a_quota_is_shown_and_reset() {
    let server = PostgresServer::start();
    let (rig, limit) = (at(server.url()), client(server.url()).rate_limit("ann", 5, "1h"));
    limit.clone().cost(2).check().await.unwrap();
    let shown = rig.cli(&["quota", "show", "ann", "--per", "1h", "--limit", "5", "--json"]).await;
    assert_eq!(shown.json()["remaining"], 3);
    rig.cli(&["quota", "reset", "bob", "--per", "1h"]).await.failed(1, "found no");
    rig.cli(&["quota", "reset", "ann", "--per", "1h"]).await.ok();
    assert_eq!(limit.peek().await.unwrap().remaining, 5);
}

async fn a_job_runs_once() {
    let mut server = PostgresServer::start();
    let rig = at(server.url());
    let run = async || rig.job(&["--once-per", "1h"], "echo ran").end().await.out;
    assert_eq!(run().await, "ran\n");
    server.crash();
    server.restart();
    assert_eq!(run().await, "");
    assert!(rig.cli(&["revoke", "job"]).await.status.success());
    assert_eq!(run().await, "ran\n");
}
