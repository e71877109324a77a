//! Which certificates are accepted, and what is said of the others.

use harness::{Flavour, Redis, Tls};

use super::{assert_refuses, assert_serves, in_front_of, secure_redis};
use crate::support::nearside;

/// A server that shows what `pick` gives, which not even the harness need trust.
fn showing(pick: impl FnOnce(&Tls) -> Tls) -> (Tls, Tls, Redis) {
    let (tls, redis) = secure_redis(Flavour::any());
    let shown = pick(&tls);
    let (cert, key) = (shown.cert.to_string_lossy(), shown.key.to_string_lossy());
    redis.client().ok([
        "CONFIG",
        "SET",
        "tls-cert-file",
        &cert,
        "tls-key-file",
        &key,
    ]);
    (tls, shown, redis)
}

#[test]
fn an_expired_certificate_is_refused_with_its_date() {
    let (tls, _, redis) = showing(Tls::expired);
    assert_refuses(
        &in_front_of(&redis, &tls).start(),
        "certificate expired at 2020-01-01",
    );
}

#[test]
fn a_certificate_from_another_ca_is_refused_even_if_names_are_not_verified() {
    let (tls, _, redis) = showing(|_| Tls::generate());
    for verify in ["true", "false"] {
        let sidecar = in_front_of(&redis, &tls).env("NEARSIDE_TLS_VERIFY_NAME", verify);
        assert_refuses(&sidecar.start(), "not signed by a trusted CA");
    }
}

#[test]
fn a_certificate_for_another_name_is_refused_unless_the_settings_allow_it() {
    let (tls, _, redis) = showing(|tls| tls.for_names(&["cache.test", "10.1.1.1"]));
    let with = |name, value| in_front_of(&redis, &tls).env(name, value).start();
    let sidecar = in_front_of(&redis, &tls).start();
    assert_refuses(
        &sidecar,
        "is not for 127.0.0.1, but for cache.test, 10.1.1.1 (see",
    );
    assert_refuses(
        &with("NEARSIDE_TLS_SERVER_NAME", "other.test"),
        "is not for 127.0.0.1",
    );
    assert_serves(&with("NEARSIDE_TLS_SERVER_NAME", "cache.test"));
    assert_serves(&with("NEARSIDE_TLS_VERIFY_NAME", "false"));
}

#[test]
fn a_self_signed_certificate_is_trusted_only_as_its_own_ca_and_until_it_expires() {
    let pinning = |is_expired| {
        let (tls, shown, redis) = showing(|tls| tls.self_signed(is_expired));
        let sidecar = in_front_of(&redis, &tls)
            .env("NEARSIDE_TLS_CA", &shown.cert)
            .start();
        (sidecar, tls, redis)
    };
    let (sidecar, tls, redis) = pinning(false);
    assert_serves(&sidecar);
    assert_refuses(&in_front_of(&redis, &tls).start(), "self-signed");
    assert_refuses(&pinning(true).0, "certificate expired");
}

#[test]
fn with_no_ca_the_systems_roots_decide() {
    let tls = Tls::generate();
    let redis = Redis::builder(Flavour::any())
        .tls(&tls)
        .args(["--tls-auth-clients", "no"])
        .start();
    let with_roots = |roots: &Tls| {
        let sidecar = nearside().upstream(redis.url());
        sidecar
            .env("SSL_CERT_FILE", roots.ca())
            .env("SSL_CERT_DIR", "")
            .start()
    };
    assert_serves(&with_roots(&tls));
    assert_refuses(&with_roots(&Tls::generate()), "not signed by a trusted CA");
}

#[test]
fn a_client_certificate_that_redis_refuses_is_named_as_the_cause() {
    let (tls, redis) = secure_redis(Flavour::any());
    let trusting =
        |sidecar: harness::SidecarBuilder| sidecar.env("NEARSIDE_TLS_CA", tls.ca()).start();
    let without = trusting(nearside().upstream(redis.url()));
    assert_refuses(&without, "requires a client certificate");
    let expired = trusting(in_front_of(&redis, &tls.expired()));
    assert_refuses(&expired, "this sidecar's certificate has expired");
    let foreign = trusting(in_front_of(&redis, &Tls::generate()));
    assert_refuses(&foreign, "does not trust the CA");
}

#[test]
fn the_wrong_scheme_for_a_port_gets_a_hint() {
    let (tls, secure) = secure_redis(Flavour::any());
    let sidecar = nearside()
        .upstream(format!("redis://{}", secure.addr()))
        .start();
    assert_refuses(&sidecar, "use rediss://");

    let plain = Redis::start(Flavour::any());
    let sidecar = nearside()
        .upstream(format!("rediss://{}", plain.addr()))
        .upstream_tls(&tls);
    assert_refuses(
        &sidecar.env("NEARSIDE_LIMITS_TIMEOUT", "200ms").start(),
        "not speak TLS",
    );
}

#[test]
fn a_server_with_nothing_in_common_is_told_from_one_that_wants_a_certificate() {
    let (tls, redis) = secure_redis(Flavour::any());
    let mut direct = redis.client();
    direct.ok("CONFIG SET tls-protocols TLSv1.2");
    let without = nearside()
        .upstream(redis.url())
        .env("NEARSIDE_TLS_CA", tls.ca());
    assert_refuses(&without.start(), "requires a client certificate");
    direct.ok("CONFIG SET tls-ciphers ECDHE-ECDSA-AES128-SHA");
    assert_refuses(&in_front_of(&redis, &tls).start(), "has no key or cipher");
}
