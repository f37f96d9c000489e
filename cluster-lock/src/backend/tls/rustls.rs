//! TLS with rustls.

use std::error::Error;
use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, NamedGroup, RootCertStore, SignatureScheme,
};

use super::{Settings, Stream, Verify};

pub struct Connector(TlsConnector);

impl Connector {
    pub fn new(settings: &Settings, verify: Verify) -> Result<Self, Box<dyn Error>> {
        let provider = CryptoProvider::get_default().cloned().unwrap_or_else(|| ring().into());
        let algorithms = provider.signature_verification_algorithms;
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = if verify == Verify::Name {
            builder.with_root_certificates(roots(settings)?)
        } else {
            let roots = (verify == Verify::Authority).then(|| roots(settings)).transpose()?;
            let verifier = Arc::new(AnyName { roots, algorithms });
            builder.dangerous().with_custom_certificate_verifier(verifier)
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

fn roots(settings: &Settings) -> Result<RootCertStore, Box<dyn Error>> {
    if let Some(pem) = &settings.ca {
        return authorities(pem);
    }
    let (mut roots, mut found) = (RootCertStore::empty(), rustls_native_certs::load_native_certs());
    // An empty store must not be kept, since the cause may pass, as a lack of descriptors does.
    if let Some(error) = found.errors.pop().filter(|_| found.certs.is_empty()) {
        return Err(error.into());
    }
    roots.add_parsable_certificates(found.certs);
    Ok(roots)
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

/// Accepts a certificate whatever it is for. Without `roots` it accepts any, and checks no signature:
/// that would prove nothing, and webpki cannot read the X.509 version 1 certificates that many
/// self-signed servers have.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, algorithms) = (certificate.try_into()?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check(|| {
            crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check(|| {
            crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl AnyName {
    fn check<E>(
        &self,
        signature: impl FnOnce() -> Result<HandshakeSignatureValid, E>,
    ) -> Result<HandshakeSignatureValid, E> {
        if self.roots.is_some() { signature() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}
