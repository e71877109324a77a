//! Certificates as people supply them.

use std::fs;
use std::path::Path;

use harness::{Flavour, Tls};

use super::{assert_serves, assert_stops, in_front_of, secure_redis};
use crate::support::nearside;

fn text(path: &Path) -> String {
    fs::read_to_string(path).expect("a PEM file")
}

#[test]
fn pem_works_as_windows_saves_it_in_one_file_and_in_a_variable() {
    let (tls, redis) = secure_redis(Flavour::any());
    let both = tempfile::NamedTempFile::new().unwrap();
    let pem = format!("\u{feff}{}{}", text(&tls.key), text(&tls.cert));
    fs::write(&both, pem.replace('\n', "\r\n")).unwrap();
    let sidecar = in_front_of(&redis, &tls)
        .env("NEARSIDE_TLS_CA", text(tls.ca()).replace('\n', "\\n"))
        .env("NEARSIDE_TLS_CERT", both.path())
        .env("NEARSIDE_TLS_KEY", "");
    let sidecar = sidecar.start();
    assert_serves(&sidecar);
    assert!(!sidecar.log().contains("ignored"));
}

#[test]
fn a_wrong_file_stops_the_sidecar_with_its_cause_and_shows_no_key() {
    let tls = Tls::generate();
    let key = text(&tls.key);
    let secret = key.lines().nth(1).unwrap();
    for (setting, value, cause) in [
        (
            "TLS_CA",
            "missing.pem".to_owned(),
            "cannot be read as a PEM file: No such file",
        ),
        ("TLS_CA", key.clone(), "holds no -----BEGIN CERTIFICATE"),
        (
            "TLS_CERT",
            text(&tls.cert).replace("-----END", "END"),
            "holds a damaged PEM block",
        ),
        ("TLS_KEY", text(&tls.expired().key), "is not the key of"),
        (
            "TLS_KEY",
            key.replace("PRIVATE", "ENCRYPTED PRIVATE"),
            "has a passphrase",
        ),
        ("TLS_KEY", text(&tls.cert), "holds no complete"),
        ("LISTEN_TLS_KEY", key.clone(), "needs cert"),
        ("LISTEN_TLS_CERT", text(&tls.cert), "holds no complete"),
        (
            "LISTEN_TLS_CLIENT_CA",
            text(tls.ca()),
            "needs listen_tls.cert",
        ),
    ] {
        let sidecar = nearside()
            .args(["check"])
            .upstream("rediss://localhost")
            .upstream_tls(&tls);
        let sidecar = sidecar.env(&format!("NEARSIDE_{setting}"), value);
        assert!(!assert_stops(sidecar, &format!("NEARSIDE_{setting}: {cause}")).contains(secret));
    }
}

#[test]
fn settings_that_only_look_secure_are_refused() {
    let check = |url| nearside().args(["check"]).upstream(url);
    let plain = check("redis://localhost").upstream_tls(&Tls::generate());
    assert_stops(plain, "no URL asks for TLS");
    let any_name = check("rediss://localhost").env("NEARSIDE_TLS_VERIFY_NAME", "false");
    assert_stops(any_name, "only with tls.ca");
}
