//! Passwords, and servers that refuse a client.

use std::sync::{Arc, Mutex};

use crate::rig::*;

#[test]
fn logins_work_or_say_why_not() {
    concurrently![
        each_kind_of_password_works,
        a_refusal_names_its_cause,
        a_read_only_server_is_named_and_used_once_it_is_writable,
        a_server_that_is_not_there_is_an_outage,
        a_full_server_is_an_outage,
        a_body_keeps_its_lock_while_the_password_changes,
    ];
}

/// It has the user "app", with the password "secret".
fn locked_server() -> PostgresServer {
    let server = PostgresServer::start();
    server.sql("CREATE ROLE app LOGIN SUPERUSER PASSWORD 'secret'");
    server.authenticate(&["host all app,stranger 127.0.0.1/32 scram-sha-256"]);
    server
}

fn url(server: &PostgresServer, login: &str, database: &str) -> String {
    format!("postgres://{login}@{}/{database}", server.addr())
}

async fn each_kind_of_password_works() {
    let server = locked_server();
    for (method, stored) in
        [("scram-sha-256", "scram-sha-256"), ("md5", "md5"), ("password", "md5")]
    {
        server
            .sql(&format!("SET password_encryption='{stored}'; ALTER ROLE app PASSWORD 'secret'"));
        server.authenticate(&[&format!("host all all 127.0.0.1/32 {method}")]);
        let builder = unpaused(url(&server, "app:secret", "postgres"));
        let app = connected(builder.clone()).await;
        let shown = format!("{builder:?} {app:?} {:?}", app.diagnose().await.unwrap());
        assert!(!shown.contains("secret"), "{shown}");
    }
}

async fn a_refusal_names_its_cause() {
    let server = locked_server();
    for (login, database, words) in [
        ("app:secret-wrong", "postgres", &["rejects", "password"][..]),
        ("app", "postgres", &["password"]),
        ("stranger:secret", "postgres", &["rejects", "user name"]),
        ("app:secret", "shop", &["database", "shop", "does not exist"]),
        ("postgres:secret", "postgres", &["pg_hba.conf"]),
    ] {
        assert_misconfigured(unpaused(url(&server, login, database)), words).await;
    }
    let in_query = url(&server, "app", "postgres?password=secret-wrong");
    assert_misconfigured(unpaused(in_query), &["password"]).await;
}

/// Hosted services do this to a server whose disk is full, and during a switch-over.
async fn a_read_only_server_is_named_and_used_once_it_is_writable() {
    let server = locked_server();
    let builder = unpaused(url(&server, "app:secret", "postgres"));
    let app = connected(builder.clone()).await;
    server.set("default_transaction_read_only", "on");
    let on_old_session = app.lock("key").timeout(0).run(forbidden());
    let (error, _) = join!(on_old_session, failure(builder, &["read-only"]));
    let message = error.unwrap_err().to_string();
    assert!(message.contains("read-only"), "{message}");

    server.set("default_transaction_read_only", "off");
    drop(take(&app, "key").await);
}

async fn a_server_that_is_not_there_is_an_outage() {
    let nowhere = Port::reserve();
    let builder = unpaused(format!("postgres://app:secret@{}/shop", nowhere.addr()));
    let error = failure(builder, &[&nowhere.addr().to_string(), "refused"]).await;
    assert!(matches!(error, Error::Unavailable { .. }), "{error:?}");
}

async fn a_full_server_is_an_outage() {
    let server = PostgresServer::start();
    server.sql("CREATE ROLE app LOGIN CONNECTION LIMIT 0");
    let builder = unpaused(url(&server, "app:secret", "postgres"));
    let error = failure(builder, &["too many connections"]).await;
    assert!(matches!(error, Error::Unavailable { .. }), "{error:?}");
}

async fn a_body_keeps_its_lock_while_the_password_changes() {
    let (server, password) = (locked_server(), Arc::new(Mutex::new("secret")));
    let issued = password.clone();
    let provider =
        async move || Ok::<_, String>(("app".to_owned(), issued.lock().unwrap().to_string()));
    let builder = unpaused(format!("postgres://{}/postgres", server.addr()));
    let guard = take(&builder.credentials_provider(provider).build().unwrap(), "key").await;

    *password.lock().unwrap() = "secret-new";
    server.sql("ALTER ROLE app PASSWORD 'secret-new'");
    server.sql(&format!("SELECT pg_terminate_backend(pid, 10000) FROM {SESSIONS}"));
    // The confirmation that it has is then too old.
    sleep(secs(2)).await;
    soon("the lease is confirmed", guard.confirmed()).await.unwrap();
    guard.release().await.unwrap();
}
