//! Lets a self-signed certificate be its own CA, which rustls refuses if it is marked as one.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct as Signature, DistinguishedName, Error,
    SignatureScheme,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};

/// Whether a CA's certificate was shown as the peer's own. `openssl req -x509` marks what it makes
/// as a CA. The dates are checked before that.
pub fn is_ca_certificate(error: &Error) -> bool {
    is_from_webpki(error, "CaUsedAsEndEntity")
}

/// rustls passes some of its verifier's errors on with no type of their own.
pub fn is_from_webpki(error: &Error, name: &str) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(other)) if format!("{other:?}").contains(name))
}

/// Lets in what `chains` does, and the very certificates that `client_ca` holds.
#[derive(Debug)]
pub(super) struct ClientVerifier {
    pub chains: Arc<dyn ClientCertVerifier>,
    pub client_ca: Vec<CertificateDer<'static>>,
}

impl ClientCertVerifier for ClientVerifier {
    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.chains.verify_client_cert(shown, intermediates, now) {
            Err(error) if is_ca_certificate(&error) && self.client_ca.contains(shown) => {
                Ok(ClientCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chains.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &Signature,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &Signature,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
