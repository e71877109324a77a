//! What is not a cache key, not a miss or not a fill behaves as it does on Redis.

use harness::{Flavour, Redis};

use super::fleet::{EITHER, ENDLESS, Fleet, HERE, THERE, keys};
use crate::support::nearside;

/// Checks that readers of a missing `key` do not wait, and that a late write of it is kept as sent.
fn assert_not_leased(fleet: &mut Fleet, key: &str) {
    let mut readers = [HERE, HERE, THERE].map(|side| fleet.miss(side, key));
    assert_eq!(keys(&mut fleet.direct, "*"), [""; 0]);
    assert_eq!(fleet.client(THERE).call(["DEL", key]), 0);
    readers[0].ok(["SET", key, "late", "EX", "100000"]);
    assert_eq!(fleet.direct.call(["GET", key]), "late");
    assert!(fleet.direct.call(["TTL", key]).int() > 99_950);
    assert_eq!(fleet.redis.calls("set"), 1);
}

#[test]
fn a_key_that_no_rule_declares_is_not_leased() {
    assert_not_leased(&mut Fleet::start(ENDLESS), "session:k");
}

#[test]
fn no_key_is_leased_by_default() {
    let redis = Redis::start(Flavour::any());
    let mut fleet = Fleet::around(redis, |redis, _| nearside().upstream(redis.url()));
    assert_not_leased(&mut fleet, "cache:k");
}

#[test]
fn an_earlier_rule_can_exempt_some_cache_keys() {
    let rules = "[[rule]]\nkeys = 'cache:lock:*'\n[[rule]]\nkeys = 'cache:*'\ncache = true";
    let mut fleet = Fleet::around(Redis::start(Flavour::any()), |redis, _| {
        nearside().config(rules).upstream(redis.url())
    });
    assert_not_leased(&mut fleet, "cache:lock:k");
}

#[test]
fn a_write_that_follows_no_miss_is_kept_with_its_whole_ttl() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut app = fleet.client(HERE);
    for _ in 0..10 {
        app.ok("SET cache:k value EX 100000");
        assert!(fleet.direct.call("TTL cache:k").int() > 99_950);
        assert_eq!(app.call("DEL cache:k"), 1);
    }
    assert_eq!(fleet.count("fills"), 0);
}

#[test]
fn counters_geo_writes_scripts_and_conditional_writes_are_never_dropped() {
    let (mut fleet, plain) = (Fleet::start(ENDLESS), Redis::start(Flavour::any()));
    let writes = [
        "INCR K",
        "INCRBYFLOAT K 1.5",
        "HINCRBY K a 2",
        "GEOADD K 13.4 52.5 berlin",
        "EVAL return(redis.call('SET',KEYS[1],'v')) 1 K",
        "SET K v GET",
        "INCR K; SET K v XX",
        "WATCH K; MULTI; SET K v; EXEC",
        "WATCH K; SET K v",
    ];
    for (number, write) in writes.into_iter().enumerate() {
        let key = format!("cache:{number}");
        let (mut holder, mut twin) = (fleet.miss(HERE, &key), plain.client());
        fleet.client(THERE).call(["DEL", &key]);
        for command in write.replace(" K", &format!(" {key}")).split(';') {
            assert_eq!(holder.call(command), twin.call(command), "{write}");
        }
        assert_eq!(
            fleet.direct.call(["DUMP", &key]),
            twin.call(["DUMP", &key]),
            "{write}"
        );
    }
}

#[test]
fn an_empty_answer_from_a_key_that_exists_is_no_miss() {
    let (mut fleet, plain) = (Fleet::start(ENDLESS), Redis::start(Flavour::any()));
    let mut twin = plain.client();
    let cases = [
        [
            "HSET cache:h a 1",
            "HGET cache:h b",
            "HSET cache:h b 2",
            "HGETALL cache:h",
        ],
        [
            "HSET cache:m a 1",
            "HMGET cache:m b c",
            "HSET cache:m b 2",
            "HGETALL cache:m",
        ],
        [
            "RPUSH cache:l a",
            "LRANGE cache:l 5 9",
            "RPUSH cache:l b",
            "LRANGE cache:l 0 -1",
        ],
        [
            "RPUSH cache:w a",
            "MGET cache:w",
            "RPUSH cache:w b",
            "LRANGE cache:w 0 -1",
        ],
    ];
    for [store, read, write, whole] in cases {
        assert_eq!(fleet.direct.call(store), twin.call(store));
        let mut readers = EITHER.map(|side| fleet.client(side));
        for reader in &mut readers {
            assert_eq!(reader.call(read), twin.call(read));
        }
        assert_eq!(readers[0].call(write), twin.call(write));
        assert_eq!(fleet.direct.call(whole), twin.call(whole));
    }
    assert_eq!(fleet.count("lease_waits"), 0);
}

#[test]
fn a_filled_value_can_be_changed_like_any_other() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut app = fleet.miss(HERE, "cache:k");
    fleet.assert_fills(&mut app, "cache:k", &mut []);
    assert!(app.call("SET cache:k second NX").is_nil());
    app.ok("SET cache:k updated");
    assert_eq!(fleet.direct.call("GET cache:k"), "updated");

    app.call("HGETALL cache:h");
    app.pipeline(["HSET cache:h a 1", "EXPIRE cache:h 1000"]);
    assert_eq!(fleet.client(HERE).call("HSET cache:h b 2"), 1);
    assert_eq!(fleet.direct.call("HLEN cache:h"), 2);
}
