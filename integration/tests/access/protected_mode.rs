//! A Redis that needs no password is not opened to other hosts.
//!
//! The sidecar listens on this machine's own network address, so its clients come from there too.

use std::net::IpAddr;
use std::process::Command;

use harness::{Client, Flavour, Redis, Relay, Sidecar, SidecarBuilder, eventually};

use crate::promises::relayed::{assert_error, call_once_back};
use crate::support::{nearside, warm};

const LOGINS: [&str; 5] = [
    "GET key",
    "HELLO 3",
    "AUTH default anything",
    "HELLO 3 AUTH default anything",
    "AUTH anything",
];

/// Its first listener is the public one, and its second is on loopback.
fn public() -> SidecarBuilder {
    let output = Command::new("hostname").arg("-I").output().unwrap();
    let addresses = String::from_utf8(output.stdout).unwrap();
    let mut addresses = addresses.split(' ').filter_map(|text| text.parse().ok());
    let own = addresses.find(IpAddr::is_ipv4).expect("a network address");
    nearside().args(["--listen", &format!("{own}:0")])
}

fn local_client(sidecar: &Sidecar) -> Client {
    Client::connect(sidecar.listeners()[1].clone())
}

#[track_caller]
fn assert_kept_out(sidecar: &Sidecar) {
    for login in LOGINS {
        let mut client = sidecar.client();
        client.send_all([login, "SET key stolen"]);
        assert_error(client.reply(), "DENIED");
        assert_eq!(client.read_until_closed(), b"");
    }
}

#[test]
fn it_does_not_start_on_a_public_address() {
    let redis = Redis::start(Flavour::any());
    for sidecar in [
        public().upstream(redis.url()),
        public().args(["--standalone"]),
    ] {
        let (status, said) = sidecar.run_to_exit();
        assert!(
            !status.success() && said.contains("--protected-mode off"),
            "{said}"
        );
    }
}

#[test]
fn the_operator_can_allow_it() {
    let redis = Redis::start(Flavour::any());
    let sidecar = public().env("NEARSIDE_PROTECTED_MODE", "off");
    let sidecar = sidecar.upstream(redis.url()).start();
    sidecar.client().ok("SET key value");
}

#[test]
fn new_clients_are_kept_out_once_redis_drops_its_password() {
    let redis = Redis::builder(Flavour::any()).password("secret").start();
    let (sidecar, mut direct) = (public().upstream(redis.url()).start(), redis.client());
    assert_error(sidecar.client().call("GET key"), "NOAUTH");
    let mut app = sidecar.client();
    app.ok("AUTH secret");

    direct.ok(["CONFIG", "SET", "requirepass", ""]);
    let mut local = local_client(&sidecar);
    local.ok("SET key value");
    warm(&mut local, "GET key");
    assert_kept_out(&sidecar);
    assert_eq!(app.call("GET key"), "value");
    assert_eq!(sidecar.log().matches("protected mode").count(), 1);
}

#[test]
fn they_are_kept_out_if_redis_was_down_at_the_start_and_while_it_is() {
    let redis = Redis::start(Flavour::any());
    let relay = Relay::start(redis.addr());
    relay.refuse();
    let sidecar = public().args(["--cache-keys", "key"]);
    let sidecar = sidecar.upstream(relay.url()).start();
    let assert_kept_out_in_the_outage = || {
        eventually("the breaker is open", || {
            sidecar.http_get("/breaker").0 == 503
        });
        assert!(local_client(&sidecar).call("GET key").is_nil());
        for login in LOGINS {
            assert_error(sidecar.client().call(login), "ERR nearside:");
        }
    };
    assert_kept_out_in_the_outage();

    relay.heal();
    call_once_back(&mut local_client(&sidecar), "INCR round-trips");
    local_client(&sidecar).ok("AUTH default anything");
    assert_kept_out(&sidecar);

    relay.refuse();
    relay.cut();
    assert_kept_out_in_the_outage();
}

#[test]
fn a_known_password_still_lets_a_client_in_during_an_outage() {
    let mut redis = Redis::builder(Flavour::any()).password("secret").start();
    let sidecar = public().upstream(redis.url()).start();
    sidecar.client().ok("AUTH secret");
    redis.kill();
    eventually("the breaker is open", || {
        sidecar.http_get("/breaker").0 == 503
    });
    sidecar.client().ok("AUTH secret");
}

#[test]
fn a_named_user_with_no_password_is_for_this_host_alone() {
    let mut redis = Redis::builder(Flavour::any()).password("secret").start();
    let (sidecar, mut direct) = (public().upstream(redis.url()).start(), redis.client());
    direct.ok("ACL SETUSER open on nopass ~* +@all");
    direct.ok("ACL SETUSER app on >password ~* +@all");
    local_client(&sidecar).ok("AUTH open anything");
    for login in ["AUTH open anything", "HELLO 3 AUTH open other"] {
        assert_error(sidecar.client().call(login), "DENIED");
        let mut app = sidecar.client();
        app.ok("AUTH app password");
        assert_error(app.call(login), "DENIED");
    }
    let refusals = direct.call("ACL LOG");
    assert_eq!(refusals.items().len(), 1);
    assert_eq!(*refusals.items()[0].field("count"), 1);

    redis.kill();
    eventually("the breaker is open", || {
        sidecar.http_get("/breaker").0 == 503
    });
    assert_error(sidecar.client().call("AUTH open anything"), "ERR nearside:");
    sidecar.client().ok("AUTH app password");
}

#[test]
fn info_shows_other_hosts_no_geo_cells() {
    let redis = Redis::builder(Flavour::any()).password("secret").start();
    redis.client().call("GEOADD places 13.4 52.5 here");
    let upstream = format!("redis://:secret@{}", redis.addr());
    let sidecar = public().upstream(upstream).start();
    let (mut local, mut remote) = (local_client(&sidecar), sidecar.client());
    local.ok("AUTH secret");
    remote.ok("AUTH secret");
    eventually("this host sees a cell", || {
        local.call(super::new_search("places"));
        local.info("nearside").get("geo_cell0").is_some()
    });
    assert_eq!(remote.info("nearside").get("geo_cell0"), None);
}
