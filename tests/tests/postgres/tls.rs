//! `sslmode`, and certificates in both directions.

use std::fs;

use tempfile::TempDir;

use crate::rig::*;

#[test]
fn tls_follows_libpq() {
    concurrently![
        each_mode_encrypts_or_does_not,
        a_server_without_tls_is_used_only_by_modes_that_allow_it,
        a_server_that_demands_tls_gets_it,
        only_a_trusted_server_is_used,
        only_verify_full_checks_the_name,
        the_system_roots_can_be_asked_for,
        a_client_certificate_is_presented,
    ];
}

struct Secured {
    server: PostgresServer,
    certificates: Certificates,
    files: TempDir,
}

impl Secured {
    fn start() -> Self {
        let (certificates, files) = (Certificates::issue(), TempDir::new().unwrap());
        let Certificates { ca, certificate, key } = &certificates;
        let stranger = &Certificates::issue().ca;
        for (name, pem) in [("ca", ca), ("cert", certificate), ("key", key), ("stranger", stranger)]
        {
            fs::write(files.path().join(name), pem).unwrap();
        }
        Self { server: PostgresServer::start_with_tls(&certificates), certificates, files }
    }

    /// `~` in the query stands for the folder of the files.
    fn url(&self, host: &str, query: &str) -> String {
        let query = query.replace('~', self.files.path().to_str().unwrap());
        format!("postgres://postgres:secret@{host}:{}/postgres?{query}", self.server.addr().port())
    }

    fn with(&self, query: &str) -> ClientBuilder {
        unpaused(self.url("127.0.0.1", query))
    }
}

async fn each_mode_encrypts_or_does_not() {
    let secured = Secured::start();
    let modes = [
        ("sslmode=disable", "f"),
        ("", "t"),
        ("sslmode=prefer", "t"),
        ("sslmode=require", "t"),
        ("sslmode=verify-ca&sslrootcert=~/ca", "t"),
        ("sslmode=verify-full&sslrootcert=~/ca", "t"),
    ];
    for (name, (query, encrypted)) in modes.into_iter().enumerate() {
        let _app = connected(secured.with(&format!("application_name={name}&{query}"))).await;
        let sessions = "pg_stat_ssl JOIN pg_stat_activity USING (pid)";
        let sql = format!("SELECT DISTINCT ssl FROM {sessions} WHERE application_name = '{name}'");
        assert_eq!(secured.server.sql(&sql), encrypted, "with {query:?}");
    }
}

async fn a_server_without_tls_is_used_only_by_modes_that_allow_it() {
    let server = PostgresServer::start();
    let with = |mode| unpaused(format!("{}?sslmode={mode}", server.url()));
    for mode in ["disable", "allow", "prefer"] {
        connected(with(mode)).await;
    }
    for mode in ["require", "verify-ca", "verify-full"] {
        assert_misconfigured(with(mode).tls_ca(Certificates::issue().ca), &["TLS"]).await;
    }
}

async fn a_server_that_demands_tls_gets_it() {
    let secured = Secured::start();
    secured.server.sql("ALTER ROLE postgres PASSWORD 'secret'");
    secured.server.authenticate(&["hostssl all all 127.0.0.1/32 scram-sha-256"]);
    for query in ["", "sslmode=allow", "sslmode=require&channel_binding=prefer"] {
        connected(secured.with(query)).await;
    }
    assert_misconfigured(secured.with("sslmode=disable"), &["no encryption"]).await;
}

async fn only_a_trusted_server_is_used() {
    let secured = Secured::start();
    for query in [
        "sslmode=verify-full&sslrootcert=~/stranger",
        "sslmode=verify-ca&sslrootcert=~/stranger",
        // As in libpq, a root makes this mode verify.
        "sslmode=require&sslrootcert=~/stranger",
        "sslmode=verify-full",
        "sslrootcert=system",
    ] {
        assert_misconfigured(secured.with(query), &["not trusted", "sslrootcert"]).await;
    }
    let trusting = |ca: &str| secured.with("sslmode=verify-full").tls_ca(ca.to_owned());
    assert_misconfigured(trusting(&Certificates::issue().ca), &["not trusted"]).await;
    // Whoever gives a root expects it to be used, whatever the mode.
    let by_default = secured.with("").tls_ca(Certificates::issue().ca);
    assert_misconfigured(by_default, &["not trusted"]).await;
    assert_misconfigured(
        secured.with("sslmode=verify-ca&sslrootcert=~/gone"),
        &["sslrootcert", "No such file"],
    )
    .await;
    assert_misconfigured(secured.with("sslmode=verify-ca&sslrootcert=~/key"), &["PEM"]).await;
    assert_eq!(secured.server.sql("SELECT to_regnamespace('cluster_lock')"), "");

    connected(trusting(&secured.certificates.ca)).await;
}

async fn only_verify_full_checks_the_name() {
    let secured = Secured::start();
    let with =
        |mode| unpaused(secured.url("localhost", &format!("sslmode={mode}&sslrootcert=~/ca")));
    assert_misconfigured(with("verify-full"), &["not for \"localhost\""]).await;
    connected(with("verify-ca")).await;
    connected(with("verify-full").tls_server_name("127.0.0.1")).await;
}

async fn the_system_roots_can_be_asked_for() {
    let secured = Secured::start();
    let mut actor = actor!([
        ("CLUSTER_LOCK_URL", secured.url("127.0.0.1", "sslrootcert=system")),
        ("CLUSTER_LOCK_RESTART_PAUSE", "off".into()),
        ("SSL_CERT_FILE", secured.files.path().join("ca").display().to_string()),
    ]);
    actor.hold(Rule::Plain, "key").await;
    actor.leave().await;
}

async fn a_client_certificate_is_presented() {
    let secured = Secured::start();
    secured.server.authenticate(&["hostssl all all 127.0.0.1/32 trust clientcert=verify-ca"]);
    let Certificates { certificate, key, .. } = &secured.certificates;
    let required = || secured.with("sslmode=require");
    connected(secured.with("sslmode=require&sslcert=~/cert&sslkey=~/key")).await;
    connected(required().tls_client_certificate(certificate.clone(), key.clone())).await;

    assert_misconfigured(required(), &["client certificate"]).await;
    assert_misconfigured(secured.with("sslmode=require&sslcert=~/cert"), &["sslkey"]).await;
    let Certificates { certificate, key, .. } = Certificates::issue();
    assert_misconfigured(required().tls_client_certificate(certificate, key), &["certificate"])
        .await;
}
