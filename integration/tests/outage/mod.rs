//! The breaker, and the limits on clients.

mod handshakes;
mod hiccups;
mod limits;
mod opening;
mod recovery;
mod stale_if_error;
mod under_load;
mod while_open;

use harness::{Client, Request, Sidecar, SidecarBuilder, eventually};

use crate::promises::relayed::{Relayed, assert_error};
use crate::support::nearside;

/// For tests that must sit the timeout out.
const SHORT_TIMEOUT: &str = "1500ms";
/// Longer than any test waits, so silence cannot be what opens the breaker.
const LONG_TIMEOUT: &str = "10m";

/// A sidecar to which `cache:*` are cache keys.
fn caching(timeout: &str) -> SidecarBuilder {
    let sidecar = nearside().env("NEARSIDE_LIMITS_TIMEOUT", timeout);
    sidecar.args(["--cache-keys", "cache:*"])
}

/// The admin endpoint's status, and its word for the state.
fn breaker(sidecar: &Sidecar) -> (u16, String) {
    let (status, state) = sidecar.http_get("/breaker");
    (status, state.trim().to_owned())
}

#[track_caller]
fn await_open(sidecar: &Sidecar) {
    eventually("the breaker is open", || breaker(sidecar).0 == 503);
}

#[track_caller]
fn await_closed(sidecar: &Sidecar) {
    eventually("the breaker is closed", || breaker(sidecar).1 == "closed");
}

/// Puts Redis out of the sidecar's reach. It keeps its data, and the test can still reach it.
#[track_caller]
fn begin_outage(rig: &Relayed) {
    rig.relay.refuse();
    rig.relay.cut();
    await_open(&rig.sidecar);
}

#[track_caller]
fn end_outage(rig: &Relayed) {
    rig.relay.heal();
    await_closed(&rig.sidecar);
}

#[track_caller]
fn assert_refused(client: &mut Client, request: impl Request) {
    assert_error(client.call(request), "ERR nearside:");
}

/// A miss, and the fill that follows it.
#[track_caller]
fn miss_and_fill(client: &mut Client, key: &str, value: &str) {
    let read = client.call(["GET", key]);
    assert!(read.is_nil(), "{read:?}");
    client.ok(["SET", key, value]);
}

/// Makes Redis answer everyone with BUSY, until it is sent SCRIPT KILL.
fn start_endless_script(mut direct: Client) -> Client {
    direct.ok("CONFIG SET busy-reply-threshold 10");
    direct.send(["EVAL", "while true do end", "0"]);
    direct
}
