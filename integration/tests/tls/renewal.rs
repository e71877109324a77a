//! Certificates that are replaced on disk, and read again on SIGHUP.

use std::fs;

use harness::{Flavour, Redis, Sidecar, Signal, Tls, eventually};

use super::listener::is_let_in;
use super::{assert_refuses, await_log, in_front_of, secure_redis};
use crate::support::nearside;

/// The harness keeps its CA in memory, so it goes on trusting the old one.
fn overwrite(old: &Tls, new: &Tls) {
    for (from, to) in [
        (new.ca(), old.ca()),
        (&new.cert, &old.cert),
        (&new.key, &old.key),
    ] {
        fs::copy(from, to).expect("the file is replaced");
    }
}

fn reload(sidecar: &Sidecar, outcome: &str) {
    sidecar.signal(Signal::HUP);
    await_log(sidecar, outcome);
}

#[test]
fn the_listener_shows_its_new_certificate_and_keeps_its_clients() {
    let (old, new, redis) = (
        Tls::generate(),
        Tls::generate(),
        Redis::start(Flavour::any()),
    );
    let sidecar = nearside().upstream(redis.url()).listen_tls(&old).start();
    let (mut app, trusting_old) = (sidecar.client(), old.for_names(&["app.test"]));
    app.ok("SET key value");

    fs::copy(&new.cert, &old.cert).unwrap();
    reload(&sidecar, "is not the key of");
    assert!(is_let_in(&sidecar, &trusting_old) && !is_let_in(&sidecar, &new));

    overwrite(&old, &new);
    reload(&sidecar, "the settings are reloaded");
    assert!(is_let_in(&sidecar, &new) && !is_let_in(&sidecar, &trusting_old));
    assert_eq!(app.call("GET key"), "value");
}

#[test]
fn new_links_use_the_new_certificates_and_open_ones_stay() {
    let ((old, redis), new) = (secure_redis(Flavour::any()), Tls::generate());
    let sidecar = in_front_of(&redis, &old).start();
    let (mut subscriber, mut direct) = (sidecar.client(), redis.client());
    subscriber.call("SUBSCRIBE news");

    overwrite(&old, &new);
    // Naming the same file again has Redis read all three.
    direct.ok([
        "CONFIG",
        "SET",
        "tls-cert-file",
        &old.cert.to_string_lossy(),
    ]);
    let unaware = sidecar.client().call("BLPOP jobs 0.01");
    assert!(
        unaware.error().contains("not signed by a trusted CA"),
        "{unaware:?}"
    );
    reload(&sidecar, "the settings are reloaded");
    assert!(sidecar.client().call("BLPOP jobs 0.01").is_nil());

    direct.call("PUBLISH news hello");
    assert_eq!(subscriber.push().items()[2], "hello");
    assert_eq!(sidecar.info().number("link_drops"), 0);
}

#[test]
fn a_sidecar_whose_certificate_had_expired_recovers() {
    let (tls, redis) = secure_redis(Flavour::any());
    let expired = tls.expired();
    let sidecar = in_front_of(&redis, &expired).start();
    assert_refuses(&sidecar, "has expired");
    fs::copy(&tls.cert, &expired.cert).unwrap();
    fs::copy(&tls.key, &expired.key).unwrap();
    sidecar.signal(Signal::HUP);
    eventually("writes arrive", || {
        sidecar.client().call("SET key value") == "OK"
    });
}

#[test]
fn an_expired_certificate_of_its_own_gets_a_warning_at_the_start_and_on_a_reload() {
    let (tls, redis) = secure_redis(Flavour::any());
    let (expired, listener) = (tls.expired(), tls.for_names(&["localhost"]));
    let sidecar = in_front_of(&redis, &expired).listen_tls(&listener).start();
    await_log(&sidecar, " tls.cert expired at 2020-01-01");
    assert!(!sidecar.log().contains("listen_tls.cert"));
    fs::copy(&expired.cert, &listener.cert).unwrap();
    fs::copy(&expired.key, &listener.key).unwrap();
    reload(&sidecar, "listen_tls.cert expired at 2020-01-01");
}
