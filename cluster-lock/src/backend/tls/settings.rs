//! What the builder or a URL says about TLS.

use super::library::{check_ca, check_identity};
use crate::backend::target::is_host;

const NAMES: [&str; 3] = ["tls_ca", "tls_client_certificate", "tls_server_name"];

#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// PEM, trusted in place of the system's authorities.
    pub ca: Option<Vec<u8>>,
    /// A certificate chain and its key, both PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// Stands in for every host's own name.
    pub server_name: Option<String>,
}

impl Settings {
    /// The builder's name for a setting that is given.
    pub fn first_given(&self) -> Option<&'static str> {
        self.checks().next().map(|(setting, _)| setting)
    }

    /// A setting that is wrong, and why. It never quotes what was given, which may be a private key.
    pub fn problem(&self) -> Option<(&'static str, &'static str)> {
        self.checks().find_map(|(setting, check)| Some((setting, check.err()?)))
    }

    fn checks(&self) -> impl Iterator<Item = (&'static str, Result<(), &'static str>)> {
        let Self { ca, identity, server_name } = self;
        let checks = [
            ca.as_ref().map(|pem| has_certificate(pem).and(check_ca(pem))),
            identity.as_ref().map(|(pem, key)| has_certificate(pem).and(check_identity(pem, key))),
            server_name.as_deref().map(check_name),
        ];
        NAMES.into_iter().zip(checks).filter_map(|(setting, check)| Some((setting, check?)))
    }
}

fn has_certificate(pem: &[u8]) -> Result<(), &'static str> {
    let found = String::from_utf8_lossy(pem).contains("BEGIN CERTIFICATE");
    found.then_some(()).ok_or("it holds no certificate; pass the contents of a PEM file")
}

fn check_name(name: &str) -> Result<(), &'static str> {
    let problem = "write a host name or an IP address, with no scheme, port or wildcard";
    is_host(name).then_some(()).ok_or(problem)
}
