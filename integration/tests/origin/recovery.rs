//! Loads that nobody would otherwise finish.

use harness::eventually;

use super::{Rig, Server, with_origin};

#[test]
fn a_reader_outlasts_the_lease_of_a_sidecar_that_died_in_its_call() {
    let mut rig = Rig::start("origin.timeout = '1s'");
    let doomed = rig.another_sidecar();
    rig.origin.hold();
    let mut first = doomed.client();
    first.send("GET item:1");
    rig.origin.await_calls(1);
    drop(doomed);
    rig.origin.release();
    assert_eq!(rig.app.call("GET item:1"), "v2");
}

#[test]
fn standalone_stores_what_it_refreshes_in_any_db() {
    let origin = Server::start();
    let sidecar = with_origin(&origin, "origin.ttl = '3s'")
        .args(["--standalone"])
        .start();
    let mut app = sidecar.client();
    app.ok("SELECT 3");
    eventually("a refreshed value is read", || {
        let value = app.call("GET item:1");
        let info = sidecar.info();
        // A call for a miss would store a value as well.
        assert!(info.number("origin_calls") <= 1 + info.number("origin_refreshes"));
        value != "v1"
    });
}
