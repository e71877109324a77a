//! One reader in the fleet recomputes, and the fill itself wakes the rest.

use std::thread;
use std::time::Duration;

use harness::Direction::{FromRedis, ToRedis};
use harness::{Client, Flavour, Redis, Relay, eventually, on_every_flavour};

use super::fleet::{
    EITHER, ENDLESS, Fleet, HERE, LOCKS, THERE, assert_waiting, keys, next_holder, with_rule,
};
use crate::support::{nearside, warm};

/// Has a crowd on both sidecars ask for a cold `key` at once, and checks that one of them fills it.
pub fn assert_crowd_has_one_filler(fleet: &mut Fleet, key: &str) {
    let mut readers: Vec<_> = (0..8).map(|number| fleet.client(number % 2)).collect();
    readers
        .iter_mut()
        .for_each(|reader| reader.send(["GET", key]));
    let mut holder = next_holder(&mut readers);
    fleet.assert_fills(&mut holder, key, &mut readers);
}

/// A fleet in which the sidecar `HERE` reaches Redis through a relay.
pub fn relayed(fields: &str) -> (Fleet, Relay) {
    let redis = Redis::start(Flavour::any());
    let relay = Relay::start(redis.addr());
    let urls = [relay.url(), redis.url()];
    let fleet = Fleet::around(redis, |_, side| with_rule(fields).upstream(&urls[side]));
    (fleet, relay)
}

#[test]
fn simultaneous_misses_have_one_filler_each_time_the_key_goes() {
    on_every_flavour(|flavour| {
        let mut fleet = Fleet::on(flavour, ENDLESS);
        for _ in 0..5 {
            assert_crowd_has_one_filler(&mut fleet, "cache:k");
            assert_eq!(fleet.client(THERE).call("DEL cache:k"), 1);
        }
    });
}

#[test]
fn a_key_that_expires_out_of_l1_has_one_filler() {
    let mut fleet = Fleet::start(&format!("{ENDLESS}; early_refresh = false"));
    fleet.direct.ok("SET cache:k old");
    for side in EITHER {
        assert_eq!(warm(&mut fleet.client(side), "GET cache:k"), "old");
    }
    fleet.direct.call("PEXPIRE cache:k 1");
    eventually("the key expires", || {
        fleet.direct.call("EXISTS cache:k") == 0
    });
    // A reply from Redis brings each sidecar up to date.
    for side in EITHER {
        fleet.client(side).call("INCR round-trips");
    }
    assert_crowd_has_one_filler(&mut fleet, "cache:k");
}

#[test]
fn the_flag_declares_each_of_its_globs() {
    let mut fleet = Fleet::around(Redis::start(Flavour::any()), |redis, _| {
        nearside()
            .upstream(redis.url())
            .args(["--cache-keys", "page:*,geo:*:*:*"])
    });
    for (key, won) in [
        ("page:1", 1),
        ("geo:u0:1:20", 2),
        ("geo:places", 2),
        ("other", 2),
    ] {
        fleet.miss(HERE, key).ok(["SET", key, "value"]);
        assert_eq!(fleet.direct.call(["GET", key]), "value");
        assert_eq!(fleet.count("leases_won"), won, "{key}");
    }
}

#[test]
fn the_shipped_examples_declare_cache_and_geo_keys() {
    let shipped = include_str!("../../../sidecar.toml");
    let examples = shipped[shipped.find("\n# [[rule]]").unwrap()..].replace("\n# ", "\n");
    let fleet = Fleet::around(Redis::start(Flavour::any()), |redis, _| {
        nearside().config(&examples).upstream(redis.url())
    });
    for (key, won) in [("cache:1", 1), ("geo:u0:1:20", 2), ("session:1", 2)] {
        fleet.miss(HERE, key);
        assert_eq!(fleet.count("leases_won"), won, "{key}");
    }
}

#[test]
fn waiters_are_woken_by_a_write_that_is_not_the_holders() {
    on_every_flavour(|flavour| {
        let fleet = Fleet::on(flavour, ENDLESS);
        let writers = [
            ("cache:direct", fleet.redis.client()),
            ("cache:there", fleet.client(THERE)),
        ];
        for (key, mut writer) in writers {
            let _holder = fleet.miss(HERE, key);
            let waiters = EITHER.map(|side| fleet.waiter(side, key));
            writer.ok(["SET", key, "value"]);
            for mut waiter in waiters {
                assert_eq!(waiter.reply(), "value");
            }
        }
    });
}

