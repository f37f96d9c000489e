//! Checking and applying the builder's TLS settings.

use crate::Error;
use crate::backend::Target;
use crate::backend::tls::{Settings, check_ca, check_identity};

/// No message quotes what was given, which may be a private key.
pub(super) fn apply(target: &mut Target, settings: &Settings) -> Result<(), Error> {
    let Settings { ca, identity, server_name } = settings;
    let checks = [
        ("tls_ca", ca.as_ref().map(|pem| has_certificate(pem).and(check_ca(pem)))),
        (
            "tls_client_certificate",
            identity.as_ref().map(|(pem, key)| has_certificate(pem).and(check_identity(pem, key))),
        ),
        ("tls_server_name", server_name.as_deref().map(check_name)),
    ];
    for (setting, check) in checks {
        if let Some(check) = check {
            target.adjust(setting, |address| check.and_then(|()| address.set_tls(settings)))?;
        }
    }
    Ok(())
}

fn has_certificate(pem: &[u8]) -> Result<(), &'static str> {
    let found = String::from_utf8_lossy(pem).contains("BEGIN CERTIFICATE");
    found.then_some(()).ok_or("it holds no certificate; pass the contents of a PEM file")
}

fn check_name(name: &str) -> Result<(), &'static str> {
    let problem = "write a host name or an IP address, with no scheme, port or wildcard";
    crate::backend::is_host(name).then_some(()).ok_or(problem)
}
