//! The dates of the sidecar's own certificates.

use rustls::{
    CertificateError::{self, Expired, ExpiredContext, NotValidYetContext},
    Error, RootCertStore,
    client::verify_server_cert_signed_by_trust_anchor,
    pki_types::UnixTime,
    server::ParsedCertificate,
    sign::CertifiedKey,
};

use super::cause::describe_certificate;
use crate::config::Settings;

/// Only a warning, since a renewal may be on its way and not every peer checks.
pub fn warn_of_dates(settings: &Settings) {
    let listener = settings.listen_tls.as_ref().map(|tls| &tls.identity);
    for (setting, identity) in
        [("tls.cert", settings.tls.identity.as_ref()), ("listen_tls.cert", listener)]
    {
        if let Some(problem) = identity.and_then(|identity| date_problem(identity)) {
            tracing::warn!("{setting} {}, so peers will refuse it", describe_certificate(&problem));
        }
    }
}

/// rustls shows no dates, but checks them before it looks for a CA.
fn date_problem(identity: &CertifiedKey) -> Option<CertificateError> {
    let parsed = ParsedCertificate::try_from(identity.cert.first()?).ok()?;
    let (roots, now) = (RootCertStore::empty(), UnixTime::now());
    match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, &[], now, &[]) {
        Err(Error::InvalidCertificate(
            problem @ (Expired | ExpiredContext { .. } | NotValidYetContext { .. }),
        )) => Some(problem),
        _ => None,
    }
}
