//! TLS on a stream that a backend has opened, with rustls or with the platform's library.

#[cfg_attr(feature = "native-tls", path = "native.rs")]
#[cfg_attr(all(feature = "tls", not(feature = "native-tls")), path = "rustls.rs")]
#[cfg_attr(not(any(feature = "tls", feature = "native-tls")), path = "absent.rs")]
mod library;
mod settings;

use std::io;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub(crate) use self::settings::Settings;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// How much of a server's certificate is checked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verify {
    Nothing,
    /// That a trusted authority has signed it.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Authority,
    /// That too, and that it is for the host.
    Name,
}

#[derive(Clone)]
pub(super) struct Tls {
    settings: Settings,
    verify: Verify,
    /// What to do about a certificate that is not trusted.
    cure: &'static str,
    /// Built at the first connection, so that an application can install its crypto provider after
    /// it has built a client.
    connector: Arc<OnceCell<library::Connector>>,
}

pub(super) enum Failure {
    Io(io::Error),
    /// Trying again will not help. The text follows the server's name.
    Config(String),
}

impl Tls {
    /// Fails if a feature is missing. With `insecure`, any certificate is accepted.
    pub fn new(insecure: bool) -> Result<Self, &'static str> {
        if !cfg!(any(feature = "tls", feature = "native-tls")) {
            return Err("it needs the `tls` feature of cluster-lock, or `native-tls`");
        }
        if insecure && !cfg!(feature = "tls-insecure") {
            return Err("#insecure needs the `tls-insecure` feature of cluster-lock");
        }
        let cure = "give its authority to `tls_ca` or SSL_CERT_FILE, or end the URL with #insecure \
                    to accept any certificate";
        Ok(Self::verifying(if insecure { Verify::Nothing } else { Verify::Name }, cure))
    }

    pub fn verifying(verify: Verify, cure: &'static str) -> Self {
        Self { settings: Settings::default(), verify, cure, connector: Arc::default() }
    }

    pub fn with(&self, settings: Settings) -> Self {
        Self { settings, connector: Arc::default(), ..*self }
    }

    pub async fn wrap(&self, host: &str, stream: TcpStream) -> Result<Box<dyn Stream>, Failure> {
        let build = || library::Connector::new(&self.settings, self.verify);
        let connector = self.connector.get_or_try_init(build).map_err(|error| {
            Failure::Config(format!("cannot be reached with these TLS settings: {error}"))
        })?;
        let name = self.settings.server_name.as_deref().unwrap_or(host);
        connector.connect(name, stream).await.map_err(|error| classify(name, error, self.cure))
    }
}

/// native-tls has no error kinds, so the words of rustls, OpenSSL, Windows and macOS must do.
fn classify(name: &str, error: io::Error, cure: &str) -> Failure {
    let words = error.to_string().to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    Failure::Config(if error.kind() == io::ErrorKind::InvalidInput {
        "has a name that no certificate can have; set `tls_server_name`".to_owned()
    } else if says(&["not valid for name", "name mismatch", "address mismatch", "cn name"]) {
        format!(
            "has a certificate that is not for {name:?} ({error}); \
             give a name that it is for to `tls_server_name`"
        )
    } else if says(&["expired", "not valid yet", "not yet valid"]) {
        format!("has a certificate that is out of date ({error}); renew it, or correct the clock")
    } else if says(&["invalid peer certificate", "certificate verify failed", "not trusted"]) {
        format!("has a certificate that is not trusted ({error}); {cure}")
    } else {
        return Failure::Io(error);
    })
}
