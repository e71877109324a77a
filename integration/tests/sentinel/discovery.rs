//! Reaching the sentinels, and whom to believe.

use harness::{Flavour, Redis, Sentinels, Tls, eventually};

use super::{
    await_failovers, await_sentinels, await_writes_to, fail_over_unnoticed, following, stack,
    writes_to,
};
use crate::support::nearside;
use crate::tls::{assert_refuses, assert_stops, await_log};

#[test]
fn with_every_sentinel_gone_the_last_primary_is_kept() {
    let (mut group, sidecar) = stack();
    await_writes_to(&sidecar, &group.servers[0]);
    group.sentinels.iter_mut().for_each(Redis::kill);
    await_sentinels(&sidecar, 0);
    group.servers[0].client().call("CLIENT KILL TYPE normal");
    await_writes_to(&sidecar, &group.servers[0]);

    let newcomer = following(&group).start();
    assert_refuses(&newcomer, "no sentinel names the primary");
    group.sentinels[2].restart();
    await_writes_to(&newcomer, &group.servers[0]);
}

#[test]
fn a_sentinel_with_a_lower_epoch_is_not_believed() {
    let (mut group, sidecar) = stack();
    let behind = Sentinels::start(Flavour::any());
    fail_over_unnoticed(&group, &sidecar);
    let (stale, fresh) = (behind.sentinels[0].addr(), group.sentinels[2].addr());
    let sidecar = nearside()
        .upstream(format!("redis+sentinel://{stale},{fresh}/main"))
        .start();
    await_sentinels(&sidecar, 2);
    await_writes_to(&sidecar, &group.servers[1]);

    group.sentinels[2].kill();
    await_sentinels(&sidecar, 1);
    assert!(writes_to(&sidecar, &group.servers[1], None));
}

#[test]
fn sentinels_get_their_own_password_or_else_the_upstreams() {
    let with_password = |password| Redis::builder(Flavour::any()).password(password);
    let group = Sentinels::of(with_password("data-secret"), with_password("watch-secret"));
    let logging_in = || following(&group).env("NEARSIDE_UPSTREAM_PASSWORD", "data-secret");
    let own = logging_in()
        .env("NEARSIDE_SENTINEL_PASSWORD", "watch-secret")
        .start();
    assert!(writes_to(&own, &group.servers[0], Some("data-secret")));

    let shared = logging_in().start();
    await_log(&shared, "WRONGPASS");
    group.tell_all("ACL SETUSER default >data-secret");
    eventually("it is let in", || {
        writes_to(&shared, &group.servers[0], Some("data-secret"))
    });
    assert!(!(own.log() + &shared.log()).contains("-secret"));
}

/// A sidecar whose user on the sentinels may ask for the primary, and has these further rights.
fn restricted(group: &Sentinels, rights: &str) -> harness::Sidecar {
    group.tell_all(&format!(
        "ACL SETUSER watcher on >secret +sentinel|master +sentinel|get-master-addr-by-name {rights}"
    ));
    let sidecar = following(group).env("NEARSIDE_SENTINEL_USER", "watcher");
    let sidecar = sidecar.env("NEARSIDE_SENTINEL_PASSWORD", "secret").start();
    await_sentinels(&sidecar, 3);
    sidecar
}

#[test]
fn the_documented_rights_are_enough_and_subscribing_is_optional() {
    for (rights, is_subscribed) in [
        ("+subscribe &+promoted-slave &+switch-master", true),
        ("", false),
    ] {
        let group = Sentinels::start(Flavour::any());
        let sidecar = restricted(&group, rights);
        let clients = group.sentinels[2].client().call("CLIENT LIST");
        assert_eq!(clients.text().contains(" sub=2 "), is_subscribed);
        group.fail_over_to(1);
        await_failovers(&sidecar, 1);
    }
}

#[test]
fn sentinels_and_servers_speak_tls() {
    let tls = Tls::generate().for_names(&["localhost"]);
    let secure = Redis::builder(Flavour::any()).tls(&tls);
    let group = Sentinels::of(secure.clone(), secure);
    let url = group.url().replace("127.0.0.1", "localhost");
    let sidecar = nearside().upstream(url).upstream_tls(&tls).start();
    assert!(writes_to(&sidecar, &group.servers[0], None));
    fail_over_unnoticed(&group, &sidecar);
    await_writes_to(&sidecar, &group.servers[1]);

    assert_refuses(
        &following(&group).upstream_tls(&tls).start(),
        "is not for 127.0.0.1",
    );
}

#[test]
fn a_wrong_url_is_named_as_the_cause() {
    let group = Sentinels::start(Flavour::any());
    let (server, sentinel) = (group.servers[0].addr(), group.sentinels[0].addr());
    for (url, cause) in [
        (group.url() + "-typo", "No such master"),
        (
            format!("redis+sentinel://{server}/main"),
            "unknown command 'SENTINEL'",
        ),
        (format!("redis://{sentinel}"), "use redis+sentinel://"),
    ] {
        let sidecar = nearside().upstream(url).start();
        assert!(sidecar.client().call("SET key value").is_error());
        await_log(&sidecar, cause);
    }
    let as_lock_node = following(&group).args(["--redlock", "redis+sentinel://localhost/main"]);
    assert_stops(as_lock_node, "takes single servers");
}

#[test]
fn the_doctor_finds_the_primary() {
    let group = Sentinels::start(Flavour::any());
    let (status, report) = following(&group).args(["doctor"]).run_to_exit();
    assert!(status.success(), "{report}");
}
