//! A server behind TLS, with a certificate authority of its own.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::{Certificates, Port, RedisServer};

pub struct TlsServer {
    /// Its plain port, for the test's own commands.
    pub server: RedisServer,
    /// The authority's certificate, as PEM.
    pub ca: String,
    /// A certificate that the authority has signed, as PEM...
    pub certificate: String,
    /// ...and its key.
    pub key: String,
    port: Port,
    /// In case it is a node of a cluster.
    _bus_port: Port,
    dir: TempDir,
}

impl TlsServer {
    pub fn start() -> Self {
        Self::start_with(&["--tls-auth-clients", "no"])
    }

    /// Unless `args` say otherwise, the server demands a client certificate.
    pub fn start_with(args: &[&str]) -> Self {
        let Certificates { ca, certificate, key } = Certificates::issue();
        let (port, bus_port) = super::port_with_bus();
        let dir = TempDir::new().expect("a temporary folder");
        let mut tls = vec!["--tls-port".to_owned(), port.to_string()];
        for (name, pem) in [("ca-cert", &ca), ("cert", &certificate), ("key", &key)] {
            let file = dir.path().join(name);
            fs::write(&file, pem).expect("a temporary file");
            tls.extend([format!("--tls-{name}-file"), file.display().to_string()]);
        }
        let args: Vec<_> = tls.iter().map(String::as_str).chain(args.iter().copied()).collect();
        Self {
            server: RedisServer::start_with(&args),
            ca,
            certificate,
            key,
            port,
            _bus_port: bus_port,
            dir,
        }
    }

    pub fn url(&self) -> String {
        format!("rediss://{}", self.port.addr())
    }

    /// For `SSL_CERT_FILE`.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca-cert")
    }
}