#[test]
fn each_waiter_gets_the_answer_to_its_own_read() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = fleet.client(HERE);
    holder.call("HGETALL cache:k");
    let reads = [
        "HGET cache:k a",
        "HGET cache:k none",
        "EXISTS cache:k",
        "GET cache:k",
    ];
    let waiters = reads.map(|read| {
        let mut waiter = fleet.client(THERE);
        fleet.wait_in(THERE, &mut waiter, read);
        waiter
    });
    assert_eq!(holder.call("HSET cache:k a 1"), 1);
    for (mut waiter, read) in waiters.into_iter().zip(reads) {
        assert_eq!(waiter.reply(), fleet.direct.call(read));
    }
}

/// Redis's count of each command, but for those of the sidecars' heartbeats.
fn work_done(direct: &mut Client) -> Vec<String> {
    let is_heartbeat = |line: &str| {
        ["_ping:", "_info:", "_reset:", "_hello:"]
            .iter()
            .any(|name| line.contains(name))
    };
    let stats = direct.info("commandstats").0;
    stats
        .lines()
        .filter(|line| !is_heartbeat(line))
        .map(str::to_owned)
        .collect()
}

#[test]
fn waiting_sends_redis_nothing() {
    let mut fleet = Fleet::start(ENDLESS);
    let _holder = fleet.miss(HERE, "cache:k");
    let mut waiters = [HERE, HERE, THERE, THERE].map(|side| fleet.waiter(side, "cache:k"));
    eventually("a second passes without a command", || {
        let before = work_done(&mut fleet.direct);
        thread::sleep(Duration::from_secs(1));
        work_done(&mut fleet.direct) == before
    });
    waiters.iter_mut().for_each(assert_waiting);
    let mut bypasser = fleet.redis.client();
    fleet.assert_fills(&mut bypasser, "cache:k", &mut waiters);
}

#[test]
fn the_read_and_the_attempt_share_one_round_trip() {
    let (mut fleet, relay) = relayed(ENDLESS);
    let mut holder = fleet.miss(HERE, "cache:first");
    fleet.assert_fills(&mut holder, "cache:first", &mut []);
    eventually("the first lock is released", || {
        keys(&mut fleet.direct, LOCKS).is_empty()
    });

    relay.hold(FromRedis);
    holder.send("GET cache:k");
    eventually("the lock is taken before any reply", || {
        !keys(&mut fleet.direct, LOCKS).is_empty()
    });
    assert_waiting(&mut holder);
    relay.hold(ToRedis);
    relay.release(FromRedis);
    assert!(holder.reply().is_nil());
    relay.heal();
    let mut waiters = [fleet.waiter(THERE, "cache:k")];
    fleet.assert_fills(&mut holder, "cache:k", &mut waiters);
}

#[test]
fn a_rule_can_let_one_sidecar_at_a_time_load_a_value() {
    let (mut fleet, relay) = relayed(&format!("{ENDLESS}; lock_reads = true"));
    fleet.direct.ok("MSET cache:first value cache:k large");
    let mut first = fleet.client(HERE);
    assert_eq!(first.call("GET cache:first"), "value");
    eventually("the first lock is released", || {
        keys(&mut fleet.direct, LOCKS).is_empty()
    });

    relay.hold(FromRedis);
    first.send("GET cache:k");
    eventually("the lock is taken", || {
        !keys(&mut fleet.direct, LOCKS).is_empty()
    });
    let mut second = fleet.client(THERE);
    let attempts = fleet.redis.calls("set");
    second.send("GET cache:k");
    eventually("the lock is tried", || fleet.redis.calls("set") > attempts);
    assert_waiting(&mut second);
    relay.release(FromRedis);
    assert_eq!([first.reply(), second.reply()], ["large", "large"]);
    eventually("the lock is released", || {
        keys(&mut fleet.direct, LOCKS).is_empty()
    });
    assert_eq!(warm(&mut second, "GET cache:k"), "large");
}

#[test]
fn a_missing_key_has_one_filler_when_reads_take_the_lock() {
    Fleet::start(&format!("{ENDLESS}; lock_reads = true")).assert_one_filler("cache:k");
}
