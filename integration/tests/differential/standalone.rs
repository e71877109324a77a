//! Standalone mode against Redis 8, for the commands that its manual lists.

use harness::{Flavour, Protocol, Redis, Sidecar, Value};

use super::{Args, Pair, random};
use crate::standalone::{documented_commands, standalone};

fn start() -> (Sidecar, Redis) {
    (standalone().start(), Redis::start(Flavour::Redis8))
}

fn compare(seed: u64, protocols: &[Protocol]) {
    let (sidecar, redis) = start();
    let pair = |&protocol| Pair::connect(sidecar.addr(), redis.addr(), protocol);
    let mut clients: Vec<_> = protocols.iter().map(pair).collect();
    let names = documented_commands();
    let has = |command: &Args| {
        let mut names = names.iter();
        names.any(|name| command[0].eq_ignore_ascii_case(name.as_bytes()))
    };
    // Nothing can bypass this sidecar, so the outsider is one more client.
    let compared = random::run_only(has, seed, 48, &mut clients, &mut pair(&Protocol::Resp2));
    let hits = sidecar.hits();
    assert!(hits > compared / 10, "{hits} hits in {compared} commands");
}

#[test]
fn a_resp2_client_gets_the_bytes_that_redis_sends() {
    compare(11, &[Protocol::Resp2]);
}

#[test]
fn a_resp3_client_gets_the_bytes_that_redis_sends() {
    compare(12, &[Protocol::Resp3]);
}

#[test]
fn clients_of_both_protocols_share_l1_and_get_their_own_bytes() {
    compare(13, &[Protocol::BOTH; 2].concat());
}

/// Redis writes about one coordinate in a thousand with a digit more than its value needs.
fn shortest_digits(_: &[Vec<u8>], reply: &mut Value) {
    let shortest = |text: &str| {
        Some(text)
            .filter(|text| text.len() > 15)?
            .parse::<f64>()
            .ok()
    };
    let number = match reply {
        Value::Array(items) => return items.iter_mut().for_each(|item| shortest_digits(&[], item)),
        Value::Bulk(_) | Value::Double(_) => shortest(reply.text()),
        _ => None,
    };
    match (reply, number) {
        (Value::Bulk(bytes), Some(number)) => *bytes = number.to_string().into(),
        (Value::Double(text), Some(number)) => *text = number.to_string(),
        _ => {}
    }
}

#[test]
fn searches_among_moving_places_find_what_redis_finds() {
    let mut rng = fastrand::Rng::with_seed(14);
    let mut point = || format!("{} {}", -74.0 + rng.f64() / 20.0, 40.7 + rng.f64() / 20.0);
    for protocol in Protocol::BOTH {
        let (sidecar, redis) = start();
        let mut pair =
            Pair::connect(sidecar.addr(), redis.addr(), protocol).normalising(shortest_digits);
        pair.pipeline((0..1000).map(|n| format!("GEOADD places {} p{n}", point())));
        for round in 0..30 {
            for _ in 0..10 {
                let nearest = "BYRADIUS 1 km ASC COUNT 20 WITHCOORD WITHDIST";
                let found = pair.call(format!("GEOSEARCH places FROMLONLAT {} {nearest}", point()));
                assert!(!found.items().is_empty());
            }
            pair.call(format!("GEOADD places {} p{round}", point()));
            pair.call(format!("ZREM places p{}", 999 - round));
        }
        assert!(sidecar.hits() > 0, "no search was answered from L1");
    }
}
