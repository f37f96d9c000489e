//! A certificate authority for one test.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// All as PEM.
pub struct Certificates {
    /// The authority's certificate.
    pub ca: String,
    /// A certificate for 127.0.0.1 that the authority has signed...
    pub certificate: String,
    /// ...and its key.
    pub key: String,
}

impl Certificates {
    pub fn issue() -> Self {
        Self::try_issue().expect("certificates")
    }

    fn try_issue() -> Result<Self, rcgen::Error> {
        // The default curve's handshakes are so slow that a crowd of new clients starves the
        // renewals.
        let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;
        let key = new_key()?;
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;
        Ok(Self { ca: authority.pem(), certificate: certificate.pem(), key: key.serialize_pem() })
    }
}
