//! TLS with rustls.

use std::error::Error;
use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, NamedGroup, RootCertStore, SignatureScheme,
};

use super::{Settings, Stream};

pub struct Connector(TlsConnector);

impl Connector {
    pub fn new(settings: &Settings, insecure: bool) -> Result<Self, Box<dyn Error>> {
        let provider = CryptoProvider::get_default().cloned().unwrap_or_else(|| ring().into());
        let algorithms = provider.signature_verification_algorithms;
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = if insecure {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(TrustAll(algorithms)))
        } else if let Some(pem) = &settings.ca {
            builder.with_root_certificates(authorities(pem)?)
        } else {
            let (mut roots, mut found) =
                (RootCertStore::empty(), rustls_native_certs::load_native_certs());
            // An empty store must not be kept, since the cause may pass, as a lack of descriptors does.
            if let Some(error) = found.errors.pop().filter(|_| found.certs.is_empty()) {
                return Err(error.into());
            }
            roots.add_parsable_certificates(found.certs);
            builder.with_root_certificates(roots)
        };
        let mut config = match settings.identity.as_ref().map(|(chain, key)| identity(chain, key)) {
            Some(identity) => {
                let (chain, key) = identity?;
                builder.with_client_auth_cert(chain, key)?
            }
            None => builder.with_no_client_auth(),
        };
        // A server that has no session cache may still issue tickets, and hang up on their return.
        config.resumption = Resumption::disabled();
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn connect(&self, name: &str, stream: TcpStream) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(name.to_owned()).or(Err(io::ErrorKind::InvalidInput))?;
        Ok(Box::new(self.0.connect(name, stream).await?))
    }
}

pub fn check_ca(pem: &[u8]) -> Result<(), &'static str> {
    authorities(pem).map(drop).map_err(|_| "it is not valid PEM")
}

pub fn check_identity(chain: &[u8], key: &[u8]) -> Result<(), &'static str> {
    identity(chain, key).map(drop).map_err(|_| "it is not valid PEM")
}

fn ring() -> CryptoProvider {
    #[allow(deprecated, reason = "an application that wants post-quantum TLS installs its own")]
    let mut provider = crypto::ring::default_provider();
    // P-384 comes first, and costs Redis so much that clients which redial can swamp it.
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider
}

fn authorities(pem: &[u8]) -> Result<RootCertStore, Box<dyn Error>> {
    let mut roots = RootCertStore::empty();
    for authority in CertificateDer::pem_slice_iter(pem) {
        roots.add(authority?)?;
    }
    Ok(roots)
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn identity(chain: &[u8], key: &[u8]) -> Result<Identity, pem::Error> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
    Ok((chain, PrivateKeyDer::from_pem_slice(key)?))
}

/// It checks no signature either. That would prove nothing, and webpki cannot read the X.509
/// version 1 certificates that many self-signed servers have.
#[derive(Debug)]
struct TrustAll(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for TrustAll {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
