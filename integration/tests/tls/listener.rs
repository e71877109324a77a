//! TLS between apps and the sidecar.

use harness::{Client, Flavour, Redis, Sidecar, SidecarBuilder, Tls};

use super::{assert_serves, await_log};
use crate::support::nearside;

fn listening(
    configure: impl FnOnce(SidecarBuilder, &Tls) -> SidecarBuilder,
) -> (Tls, Sidecar, Redis) {
    let (tls, redis) = (Tls::generate(), Redis::start(Flavour::any()));
    let sidecar = configure(nearside().upstream(redis.url()).listen_tls(&tls), &tls).start();
    (tls, sidecar, redis)
}

pub fn is_let_in(sidecar: &Sidecar, tls: &Tls) -> bool {
    Client::connect(sidecar.addr())
        .secured(tls)
        .try_call("PING")
        .is_ok()
}

#[test]
fn tcp_clients_must_speak_tls_and_a_unix_socket_stays_plain() {
    let (_, sidecar, redis) = listening(|sidecar, _| sidecar.unix_socket());
    let _silent = Client::connect(sidecar.addr());
    assert_serves(&sidecar);
    assert_eq!(
        Client::connect(sidecar.socket_path()).call("GET key"),
        "value"
    );

    let mut plain = Client::connect(sidecar.addr());
    plain.send("SET key plain");
    plain.read_until_closed();
    await_log(&sidecar, "does not speak TLS");
    assert_eq!(redis.client().call("GET key"), "value");
}

#[test]
fn a_connection_ends_with_a_tls_goodbye() {
    let (_, sidecar, _redis) = listening(|sidecar, _| sidecar);
    let mut app = sidecar.client();
    app.send("QUIT");
    assert_eq!(app.read_until_closed(), b"+OK\r\n");
}

#[test]
fn a_client_ca_lets_in_only_its_own_valid_certificates() {
    let (tls, sidecar, _redis) =
        listening(|sidecar, tls| sidecar.env("NEARSIDE_LISTEN_TLS_CLIENT_CA", tls.ca()));
    assert!(is_let_in(&sidecar, &tls.for_names(&["app.test"])));
    assert!(!is_let_in(&sidecar, &tls.expired()));
    await_log(&sidecar, "certificate expired");

    let (other, mut foreign) = (Tls::generate(), tls.clone());
    (foreign.cert, foreign.key) = (other.cert.clone(), other.key.clone());
    assert!(!is_let_in(&sidecar, &foreign));
}

#[test]
fn a_client_that_never_shakes_hands_does_not_hold_up_the_exit() {
    let (_, mut sidecar, _redis) =
        listening(|sidecar, _| sidecar.env("NEARSIDE_SHUTDOWN_TIMEOUT", "10m"));
    let _silent = Client::connect(sidecar.addr());
    assert_serves(&sidecar);
    sidecar.signal(harness::Signal::TERM);
    assert!(sidecar.process().wait().success());
    assert!(!sidecar.log().contains("handshake failed"));
}

#[test]
fn a_self_signed_certificate_is_its_own_client_ca_until_it_expires() {
    for is_expired in [false, true] {
        let mut own = None;
        let (tls, sidecar, _redis) = listening(|sidecar, tls| {
            let own = own.insert(tls.self_signed(is_expired));
            sidecar.env("NEARSIDE_LISTEN_TLS_CLIENT_CA", &own.cert)
        });
        assert_eq!(is_let_in(&sidecar, &own.unwrap()), !is_expired);
        assert!(!is_let_in(&sidecar, &tls.self_signed(false)));
    }
}
