//! Certificates and signals.

use std::fs;

use harness::{Client, Flavour, Redis, Sidecar, Signal, Tls, eventually};

use super::{assert_exits_well, signal_until};
use crate::support::nearside;

fn hang_up(sidecar: &Sidecar) -> String {
    signal_until(sidecar, Signal::HUP, "reload")
}

fn is_trusted_by(sidecar: &Sidecar, tls: &Tls) -> bool {
    let mut app = Client::connect(sidecar.addr()).secured(tls);
    app.try_call("PING").is_ok()
}

#[test]
fn new_clients_get_the_new_certificate_once_both_files_are_in_place() {
    let (old, new) = (Tls::generate(), Tls::generate());
    let redis = Redis::start(Flavour::any());
    let sidecar = nearside().upstream(redis.url()).listen_tls(&old).start();
    let mut app = sidecar.client();
    app.ok("SET key value");

    fs::copy(&new.cert, &old.cert).unwrap();
    assert!(hang_up(&sidecar).contains("the old settings stay"));
    fs::copy(&new.key, &old.key).unwrap();
    assert!(is_trusted_by(&sidecar, &old) && !is_trusted_by(&sidecar, &new));
    assert!(hang_up(&sidecar).ends_with("the settings are reloaded"));
    assert!(is_trusted_by(&sidecar, &new) && !is_trusted_by(&sidecar, &old));
    assert_eq!(app.call("GET key"), "value");
}

#[test]
fn a_renewed_client_certificate_gets_it_into_redis() {
    let tls = Tls::generate();
    let (redis, shown) = (
        Redis::builder(Flavour::any()).tls(&tls).start(),
        tls.expired(),
    );
    let sidecar = nearside()
        .upstream(redis.url())
        .upstream_tls(&shown)
        .start();
    assert!(sidecar.client().call("SET key value").is_error());
    fs::copy(&tls.cert, &shown.cert).unwrap();
    fs::copy(&tls.key, &shown.key).unwrap();
    hang_up(&sidecar);
    eventually("a write arrives", || {
        let reply = sidecar.client().try_call("SET key value");
        reply.is_ok_and(|reply| reply == "OK")
    });
}

#[test]
fn a_client_that_has_not_shaken_hands_does_not_hold_up_a_stop() {
    let sidecar = nearside()
        .args(["--standalone"])
        .listen_tls(&Tls::generate());
    let mut sidecar = sidecar.env("NEARSIDE_SHUTDOWN_TIMEOUT", "4s").start();
    let _silent = Client::connect(sidecar.addr());
    assert_eq!(sidecar.client().call("PING"), "PONG");
    sidecar.signal(Signal::TERM);
    assert_exits_well(&mut sidecar);
}
