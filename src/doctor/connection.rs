//! Why the doctor could not get in, and the fix for each cause.

use super::report::Finding;
use crate::{config::Upstream, resp::Frame, upstream::LinkError};

/// The first row whose words are in the error applies. TLS and sentinels give their causes as text.
const FIXES: &[(&[&str], &str)] = &[
    (
        &["requires a client certificate"],
        "Set tls.cert and tls.key to a certificate from a CA that Redis trusts, and its key.",
    ),
    (
        &["this sidecar's certificate"],
        "Set tls.cert and tls.key to a current certificate from a CA in Redis's tls-ca-cert-file.",
    ),
    (
        &["not signed by a trusted CA", "is not trusted"],
        "Set tls.ca (NEARSIDE_TLS_CA) to the PEM file of the CA that signed Redis's certificate.",
    ),
    (
        &["tls.server_name"],
        "Put a name that the certificate has in the URL, or in tls.server_name.",
    ),
    (&["the peer's certificate"], "Check this host's clock, and give Redis a new certificate."),
    (
        &["No such master"],
        "End the URL with a name that `redis-cli -p 26379 SENTINEL MASTERS` lists on a sentinel.",
    ),
    (
        &["unknown command 'SENTINEL'"],
        "That is no sentinel. Put the sentinels' addresses in the URL, or use redis://.",
    ),
    (
        &["NOAUTH", "WRONGPASS"],
        "Set sentinel_password, and sentinel_user if need be, to a login that the sentinels accept.",
    ),
    (&["failed to lookup address"], "Correct the host's name, or this host's DNS settings."),
];
const UNREACHABLE: &str = "Check that Redis runs at this address, that no firewall is in the way, \
    and that the URL starts with rediss:// if and only if Redis uses TLS.";

pub(super) fn failure(error: &LinkError, server: &Upstream) -> Finding {
    let starts =
        |code| matches!(error, LinkError::Refused(reply) if Frame(reply).is_error_starting(code));
    let (text, fix) = match error {
        _ if starts("NOAUTH") && server.credentials.is_none() => (
            "Redis needs a password, and the URL has none.".to_owned(),
            "Put it in the URL, as in redis://user:password@host. Apps still give their own.",
        ),
        _ if starts("WRONGPASS") => (
            "Redis refuses the URL's user and password.".to_owned(),
            "Correct them, writing any % as %25, and check that the user is `on` in ACL LIST.",
        ),
        // HELLO carries the password, so a server that still asks for one has not run it.
        _ if starts("NOAUTH") || starts("ERR unknown") || starts("NOPROTO") => (
            "This server has no HELLO.".to_owned(),
            "Use Redis 7.0 or later, or Valkey, with no proxy in between and HELLO not renamed.",
        ),
        LinkError::Refused(_) => (error.to_string(), "Deal with what Redis says, and try again."),
        _ => {
            let cause = error.to_string();
            match FIXES.iter().find(|(signs, _)| signs.iter().any(|sign| cause.contains(sign))) {
                Some((_, fix)) => (format!("Cannot connect: {cause}."), *fix),
                None => (format!("No answer: {cause}."), UNREACHABLE),
            }
        }
    };
    Finding::fault("Connection", text, fix)
}
