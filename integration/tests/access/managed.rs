//! Servers that withhold commands, by ACL or by renaming them away, as managed services do.

use harness::{Client, Flavour, Redis, Sidecar, eventually, on_every_flavour};

use super::{Backend, logged_in, new_search, until_rises, warnings};
use crate::promises::relayed::{assert_error, call_once_back, read_often, wait_out_the_bound};
use crate::support::{nearside, sidecar};

fn without(flavour: Flavour, commands: &[&str]) -> harness::RedisBuilder {
    let renamed = commands
        .iter()
        .flat_map(|name| ["--rename-command", name, ""]);
    Redis::builder(flavour).args(renamed)
}

/// Reads, fills, searches and waits, with another writer beside it.
fn work(app: &mut Client, direct: &mut Client, round: usize) {
    let (value, key) = (round.to_string(), format!("cache:{round}"));
    direct.ok(["SET", "key", &value]);
    direct.call(["GEOADD", "places", "13.4", "52.5", &value]);
    app.call("INCR round-trips");
    assert_eq!(read_often(app, "GET key"), value);
    assert_eq!(app.call(new_search("places")).items().len(), round + 1);

    assert!(app.call(["GET", &key]).is_nil());
    app.ok(["SET", &key, "filled", "EX", "600"]);
    assert_eq!(direct.call(["GET", &key]), "filled");
    assert_eq!(app.call(["DEL", &key]), 1);

    direct.call("RPUSH queue job");
    assert_eq!(app.call("BLPOP queue 0").items()[1], "job");
}

/// Each of `lines` is part of one warning, and there is no other.
#[track_caller]
fn assert_warns(sidecar: &Sidecar, lines: &[&str]) {
    let said = warnings(sidecar);
    let count = |line: &&str| said.iter().filter(|one| one.contains(line)).count();
    let counts: Vec<_> = lines.iter().map(count).collect();
    assert_eq!(
        (counts, said.len()),
        (vec![1; lines.len()], lines.len()),
        "{said:#?}"
    );
}

/// Tries it with `rules` for the default user, and with `commands` renamed away.
fn assert_works_without(rules: &str, commands: &[&str], keeps_l1: bool, lines: &[&str]) {
    for (rules, commands) in [(rules, &[][..]), ("", commands)] {
        let settings = ["--notify-keyspace-events", "KA", "--maxmemory", "1gb"];
        let redis = without(Flavour::any(), commands).args(settings).start();
        let mut direct = redis.client();
        direct.ok(format!("ACL SETUSER default {rules}"));
        let sidecar = nearside().args(["--cache-keys", "cache:*"]);
        let sidecar = sidecar.upstream(redis.url()).start();
        for round in 0..4 {
            let mut app = sidecar.client();
            work(&mut app, &mut direct, round);
            app.ok("SELECT 1");
            read_often(&mut app, "GET key");
            if round == 1 {
                wait_out_the_bound();
            }
        }
        assert_eq!(sidecar.metric("nearside_hits_total") > 0.0, keeps_l1);
        assert_warns(&sidecar, lines);
    }
}

#[test]
fn without_tracking_every_read_is_forwarded() {
    assert_works_without("-client|tracking", &["CLIENT"], false, &["L1 is off"]);
}

#[test]
fn without_info_entries_are_short_lived_and_memory_is_not_watched() {
    let lines = ["entries live under a second", "gets no INFO"];
    assert_works_without("-info", &["INFO"], true, &lines);
}

#[test]
fn without_config_nothing_is_off() {
    assert_works_without("-config", &["CONFIG"], true, &[]);
}

#[test]
fn without_scripts_each_sidecar_keeps_its_own_leases() {
    let lines = ["one client of each sidecar", "fills are not checked"];
    assert_works_without("-@scripting", &["EVAL", "EVALSHA", "SCRIPT"], true, &lines);
}

#[test]
fn without_any_of_them_answers_are_still_right() {
    on_every_flavour(|flavour| {
        let commands = "CLIENT INFO CONFIG RESET EVAL EVALSHA SCRIPT ACL TIME";
        let redis = without(flavour, &commands.split(' ').collect::<Vec<_>>()).start();
        let sidecar = nearside().args(["--cache-keys", "cache:*"]);
        let sidecar = sidecar.upstream(redis.url()).start();
        (0..3).for_each(|round| work(&mut sidecar.client(), &mut redis.client(), round));
    });
}

#[test]
fn without_reset_redis_still_judges_each_login() {
    on_every_flavour(|flavour| {
        let redis = without(flavour, &["RESET"]).password("secret").start();
        let mut direct = redis.client();
        direct.ok("ACL SETUSER app on >password ~key +@all");
        let sidecar = sidecar(redis.url());
        for _ in 0..3 {
            let mut app = logged_in(sidecar.client(), "app");
            until_rises(&sidecar, "hits", || drop(app.call("GET key")));
            assert_eq!(app.call("RESET"), direct.call("RESET"));
            assert_eq!(*app.call("HELLO 3").field("proto"), 3);
            assert_error(app.call("GET other"), "NOPERM");

            let replies = sidecar.client().pipeline(["AUTH app wrong", "GET key"]);
            assert_error(replies[0].clone(), "WRONGPASS");
            assert_error(replies[1].clone(), "NOAUTH");
        }
        assert_warns(&sidecar, &["Redis has no RESET"]);
    });
}

#[test]
fn a_failover_to_a_server_without_reset_lets_no_stranger_in() {
    let first = Redis::builder(Flavour::any()).password("secret").start();
    let second = without(Flavour::any(), &["RESET"])
        .password("secret")
        .start();
    let relay = harness::Relay::start(first.addr());
    let sidecar = sidecar(relay.url());
    sidecar.client().ok("AUTH secret");
    relay.retarget(second.addr());
    relay.cut();
    eventually("a login works", || {
        sidecar.client().call("AUTH secret") == "OK"
    });
    assert_error(call_once_back(&mut sidecar.client(), "GET key"), "NOAUTH");
}

#[test]
fn a_cluster_s_nodes_share_one_warning() {
    let backend = Backend::cluster(Flavour::any());
    backend.everywhere("ACL SETUSER app on >password ~* +@all -client");
    let sidecar = sidecar(backend.url("app", "password"));
    let mut app = logged_in(sidecar.client(), "app");
    for (_, tag) in backend.tags() {
        app.ok(["SET", &tag, "value"]);
        assert_eq!(read_often(&mut app, ["GET", &tag]), "value");
    }
    assert_warns(&sidecar, &["L1 is off"]);
}
