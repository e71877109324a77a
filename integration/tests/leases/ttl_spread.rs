//! Keys that are filled together do not expire together.

use std::time::Instant;

use super::fleet::{ENDLESS, Fleet, HERE, assert_nil};

const TTL_MS: i64 = 100_000_000;

/// Fills 30 keys, and gives the share of [`TTL_MS`] that each has lost.
fn shares_lost(fleet: &mut Fleet, prefix: &str, fill: &str) -> Vec<f64> {
    let mut app = fleet.client(HERE);
    let lost = |number| {
        let key = format!("{prefix}:{number}");
        assert_eq!(app.call(["EXISTS", &key]), 0);
        let start = Instant::now();
        for batch in fill.replace('K', &key).split(';') {
            app.pipeline(batch.split(','));
        }
        let left = fleet.direct.call(["PTTL", &key]).int();
        assert!(left <= TTL_MS, "{fill} left {left}");
        (TTL_MS - left - start.elapsed().as_millis() as i64 - 2) as f64 / TTL_MS as f64
    };
    (0..30).map(lost).collect()
}

#[test]
fn a_fills_ttl_is_shortened_by_a_random_share_of_up_to_a_tenth() {
    let mut fleet = Fleet::start(ENDLESS);
    let fills = [
        "SET K v EX 100000",
        "SET K v NX PX 100000000",
        "SETEX K 100000 v",
        "PSETEX K 100000000 v",
        "SETNX K v; EXPIRE K 100000",
        "HSET K a 1, EXPIRE K 100000",
        "RPUSH K a, PEXPIRE K 100000000",
        "MULTI, MSET K v, EXPIRE K 100000, EXEC",
    ];
    for (number, fill) in fills.into_iter().enumerate() {
        let mut shares = shares_lost(&mut fleet, &format!("cache:{number}"), fill);
        shares.sort_by(f64::total_cmp);
        let (least, most) = (shares[0], shares[shares.len() - 1]);
        assert!(
            most <= 0.1 && most - least > 0.03,
            "{fill} lost {least} to {most}"
        );
    }
}

#[test]
fn other_keys_keep_their_whole_ttl() {
    let mut fleet = Fleet::start(ENDLESS);
    let shares = shares_lost(&mut fleet, "session", "SET K v EX 100000");
    assert!(shares.iter().all(|&share| share <= 0.0), "{shares:?}");
}

#[test]
fn the_shortest_ttls_are_not_shortened_to_an_error() {
    let fleet = Fleet::start(ENDLESS);
    let mut app = fleet.client(HERE);
    for number in 0..20 {
        let key = format!("cache:{number}");
        assert_nil(&mut app, &key);
        app.ok(["SET", &key, "v", ["EX", "PX"][number % 2], "1"]);
    }
}
