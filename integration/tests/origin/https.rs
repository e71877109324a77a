//! An origin behind TLS.

use harness::Tls;

use super::{Server, with_origin};

#[test]
fn only_an_origin_with_a_good_certificate_is_called() {
    let trusted = Tls::generate();
    for (tls, fault) in [
        (trusted.clone(), None),
        (trusted.expired(), Some("expired")),
        (
            trusted.for_names(&["other.test"]),
            Some("not valid for name"),
        ),
        (Tls::generate(), Some("UnknownIssuer")),
    ] {
        let origin = Server::with_tls(&tls);
        let sidecar = with_origin(&origin, "").args(["--standalone"]);
        let sidecar = sidecar.env("SSL_CERT_FILE", trusted.ca()).start();
        let reply = sidecar.client().call("GET item:1");
        match fault {
            None => assert_eq!(reply, "v1"),
            Some(fault) => {
                assert!(reply.is_nil() && origin.count() == 0, "{reply:?}");
                assert!(sidecar.log().contains(fault), "{}", sidecar.log());
            }
        }
    }
}
