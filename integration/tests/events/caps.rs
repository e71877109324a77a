//! A search that events could not find is not cached.

use harness::eventually;

use super::fleet::*;
use crate::promises::relayed::new_user;

const SLOTS: &str = "KEYS nearside:combination:*";

#[test]
fn the_cap_on_combinations_holds_across_the_fleet() {
    let fleet = Fleet::start("", "max_combinations = 3");
    let kept = std::thread::scope(|scope| {
        let race = |n: usize| {
            let sidecar = &fleet.sidecars[n % 2];
            scope.spawn(move || fill(sidecar, &search(PARIS, 6, 100 + n as u32)))
        };
        let fills: Vec<_> = (0..12).map(race).collect();
        Vec::from_iter(fills.into_iter().map(|fill| fill.join().unwrap()))
    });
    assert_eq!(kept.iter().filter(|&&kept| kept).count(), 3);
    for (n, kept) in kept.into_iter().enumerate() {
        let (other, elsewhere) = (&fleet.sidecars[1 - n % 2], search(LIMA, 6, 100 + n as u32));
        assert_eq!(fill(other, &elsewhere), kept, "{elsewhere}");
    }
    assert!(fleet.metric("events_uncached_total") >= 18.0);
}

#[test]
fn a_search_that_is_too_wide_or_malformed_is_not_kept() {
    let fleet = Fleet::start("", "");
    for key in [
        &search(PARIS, 8, 50_000),
        "geo:u09tv:far:10",
        "geo:ailo:100:10",
    ] {
        assert!(!fill(&fleet.sidecars[0], key), "{key}");
    }
    assert!(fleet.redis.client().call(SLOTS).items().is_empty());
}

#[test]
fn a_combination_outlives_its_keys_and_then_makes_room() {
    let fleet = Fleet::start("lease = '200ms'", "max_combinations = 1\nmax_ttl = '1s'");
    let (mut app, key) = (fleet.sidecars[0].client(), near(PARIS));
    assert!(app.call(["GET", &key]).is_nil());
    app.ok(["SET", &key, "old", "EX", "1"]);
    let mut attempts = 0;
    // Always the same one: another could take the slot, lose its fill, and keep the next one out.
    eventually("another is kept", || {
        attempts += 1;
        fill(&fleet.sidecars[1], "geo:u09tv:100:7")
    });
    assert!(!fleet.has(&key));
    assert!(attempts > 1);
}

#[test]
fn misses_do_not_register_a_known_combination_again() {
    let fleet = Fleet::start("", "");
    assert!(fill(&fleet.sidecars[0], &near(PARIS)));
    let mut redis = fleet.redis.client();
    let slot = redis.call(SLOTS).items()[0].text().to_owned();
    eventually("it stands for a day", || {
        redis.call(["TTL", &slot]).int() > 80_000
    });
    assert_eq!(redis.call(["PERSIST", &slot]), 1);
    assert!(fill(&fleet.sidecars[0], &near(LIMA)));
    assert_eq!(redis.call(["TTL", &slot]), -1);
}

#[test]
fn a_combination_that_redis_lost_is_put_back() {
    let fleet = Fleet::start("", QUICKLY);
    fleet.cache(&near(PARIS));
    let mut redis = fleet.redis.client();
    let slot = redis.call(SLOTS).items()[0].text().to_owned();
    assert_eq!(redis.call(["DEL", &slot]), 1);
    eventually("it is back", || fleet.has(&slot));
    fleet.put(1, PARIS);
    fleet.await_gone(&near(PARIS));
}

#[test]
fn a_miss_holds_a_slot_briefly_and_never_shortens_a_stored_values() {
    let fleet = Fleet::start("", "");
    let mut redis = fleet.redis.client();
    let mut life = || redis.call("TTL nearside:combination:nearby:0").int();
    assert!(
        fleet.sidecars[0]
            .client()
            .call(["GET", &near(LIMA)])
            .is_nil()
    );
    assert!((1..20).contains(&life()));
    assert!(fill(&fleet.sidecars[0], &near(PARIS)));
    eventually("it stands for a day", || life() > 80_000);
    assert!(
        fleet.sidecars[1]
            .client()
            .call(["GET", &near(OSLO)])
            .is_nil()
    );
    assert!(life() > 80_000);
}

#[test]
fn a_read_that_redis_refuses_takes_no_slot_and_leaves_no_marker() {
    let fleet = Fleet::start("", "");
    let mut redis = fleet.redis.client();
    let mut guest = new_user(&mut redis, &fleet.sidecars[0], "guest", "~other:* +@all");
    for radius in 100..140 {
        assert!(guest.call(["GET", &search(PARIS, 6, radius)]).is_error());
    }
    assert!(redis.call("KEYS nearside:*geo*").items().is_empty());
    assert!(redis.call(SLOTS).items().is_empty());
}
