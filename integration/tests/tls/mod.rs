//! TLS towards Redis and on the listener, and passwords that are given apart from a URL.

mod certificates;
mod identity;
mod listener;
mod passwords;
mod renewal;
mod settings;
mod upstream;

use harness::{Flavour, Redis, Sidecar, SidecarBuilder, Tls, eventually};

use crate::support::{nearside, warm};

/// A server that speaks only TLS, and requires a client certificate.
fn secure_redis(flavour: Flavour) -> (Tls, Redis) {
    let tls = Tls::generate();
    let redis = Redis::builder(flavour).tls(&tls).start();
    (tls, redis)
}

fn in_front_of(redis: &Redis, tls: &Tls) -> SidecarBuilder {
    nearside().upstream(redis.url()).upstream_tls(tls)
}

/// A write arrives, and L1 answers for it.
#[track_caller]
fn assert_serves(sidecar: &Sidecar) {
    let mut app = sidecar.client();
    app.ok("SET key value");
    assert_eq!(warm(&mut app, "GET key"), "value");
}

#[track_caller]
pub fn await_log(sidecar: &Sidecar, text: &str) {
    eventually(&format!("the log says: {text}"), || {
        sidecar.log().contains(text)
    });
}

/// A write is refused unsent, and the log says why.
#[track_caller]
pub fn assert_refuses(sidecar: &Sidecar, cause: &str) {
    let reply = sidecar.client().call("SET key value");
    assert!(reply.error().contains("not sent"), "{reply:?}");
    await_log(sidecar, cause);
}

/// The sidecar does not start, says why, and gives all that it printed.
#[track_caller]
pub fn assert_stops(sidecar: SidecarBuilder, cause: &str) -> String {
    let (status, output) = sidecar.run_to_exit();
    assert!(
        !status.success() && output.contains(cause),
        "no \"{cause}\" in: {output}"
    );
    output
}
