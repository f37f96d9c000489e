//! Certificates and crypto providers.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustls::crypto::{CryptoProvider, GetRandomFailed, SecureRandom};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::rig::*;

#[test]
fn tls_is_verified_in_both_directions() {
    concurrently![
        only_a_trusted_server_is_used,
        a_client_certificate_is_presented,
        sentinel_and_cluster_speak_tls,
        a_certificate_for_another_name_needs_that_name,
        a_port_of_the_other_kind_is_named,
        protected_mode_is_named
    ];
}

async fn only_a_trusted_server_is_used() {
    let (server, stranger) = (TlsServer::start(), TlsServer::start());
    let cures = ["not trusted", "`tls_ca`", "#insecure"];
    assert_misconfigured(at(server.url()), &cures).await;
    assert_misconfigured(at(server.url()).tls_ca(stranger.ca), &cures).await;
    assert_misconfigured(at(server.url()).tls_ca("/etc/ca.pem"), &["tls_ca", "PEM"]).await;
    assert_misconfigured(at(server.server.url()).tls_ca(server.ca.clone()), &["tls_ca", "rediss"])
        .await;
    assert_eq!(server.server.script_calls(), 0);
    connected(at(server.url() + "#insecure")).await;
}

async fn a_certificate_for_another_name_needs_that_name() {
    let server = TlsServer::start();
    let builder = at(server.url().replace("127.0.0.1", "localhost")).tls_ca(server.ca.clone());
    assert_misconfigured(builder.clone(), &["not for \"localhost\"", "`tls_server_name`"]).await;
    let named = |name| builder.clone().tls_server_name(name);
    assert_misconfigured(named("other.example"), &["not for \"other.example\""]).await;
    assert_misconfigured(named("127.0.0.1:6380"), &["tls_server_name", "port"]).await;
    connected(named("127.0.0.1")).await;
}

async fn a_port_of_the_other_kind_is_named() {
    let server = TlsServer::start();
    let [plain, tls] =
        [server.server.url(), server.url()].map(|url| url.rsplit('/').next().unwrap().to_owned());
    for (kind, path) in
        [("://", ""), ("://:secret@", ""), ("+cluster://", ""), ("+sentinel://", "/a")]
    {
        assert_misconfigured(at(format!("redis{kind}{tls}{path}")), &["speaks TLS"]).await;
        assert_misconfigured(at(format!("rediss{kind}{plain}{path}")), &["not speak TLS"]).await;
    }
    let as_cluster = at(format!("rediss+cluster://{tls}")).tls_ca(server.ca.clone());
    assert_misconfigured(as_cluster, &["write rediss://"]).await;
}

/// Redis protects itself only from other machines, so this server imitates it.
async fn protected_mode_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let server = tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let denial = b"-DENIED Redis is running in protected mode because it is enabled\r\n";
            stream.write_all(denial).await.ok();
        }
    });
    for (start, path) in [("redis://", ""), ("redis://:secret@", ""), ("redis://", "/1")] {
        let url = format!("{start}{address}{path}");
        assert_misconfigured(at(url), &["protected mode", "requirepass"]).await;
    }
    server.abort();
}

async fn a_client_certificate_is_presented() {
    let server = TlsServer::start_with(&[]);
    let builder = at(server.url()).tls_ca(server.ca.clone());
    let with_key =
        |key: &str| builder.clone().tls_client_certificate(server.certificate.clone(), key);
    connected(with_key(&server.key)).await;
    assert!(!format!("{:?}", with_key(&server.key)).contains("PRIVATE"));
    assert_misconfigured(with_key("secret"), &["tls_client_certificate"]).await;
    assert!(builder.build().unwrap().lock("key").run(forbidden()).await.is_err());
}

async fn sentinel_and_cluster_speak_tls() {
    let open =
        |args: &[&str]| TlsServer::start_with(&[args, &["--tls-auth-clients", "no"]].concat());
    let (primary, watcher) = (open(&[]), open(&["--sentinel"]));
    let port = primary.url().rsplit(':').next().unwrap().to_owned();
    watcher.server.run(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &port, "1"]);
    let url = watcher.url().replace("rediss", "rediss+sentinel") + "/main";
    connected(at(url).tls_ca(format!("{}{}", watcher.ca, primary.ca))).await;
    assert!(primary.server.script_calls() > 0);

    let node = open(&["--cluster-enabled", "yes", "--tls-cluster", "yes"]);
    node.server
        .send::<()>(redis::cmd("CLUSTER").arg("ADDSLOTS").arg((0..16384).collect::<Vec<_>>()))
        .unwrap();
    eventually("the cluster is up", || {
        node.server.query::<String>(&["CLUSTER", "INFO"]).contains("state:ok")
    })
    .await;
    connected(at(node.url().replace("rediss", "rediss+cluster")).tls_ca(node.ca.clone())).await;
    connected(at(node.url().replace("rediss", "rediss+cluster") + "#insecure")).await;
    assert_misconfigured(at(node.url()).tls_ca(node.ca.clone()), &["rediss+cluster://"]).await;
}

#[tokio::test]
async fn no_provider_is_installed() {
    let server = TlsServer::start();
    connected(at(server.url()).tls_ca(server.ca.clone()).restart_pause(false)).await;
    assert!(CryptoProvider::get_default().is_none());
}

/// A default provider lasts for the process, so this takes one of its own.
#[tokio::test]
async fn a_provider_that_is_installed_before_the_first_call_is_used() {
    #[derive(Debug)]
    struct Dice(AtomicBool);
    impl SecureRandom for Dice {
        fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
            self.0.store(true, SeqCst);
            bytes.fill_with(|| fastrand::u8(..));
            Ok(())
        }
    }
    static ROLLED: Dice = Dice(AtomicBool::new(false));

    if Parent::of_rerun().is_none() {
        Child::rerun(&[]).finish().await;
        return;
    }
    let server = TlsServer::start_with(&[]);
    let builder = at(server.url()).tls_ca(server.ca.clone());
    let builder = builder.tls_client_certificate(server.certificate.clone(), server.key.clone());
    let client = builder.build().unwrap();

    #[allow(deprecated, reason = "it is the one provider that is linked")]
    let ring = rustls::crypto::ring::default_provider();
    let ours = CryptoProvider { secure_random: &ROLLED, ..ring };
    ours.install_default().expect("building a client installs no provider");
    client.lock("key").run(async {}).await.unwrap();
    assert!(ROLLED.0.load(SeqCst));
}
