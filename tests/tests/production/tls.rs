//! Certificates and crypto providers.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustls::crypto::{CryptoProvider, GetRandomFailed, SecureRandom};

use crate::rig::*;

#[test]
fn tls_is_verified_in_both_directions() {
    concurrently![
        only_a_trusted_server_is_used,
        a_client_certificate_is_presented,
        sentinel_and_cluster_speak_tls
    ];
}

async fn only_a_trusted_server_is_used() {
    let (server, stranger) = (TlsServer::start(), TlsServer::start());
    assert_misconfigured(at(server.url()).tls_ca(stranger.ca), &["certificate"]).await;
    assert_misconfigured(at(server.url()).tls_ca("/etc/ca.pem"), &["tls_ca", "PEM"]).await;
    assert_misconfigured(at(server.server.url()).tls_ca(server.ca.clone()), &["tls_ca", "rediss"])
        .await;
    assert_eq!(server.server.script_calls(), 0);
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
