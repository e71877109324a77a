//! What is shed at each mark, and what a shed fill leaves behind.

use std::thread;
use std::time::Duration;

use harness::{Flavour, Redis, Sidecar, Value, eventually, on_every_flavour};

use super::{await_pressure, caching, fill, grow_to, limited, oom_errors, patient};
use crate::support::{stack, warm};

fn past_the_high_mark(flavour: Flavour) -> (Redis, Sidecar) {
    let redis = limited(flavour, "noeviction");
    grow_to(&redis, 92);
    let sidecar = patient(redis.url(), "").start();
    await_pressure(&sidecar, |pressure| pressure == 100);
    (redis, sidecar)
}

#[test]
fn above_the_soft_mark_cold_and_large_fills_go_first() {
    let redis = limited(Flavour::any(), "noeviction");
    let sidecar = patient(redis.url(), "[admission]\nsoft_mark = '30%'").start();
    let app = &mut sidecar.client();
    assert!(fill(app, &redis, "cache:early", 1, 30_000));

    grow_to(&redis, 36);
    await_pressure(&sidecar, |pressure| pressure >= 9);
    assert!(fill(app, &redis, "cache:small", 1, 10));
    assert!(!fill(app, &redis, "cache:large", 1, 30_000));

    grow_to(&redis, 60);
    await_pressure(&sidecar, |pressure| pressure >= 45);
    assert!(!fill(app, &redis, "cache:cold", 1, 10));
    // Each miss is answered, as an app would, until the key has proved hot.
    for (key, size) in [("cache:hot", 10), ("cache:hot-and-large", 30_000)] {
        assert!((0..20).any(|_| fill(app, &redis, key, 1, size)), "{key}");
    }
    assert_eq!(sidecar.info().number("voided_fills"), 0);
}

#[test]
fn at_the_high_mark_every_shape_of_fill_is_answered_and_nothing_is_stored() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = past_the_high_mark(flavour);
        let (mut app, mut direct) = (sidecar.client(), redis.client());
        let keys = direct.call("DBSIZE");
        for (command, reply) in [
            ("GET cache:a", None),
            ("SET cache:a v EX 60", Some("OK")),
            ("GET cache:nx", None),
            ("SET cache:nx v NX", None),
        ] {
            let answer = app.call(command);
            assert_eq!((!answer.is_nil()).then(|| answer.text()), reply);
        }
        app.call("LRANGE cache:list 0 -1");
        assert_eq!(app.call("RPUSH cache:list a b").int(), 2);
        app.call("RPUSH cache:list c");
        app.call("EXPIRE cache:list 60");
        app.call("HGETALL cache:hash");
        let replies = app.pipeline(["MULTI", "HSET cache:hash f v", "EXEC"]);
        assert_eq!(replies[2].items()[0].int(), 1);
        assert!(!fill(&mut app, &redis, "cache:huge", 1, 2 << 20));

        assert_eq!(direct.call("DBSIZE"), keys, "no value, marker or lock");
        assert_eq!(redis.info().number("tracking_total_keys"), 0);
        assert_eq!(sidecar.info().number("shed_fills"), 5);
        assert_eq!(sidecar.info().number("voided_fills"), 0);
        app.ok("SET session:1 kept");
        assert_eq!(direct.call("GET session:1"), "kept");
        assert_eq!(oom_errors(&redis), None);
    });
}

#[test]
fn a_shed_fill_leaves_no_older_value() {
    let (redis, sidecar) = past_the_high_mark(Flavour::any());
    let mut app = sidecar.client();
    assert!(app.call("GET cache:a").is_nil());
    redis.client().ok("SET cache:a older");
    app.ok("SET cache:a newer");
    assert!(app.call("GET cache:a").is_nil());
}

#[test]
fn a_fill_that_began_before_the_high_mark_is_dropped_whole() {
    let redis = limited(Flavour::any(), "noeviction");
    let rule = "[[rule]]\nkeys = 'cache:*'\ncache = true\nlease = '60s'\nwait = '60s'";
    let sidecar = caching(redis.url()).config(rule).start();
    let mut app = sidecar.client();
    app.call("HGETALL cache:h");
    app.call("HSET cache:h first 1");
    grow_to(&redis, 92);
    await_pressure(&sidecar, |pressure| pressure == 100);
    app.call("HSET cache:h second 2");
    redis.client().ok("CONFIG SET maxmemory 1gb");
    await_pressure(&sidecar, |pressure| pressure == 0);
    app.call("HSET cache:h third 3");
    assert_eq!(redis.client().call("EXISTS cache:h").int(), 0);
}

