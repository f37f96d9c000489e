//! TLS with the platform's library.

use std::io;

use native_tls::{Certificate, Identity};
use tokio::net::TcpStream;
use tokio_native_tls::TlsConnector;

use super::{Settings, Stream, Verify};

pub struct Connector(TlsConnector);

impl Connector {
    pub fn new(settings: &Settings, verify: Verify) -> native_tls::Result<Self> {
        let mut builder = native_tls::TlsConnector::builder();
        builder.danger_accept_invalid_certs(verify == Verify::Nothing);
        builder.danger_accept_invalid_hostnames(verify != Verify::Name);
        if let Some(pem) = &settings.ca {
            builder.disable_built_in_roots(true);
            for authority in Certificate::stack_from_pem(pem)? {
                builder.add_root_certificate(authority);
            }
        }
        if let Some((chain, key)) = &settings.identity {
            builder.identity(identity(chain, key)?);
        }
        Ok(Self(builder.build()?.into()))
    }

    pub async fn connect(&self, name: &str, stream: TcpStream) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(self.0.connect(name, stream).await.map_err(io::Error::other)?))
    }
}

pub fn check_ca(pem: &[u8]) -> Result<(), &'static str> {
    Certificate::stack_from_pem(pem).map(drop).map_err(|_| "it is not valid PEM")
}

pub fn check_identity(chain: &[u8], key: &[u8]) -> Result<(), &'static str> {
    identity(chain, key).map(drop).map_err(|_| {
        "it is not valid PEM with a PKCS #8 key, which native-tls needs; \
         `openssl pkcs8 -topk8 -nocrypt` converts other keys"
    })
}

/// native-tls refuses a key that has anything before it, such as its certificate.
fn identity(chain: &[u8], key: &[u8]) -> native_tls::Result<Identity> {
    let key = String::from_utf8_lossy(key);
    let start = key.find("-----BEGIN PRIVATE KEY-----").unwrap_or(0);
    Identity::from_pkcs8(chain, key[start..].as_bytes())
}
