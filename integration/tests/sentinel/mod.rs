//! Three sentinels, a primary and its replica.

mod discovery;
mod features;
mod under_load;

use harness::{Flavour, Redis, Sentinels, Sidecar, SidecarBuilder, eventually};

use crate::support::nearside;

/// Its timeout is longer than any test waits, so only the sentinels can end a silent link.
fn following(group: &Sentinels) -> SidecarBuilder {
    let sidecar = nearside()
        .upstream(group.url())
        .env("NEARSIDE_LIMITS_TIMEOUT", "10m");
    sidecar.args(["--cache-keys", "cache:*"])
}

fn stack() -> (Sentinels, Sidecar) {
    let group = Sentinels::start(Flavour::any());
    let sidecar = following(&group).start();
    await_sentinels(&sidecar, 3);
    (group, sidecar)
}

#[track_caller]
fn await_sentinels(sidecar: &Sidecar, count: u8) {
    eventually(&format!("{count} sentinels answer"), || {
        sidecar.metric("nearside_sentinels") == f64::from(count)
    });
}

#[track_caller]
fn await_failovers(sidecar: &Sidecar, count: u8) {
    eventually("the sidecar follows", || {
        sidecar.metric("nearside_failovers_total") == f64::from(count)
    });
}

/// Promotes the replica. The old primary is not told, so it closes no connection and takes writes.
fn fail_over_unnoticed(group: &Sentinels, sidecar: &Sidecar) {
    group.tell_all("SENTINEL DEBUG publish-period 600000");
    group.fail_over_to(1);
    await_failovers(sidecar, 1);
}

/// Whether a write through the sidecar arrives at that server.
fn writes_to(sidecar: &Sidecar, server: &Redis, password: Option<&str>) -> bool {
    let (mut app, token) = (sidecar.client(), fastrand::u64(..).to_string());
    let is_in = password.is_none_or(|password| app.call(["AUTH", password]) == "OK");
    is_in
        && app.call(["SET", "probe", &token]) == "OK"
        && server.client().call("GET probe") == token.as_str()
}

#[track_caller]
fn await_writes_to(sidecar: &Sidecar, server: &Redis) {
    eventually("a write arrives", || writes_to(sidecar, server, None));
}
