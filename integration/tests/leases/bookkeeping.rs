//! What leases leave in Redis, and what the metrics say of them.

use harness::{Flavour, Redis, eventually};

use super::fleet::{ENDLESS, Fleet, HERE, THERE, keys};
use super::stale::{expired, with_window};
use crate::support::{nearside, warm};

/// A marker stays for as long as some client of the fleet may still fill its key.
#[track_caller]
fn await_only_and_an_expiring_marker(fleet: &mut Fleet, expected: &[&str]) {
    let markers = keys(&mut fleet.direct, "nearside:fill:*");
    assert!(markers.len() <= 1, "{markers:?}");
    for marker in markers {
        assert_ne!(fleet.direct.call(["PTTL", &marker]), -1);
        fleet.direct.call(["DEL", &marker]);
    }
    await_only(fleet, expected);
}

#[track_caller]
fn await_only(fleet: &mut Fleet, expected: &[&str]) {
    eventually("only the app's keys are left", || {
        keys(&mut fleet.direct, "*") == expected
    });
}

#[test]
fn a_kept_fill_leaves_nothing_lasting_but_its_value() {
    let mut fleet = Fleet::start(ENDLESS);
    fleet.assert_one_filler("cache:k");
    await_only_and_an_expiring_marker(&mut fleet, &["cache:k"]);
}

#[test]
fn a_voided_fill_leaves_nothing() {
    let mut fleet = Fleet::start(ENDLESS);
    let mut holder = fleet.miss(HERE, "cache:k");
    fleet.client(THERE).call("DEL cache:k");
    holder.ok("SET cache:k old");
    await_only(&mut fleet, &[]);
}

#[test]
fn a_holder_that_disconnects_leaves_nothing_lasting() {
    let mut fleet = Fleet::start(ENDLESS);
    drop(fleet.miss(HERE, "cache:k"));
    await_only_and_an_expiring_marker(&mut fleet, &[]);
}

#[test]
fn reading_a_value_that_is_there_leaves_nothing() {
    let mut fleet = Fleet::start(ENDLESS);
    fleet.direct.ok("SET cache:k value");
    let mut reader = fleet.client(HERE);
    assert_eq!(warm(&mut reader, "GET cache:k"), "value");
    await_only(&mut fleet, &["cache:k"]);
    assert_eq!(fleet.count("leases_won"), 0);
}

#[test]
fn whatever_a_killed_sidecar_leaves_is_named_for_it_and_expires() {
    let mut fleet = with_window(Flavour::any(), "100s");
    let key = expired(&fleet);
    let _holder = fleet.miss(HERE, &key);
    fleet.sidecars[HERE].process().kill();
    let left = keys(&mut fleet.direct, "*");
    assert!(!left.is_empty());
    for name in left {
        let kinds = ["nearside:lock:", "nearside:fill:", "nearside:stale:"];
        assert!(kinds.iter().any(|kind| name.starts_with(kind)), "{name}");
        assert_ne!(fleet.direct.call(["PTTL", &name]), -1, "{name}");
    }
}

#[test]
fn metrics_are_kept_for_each_rule_and_name_no_key() {
    let rules = "[[rule]]\nname = 'pages'\nkeys = 'page:*'\ncache = true\nwait = '60s'\nlease = '120s'\n\
                 [[rule]]\nname = 'feeds'\nkeys = 'feed:*'\ncache = true\nlease = '300ms'";
    let mut fleet = Fleet::around(Redis::start(Flavour::any()), |redis, _| {
        nearside().config(rules).upstream(redis.url())
    });
    fleet.assert_one_filler("page:private:kept");
    let mut voided = fleet.miss(HERE, "page:private:voided");
    fleet.client(THERE).call("DEL page:private:voided");
    voided.ok("SET page:private:voided old");
    let _idle = fleet.miss(HERE, "feed:private");
    eventually("the lease lapses", || fleet.count("lease_lapses") == 1);

    let sidecar = &fleet.sidecars[HERE];
    for (name, pages, feeds) in [
        ("leases_won", 2, 1),
        ("lease_waits", 1, 0),
        ("lease_wait_timeouts", 0, 0),
        ("lease_lapses", 0, 1),
        ("lease_fallbacks", 0, 0),
        ("fills", 1, 0),
        ("voided_fills", 1, 0),
        ("early_refreshes", 0, 0),
        ("stale_served", 0, 0),
    ] {
        let of = |rule| sidecar.metric(&format!("nearside_{name}_total{{rule=\"{rule}\"}}")) as u64;
        assert_eq!((of("pages"), of("feeds")), (pages, feeds), "{name}");
        assert_eq!(fleet.count_on(HERE, name), pages + feeds, "{name}");
    }
    assert!(!(sidecar.metrics() + &sidecar.log()).contains("private"));
}
