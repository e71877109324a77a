//! TLS failures in an operator's words.

use std::{
    io,
    time::{Duration, UNIX_EPOCH},
};

use rustls::{AlertDescription as Alert, CertificateError, Error, pki_types::UnixTime};

use crate::config::{is_ca_certificate, is_from_webpki};

/// Keeps the error's kind.
pub(super) fn of_handshake(error: io::Error) -> io::Error {
    match error.kind() {
        kind @ (io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
            io::Error::new(kind, "TLS: the peer closed the connection during the handshake")
        }
        _ => explained(error),
    }
}

pub(super) fn explained(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(cause) => io::Error::new(error.kind(), format!("TLS: {}", describe(cause))),
        None => error,
    }
}

/// A server gives one alert for several causes. Before it has shown a certificate, it cannot yet be
/// missing this sidecar's.
pub(super) fn before_certificate(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::AlertReceived(Alert::HandshakeFailure)) => io::Error::new(
            error.kind(),
            "TLS: the server has no key or cipher that this sidecar supports; \
             its key must be RSA, P-256, P-384 or Ed25519, not P-521 or RSA-PSS",
        ),
        _ => of_handshake(error),
    }
}

fn describe(error: &Error) -> String {
    let text = match error {
        _ if is_ca_certificate(error) => {
            "the peer's certificate is self-signed or a CA's, and is not trusted"
        }
        _ if is_from_webpki(error, "UnsupportedCertVersion") => {
            "the peer's certificate is older than X.509 version 3; issue it with a subjectAltName"
        }
        Error::InvalidCertificate(problem) => {
            return format!("the peer's certificate {}", describe_certificate(problem));
        }
        Error::NoCertificatesPresented => "the peer showed no certificate",
        Error::InvalidMessage(_) => "the peer does not speak TLS",
        Error::AlertReceived(Alert::CertificateRequired) => {
            "the peer requires a client certificate (tls.cert and tls.key)"
        }
        Error::AlertReceived(Alert::HandshakeFailure) => {
            "the peer requires a client certificate, or shares no cipher with this sidecar"
        }
        Error::AlertReceived(Alert::CertificateExpired) => {
            "the peer says that this sidecar's certificate has expired"
        }
        Error::AlertReceived(Alert::UnknownCA) => {
            "the peer does not trust the CA of this sidecar's certificate"
        }
        Error::AlertReceived(
            Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnsupportedCertificate,
        ) => "the peer refuses this sidecar's certificate",
        other => return other.to_string(),
    };
    text.to_owned()
}

pub(super) fn describe_certificate(problem: &CertificateError) -> String {
    let date = |time: &UnixTime| {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()))
    };
    match problem {
        CertificateError::ExpiredContext { not_after, .. } => {
            format!("expired at {}", date(not_after))
        }
        CertificateError::Expired => "ends before it begins".to_owned(),
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "has an unsupported signature, such as one with SHA-1 or from a P-521 key".to_owned()
        }
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("is not valid before {}", date(not_before))
        }
        // A bad signature is mostly that of another CA with the same name.
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "is not signed by a trusted CA".to_owned()
        }
        CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "names no host in a subjectAltName (see tls.verify_name)".to_owned()
        }
        CertificateError::NotValidForNameContext { expected, presented } => format!(
            "is not for {}, but for {} (see tls.server_name)",
            expected.to_str(),
            // The text is the peer's, and may end up in a reply.
            presented
                .iter()
                .map(|name| bare(name))
                .collect::<Vec<_>>()
                .join(", ")
                .replace(char::is_control, "?"),
        ),
        other => format!("is refused: {other}"),
    }
}

/// rustls gives a certificate's names only as `DnsName("a.test")` or `IpAddress(10.0.0.1)`.
fn bare(name: &str) -> &str {
    let inside = name.split_once('(').and_then(|(_, rest)| rest.strip_suffix(')'));
    inside.unwrap_or(name).trim_matches('"')
}