#[test]
fn a_shed_fill_releases_its_waiters() {
    let redis = limited(Flavour::any(), "noeviction");
    let rule = "[[rule]]\nkeys = 'cache:*'\ncache = true\nlease = '5m'\nwait = '5m'";
    let sidecar = caching(redis.url()).config(rule).start();
    let mut holder = sidecar.client();
    assert!(holder.call("GET cache:a").is_nil());
    let mut waiters = [(); 3].map(|()| sidecar.client());
    for waiter in &mut waiters {
        waiter.send("GET cache:a");
    }
    eventually("they wait", || sidecar.info().number("lease_waits") == 3);
    grow_to(&redis, 92);
    await_pressure(&sidecar, |pressure| pressure == 100);
    holder.ok("SET cache:a v EX 60");
    assert!(waiters.iter_mut().all(|waiter| waiter.reply().is_nil()));

    // A lease with no lock or marker still holds for this sidecar, and ends the same way.
    assert!(holder.call("GET cache:b").is_nil());
    let mut waiters = [(); 3].map(|()| sidecar.client());
    waiters
        .iter_mut()
        .for_each(|waiter| waiter.send("GET cache:b"));
    eventually("they wait", || sidecar.info().number("lease_waits") == 6);
    holder.ok("SET cache:b v EX 60");
    assert!(waiters.iter_mut().all(|waiter| waiter.reply().is_nil()));
}

#[test]
fn a_miss_that_got_no_marker_is_not_filled_when_room_returns() {
    let (redis, sidecar) = past_the_high_mark(Flavour::any());
    let mut app = sidecar.client();
    assert!(app.call("GET cache:a").is_nil());
    redis.client().ok("FLUSHALL");
    await_pressure(&sidecar, |pressure| pressure == 0);
    let other = caching(redis.url()).start();
    other.client().call("DEL cache:a");
    app.ok("SET cache:a from-before-the-delete EX 60");
    assert!(redis.client().call("GET cache:a").is_nil());
    assert!(fill(&mut app, &redis, "cache:a", 1, 10));
}

#[test]
fn more_misses_than_the_lease_table_holds_do_not_get_round_shedding() {
    const KEYS: usize = 80_000;
    let redis = limited(Flavour::any(), "noeviction");
    grow_to(&redis, 92);
    let rule = "[[rule]]\nkeys = 'cache:*'\ncache = true\nlease = '5m'";
    let sidecar = caching(redis.url()).config(rule).start();
    await_pressure(&sidecar, |pressure| pressure == 100);
    let (mut app, stored) = (sidecar.client(), redis.client().call("DBSIZE"));
    let keys: Vec<_> = (0..KEYS).map(|id| format!("cache:{id}")).collect();
    for some in keys.chunks(500) {
        app.call(format!("MGET {}", some.join(" ")));
    }
    let last = &keys[KEYS - 1000..];
    let replies = app.pipeline(last.iter().map(|key| format!("HSET {key} f v")));
    assert!(!replies.iter().any(Value::is_error));
    assert_eq!(redis.client().call("DBSIZE"), stored);
}

#[test]
fn a_sidecar_says_once_that_it_has_no_limit_and_notices_a_new_one() {
    let redis = Redis::start(Flavour::any());
    let sidecar = caching(redis.url()).start();
    eventually("Redis is sampled again", || {
        sidecar.info().number("memory_samples") >= 3
    });
    assert_eq!(sidecar.log().matches("no maxmemory").count(), 1);
    grow_to(&redis, 92);
    redis.client().ok("CONFIG SET maxmemory 16mb");
    await_pressure(&sidecar, |pressure| pressure == 100);
}

#[test]
fn with_nothing_to_shed_redis_is_not_sampled() {
    let (_redis, sidecar) = stack(Flavour::any());
    let mut app = sidecar.client();
    app.ok("SET key value");
    warm(&mut app, "GET key");
    thread::sleep(Duration::from_millis(200));
    assert_eq!(sidecar.info().number("memory_samples"), 0);
    assert!(!sidecar.log().contains("maxmemory"));
}
