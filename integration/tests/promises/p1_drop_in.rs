//! Promise 1: an app gets the bytes that Redis would send, whatever is cached or shared.

use std::time::Duration;

use harness::Direction::ToRedis;
use harness::{Flavour, Protocol, Value};

use super::relayed::{LAG, Relayed, assert_error, await_held, read_often};
use crate::support::{nearside, stack, warm};

#[test]
fn reads_that_differ_only_slightly_never_share_an_entry() {
    let (redis, sidecar) = stack(Flavour::any());
    let reads: [&[&str]; 13] = [
        &["HMGET", "hash", "ab", "c"],
        &["HMGET", "hash", "a", "bc"],
        &["HMGET", "hash", "abc"],
        &["HMGET", "hash", "abc", ""],
        &["HMGET", "hash", "a bc"],
        &["HMGET", "hash", "a\0bc"],
        &["HGET", "hash", "a"],
        &["HGET", "hash", "A"],
        &["HGET", "hasha", ""],
        &["HGET", "HASH", "a"],
        &["HSTRLEN", "hash", "a"],
        &["HEXISTS", "hash", "a"],
        &["HGETALL", "hash"],
    ];
    let mut pairs = Vec::new();
    for db in ["0", "1"] {
        let fill = format!("HSET hash a {db}1 A {db}2 ab {db}3 bc {db}4 c {db}5 abc {db}6");
        assert_eq!(
            redis.client().pipeline([format!("SELECT {db}"), fill])[1],
            6
        );
        for protocol in Protocol::BOTH {
            let mut pair = [sidecar.client(), redis.client()].map(|c| c.speaking(protocol));
            pair.iter_mut().for_each(|client| client.ok(["SELECT", db]));
            pairs.push(pair);
        }
    }
    for [app, direct] in &mut pairs {
        for read in reads {
            assert_eq!(warm(app, read), direct.call(read), "{read:?}");
        }
    }
}

#[test]
fn a_repeated_error_is_still_redis_s_own() {
    let (redis, sidecar) = stack(Flavour::any());
    let (mut app, mut direct) = (sidecar.client(), redis.client());
    direct.call("RPUSH list a");
    // MGET calls a list nil, where GET calls it an error.
    for request in [
        "MGET list",
        "GET list",
        "MGET list list",
        "LINDEX list x",
        "GET list extra",
    ] {
        assert_eq!(
            read_often(&mut app, request),
            direct.call(request),
            "{request}"
        );
    }
}

#[test]
fn bare_commands_and_deeply_nested_replies_are_answered() {
    let (redis, sidecar) = stack(Flavour::any());
    let nest = "local t = {} for i = 1, 200 do t = {t, i} end return t";
    for protocol in Protocol::BOTH {
        let [mut app, mut direct] =
            [sidecar.client(), redis.client()].map(|c| c.speaking(protocol));
        for name in [
            "GET", "MGET", "SET", "EVAL", "SELECT", "CLIENT", "BLPOP", "XREAD", "EXEC", "",
        ] {
            assert_eq!(app.call([name]), direct.call([name]), "{name}");
        }
        assert_eq!(
            app.call(["EVAL", nest, "0"]),
            direct.call(["EVAL", nest, "0"])
        );
    }
}

#[test]
fn one_client_s_select_does_not_move_the_others() {
    let (redis, sidecar) = stack(Flavour::any());
    let (mut mover, mut other) = (sidecar.client(), sidecar.client());
    mover.ok("SELECT 1");
    assert_error(mover.call("SELECT 99"), "ERR DB index");
    for _ in 0..3 {
        mover.call("RPUSH list one");
        other.call("RPUSH list zero");
    }
    // The pinned link that this takes must not carry db 1 to its next client.
    assert_eq!(mover.call("BLPOP list 0").items()[1], "one");
    assert_eq!(other.call("BLPOP list 0").items()[1], "zero");
    let left = redis
        .client()
        .pipeline(["LLEN list", "SELECT 1", "LLEN list"]);
    assert_eq!((left[0].int(), left[2].int()), (2, 2));
}

#[test]
fn watch_detects_a_write_by_another_client_of_the_same_sidecar() {
    let mut rig = Relayed::start();
    rig.cache_old("key");
    let transaction = ["MULTI", "SET key mine", "EXEC"];
    rig.app.ok("WATCH key");
    rig.sidecar.client().ok("SET key theirs");
    assert_eq!(rig.app.pipeline(transaction)[2], Value::NullArray);
    rig.app.ok("WATCH key");
    assert_eq!(rig.app.pipeline(transaction)[2].items(), ["OK"]);
}

#[test]
fn a_read_under_watch_is_no_older_than_the_watch() {
    let mut rig = Relayed::with_late_pushes(Flavour::any(), nearside());
    rig.cache_old("key");
    rig.direct.ok("SET key new");
    assert_eq!(rig.app.pipeline(["WATCH key", "GET key"]), ["OK", "new"]);
}

#[test]
fn a_pipeline_runs_in_order_across_shared_and_pinned_links() {
    let mut rig = Relayed::start();
    // Whichever kind of link is slow, the other must not overtake it.
    rig.shared_link().delay(ToRedis, LAG);
    let replies = rig
        .app
        .pipeline(["RPUSH from a", "BLMOVE from to LEFT LEFT 0.01", "LLEN to"]);
    assert_eq!(replies[1], "a");
    assert_eq!(replies[2], 1);

    rig.relay.delay(ToRedis, LAG);
    rig.shared_link().delay(ToRedis, Duration::ZERO);
    let replies = rig
        .app
        .pipeline(["BLMOVE to from LEFT LEFT 0.01", "DEL to"]);
    assert_eq!(replies[0], "a");
    assert_eq!(replies[1], 0);
}

#[test]
fn a_pipelined_read_never_sees_the_write_behind_it() {
    let mut rig = Relayed::start();
    let link = rig.cache_old("key");
    link.hold(ToRedis);
    rig.app
        .send_all(["INCR ahead", "GET key", "SET key new", "GET key"]);
    await_held(&link, ToRedis, "ahead");
    link.release(ToRedis);
    assert_eq!(rig.app.reply(), 1);
    assert_eq!([(); 3].map(|()| rig.app.reply()), ["old", "OK", "new"]);
}

#[test]
fn a_partly_cached_mget_never_shows_half_of_an_mset() {
    let mut rig = Relayed::start();
    rig.direct.ok("SET cold old");
    let link = rig.cache_old("warm");
    link.hold(ToRedis);
    rig.app.send("MGET warm cold");
    await_held(&link, ToRedis, "cold");
    rig.direct.ok("MSET warm new cold new");
    link.release(ToRedis);
    assert_eq!(rig.app.reply().items(), ["new", "new"]);
}
