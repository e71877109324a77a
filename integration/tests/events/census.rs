//! Events find a search however it got into Redis.

use harness::{Flavour, Redis, Sidecar, eventually, on_every_flavour};

use super::fleet::*;
use super::kafka::Kafka;

/// One sidecar, so that it reads every event.
fn start(flavour: Flavour, events: &str) -> (Sidecar, Redis, Kafka) {
    let (kafka, redis) = (Kafka::start(GROUP), Redis::start(flavour));
    let sidecar = configured(&kafka, "", &format!("{QUICKLY}\n{events}"));
    (sidecar.upstream(redis.url()).start(), redis, kafka)
}

/// Sends the `count`th event, and waits until it is done.
fn put(kafka: &Kafka, count: usize, position: nearside::geo::Position) {
    kafka.send("1", Some(&flat(count, position)));
    kafka.await_committed(count);
}

#[test]
fn a_search_needs_no_miss_no_ttl_and_no_sidecar() {
    on_every_flavour(|flavour| {
        let (sidecar, redis, kafka) = start(flavour, "");
        let (mut app, mut direct) = (sidecar.client(), redis.client());
        // The first round's keys are listed, and the second's announced.
        for round in 1..=2 {
            let key = |at, radius: u32| search(at, 7, radius + round as u32);
            let (near, far) = (
                [key(PARIS, 100), key(PARIS, 200), key(PARIS, 90_000)],
                key(LIMA, 100),
            );
            app.ok(["SET", &near[0], "old"]);
            direct.call(["RPUSH", &near[1], "old"]);
            direct.ok(["MSET", &near[2], "old", &far, "old"]);
            put(&kafka, round, PARIS);
            assert_eq!(direct.call(["EXISTS", &near[0], &near[1], &near[2]]), 0);
            assert_eq!(direct.call(["EXISTS", &far]), 1);
        }
    });
}

#[test]
fn an_event_deletes_the_live_keys_and_not_every_cell() {
    let (sidecar, redis, kafka) = start(Flavour::any(), "");
    put(&kafka, 1, LIMA);
    let key = search(PARIS, 7, 1000);
    assert!(fill(&sidecar, &key));
    put(&kafka, 2, PARIS);
    assert_eq!(redis.client().call(["EXISTS", &key]), 0);
    assert!(sidecar.metric("nearside_events_deletes_total") < 20.0);
}

#[test]
fn what_is_written_while_the_census_is_cut_off_is_listed() {
    let (_sidecar, redis, kafka) = start(Flavour::any(), "");
    put(&kafka, 1, LIMA);
    let mut direct = redis.client();
    direct.pipeline([
        "CLIENT KILL TYPE normal".into(),
        format!("SET {} old", near(PARIS)),
    ]);
    put(&kafka, 2, PARIS);
    assert_eq!(direct.call(["EXISTS", &near(PARIS)]), 0);
}

#[test]
fn without_the_right_to_scan_searches_that_followed_a_miss_are_found_and_the_log_says_so() {
    let (sidecar, redis, kafka) = start(Flavour::any(), "");
    redis.client().ok("ACL SETUSER default -scan");
    assert!(fill(&sidecar, &near(PARIS)));
    put(&kafka, 1, PARIS);
    assert_eq!(redis.client().call(["EXISTS", &near(PARIS)]), 0);
    assert_eq!(
        sidecar
            .log()
            .matches("without CLIENT TRACKING and SCAN")
            .count(),
        1
    );
}

#[test]
fn standalone_finds_a_search_that_followed_no_miss() {
    let kafka = Kafka::start(GROUP);
    let sidecar = configured(&kafka, "", QUICKLY)
        .args(["--standalone"])
        .start();
    let mut app = sidecar.client();
    for radius in [100, 200] {
        let key = search(PARIS, 6, radius);
        app.ok(["SET", &key, "old"]);
        kafka.send("1", Some(&flat(1, PARIS)));
        eventually("it is gone", || app.call(["EXISTS", &key]) == 0);
    }
}

#[test]
fn a_stale_copy_that_has_outlived_its_key_is_found() {
    let (kafka, redis) = (Kafka::start(GROUP), Redis::start(Flavour::any()));
    let sidecar = configured(&kafka, "stale = '60s'", QUICKLY)
        .upstream(redis.url())
        .start();
    let mut direct = redis.client();
    assert!(fill(&sidecar, &near(PARIS)));
    let marker = direct.call("KEYS nearside:fill:*");
    marker
        .items()
        .iter()
        .for_each(|name| _ = direct.call(["DEL", name.text()]));
    direct.call(["DEL", &near(PARIS)]);
    assert_eq!(direct.call("KEYS nearside:stale:*").items().len(), 1);
    put(&kafka, 1, PARIS);
    assert!(direct.call("KEYS nearside:stale:*").items().is_empty());
}

#[test]
fn an_earlier_rules_keys_and_the_sidecars_own_are_left_alone() {
    let (kafka, redis) = (Kafka::start(GROUP), Redis::start(Flavour::any()));
    let rules = "[[rule]]\nkeys = '*:pinned'\n[[rule]]\nname = 'nearby'\ncache = true\nkeys = '{app}:{geohash}:{radius}:{limit}'";
    let sidecar = with_rules(&kafka, rules, QUICKLY);
    let _sidecar = sidecar.upstream(redis.url()).start();
    let (mut direct, key) = (redis.client(), near(PARIS));
    let (pinned, own) = (
        key.replace(":1000:10", ":1000:pinned"),
        "nearside:places:a:b",
    );
    direct.ok(["MSET", &key, "old", &pinned, "kept", own, "kept"]);
    put(&kafka, 1, PARIS);
    assert_eq!(direct.call(["EXISTS", &key]), 0);
    assert_eq!(direct.call(["EXISTS", &pinned, own]), 2);
}

#[test]
fn a_database_that_cannot_be_selected_is_named_as_the_cause() {
    let (sidecar, _redis, kafka) = start(Flavour::any(), "db = 99");
    kafka.send("1", Some(&flat(1, PARIS)));
    eventually("it says why", || sidecar.log().contains("events wait"));
    assert!(!sidecar.log().contains("without CLIENT TRACKING"));
}
