//! What an event deletes, and what it leaves.

use harness::eventually;
use nearside::geo::Position;
use serde_json::json;

use super::fleet::*;
use crate::support::warm;

#[test]
fn every_shape_of_event_clears_redis_and_each_l1() {
    let shapes: [fn(String) -> String; 6] = [
        |row| row,
        |row| format!(r#"{{"before":null,"after":{row},"source":{{}},"op":"u"}}"#),
        |row| format!(r#"{{"schema":{{}},"payload":{{"after":{row},"source":{{}},"op":"c"}}}}"#),
        |row| json!(row).to_string(),
        |row| json!({"payload": row, "type": "moved"}).to_string(),
        |row| json!({"schema": {"type": "string"}, "payload": row}).to_string(),
    ];
    let fleet = Fleet::start("", QUICKLY);
    let place = |id: usize| at(id as f64, 20.0);
    let keys = |id| [near(place(id)), format!("place:{id}")];
    for (id, shape) in shapes.iter().enumerate() {
        keys(id).iter().for_each(|key| fleet.cache(key));
        let event = shape(flat(id, place(id)));
        fleet.kafka.send(&id.to_string(), Some(&event));
    }
    for key in (0..shapes.len()).flat_map(keys) {
        fleet.await_gone(&key);
    }
    assert_eq!(fleet.metric("events_unreadable_total"), 0.0);
}

#[test]
fn a_move_deletes_the_searches_that_reach_either_end_and_no_other() {
    let fleet = Fleet::start("", QUICKLY);
    fleet.put(1, PARIS);
    fleet.kafka.await_committed(1);
    let scans = fleet.redis.calls("scan");
    let north = |from: Position, metres: f64| at(from.lat + metres / 111_200.0, from.lon);
    let reached = [
        search(PARIS, 5, 1000),
        search(north(PARIS, 900.0), 7, 1000),
        search(north(PARIS, 4500.0), 6, 5000),
        search(north(LIMA, -900.0), 7, 1000),
    ];
    let beyond = [
        search(north(PARIS, 1300.0), 7, 1000),
        search(north(LIMA, 4500.0), 6, 1000),
        search(OSLO, 5, 1000),
        "place:2".to_owned(),
    ];
    reached
        .iter()
        .chain(&beyond)
        .for_each(|key| fleet.cache(key));
    fleet.put(1, LIMA);
    fleet.kafka.await_committed(2);
    reached.iter().for_each(|key| fleet.await_gone(key));
    beyond
        .iter()
        .for_each(|key| assert!(fleet.has(key), "{key}"));
    assert_eq!(
        (fleet.redis.calls("keys"), fleet.redis.calls("scan")),
        (0, scans)
    );
}

#[test]
fn a_tombstone_deletes_where_the_place_was_and_forgets_it() {
    let fleet = Fleet::start("", QUICKLY);
    let remembered = || {
        fleet
            .redis
            .client()
            .call("KEYS nearside:places:*")
            .items()
            .len()
    };
    fleet.put(1, OSLO);
    fleet.kafka.await_committed(1);
    assert_eq!(remembered(), 1);
    fleet.cache(&near(OSLO));
    fleet.kafka.send("1", None);
    fleet.kafka.await_committed(2);
    fleet.await_gone(&near(OSLO));
    assert_eq!(remembered(), 0);
}

#[test]
fn unreadable_events_and_unknown_old_positions_are_counted_and_logged() {
    let fleet = Fleet::start("", QUICKLY);
    fleet.cache(&near(PARIS));
    for event in ["secret", "[1]", r#"{"id":1,"lat":91,"lon":"secret"}"#] {
        fleet.kafka.send("1", Some(event));
    }
    fleet.put(1, PARIS);
    fleet.kafka.await_committed(4);
    fleet.await_gone(&near(PARIS));
    assert_eq!(fleet.metric("events_unreadable_total"), 3.0);
    assert_eq!(fleet.metric("events_without_old_position_total"), 4.0);
    let log = fleet.log();
    assert!(log.contains("not a JSON object") && log.contains("never seen"));
    assert!(!log.contains("secret"), "{log}");
}

#[test]
fn only_the_database_that_is_set_loses_keys() {
    let fleet = Fleet::start("", &format!("{QUICKLY}\ndb = 3"));
    let (mut app, key) = (fleet.sidecars[0].client(), near(PARIS));
    fleet.cache(&key);
    app.ok("SELECT 3");
    assert!(app.call(["GET", &key]).is_nil());
    app.ok(["SET", &key, "old", "EX", "600"]);
    assert_eq!(warm(&mut app, ["GET", &key]), "old");
    fleet.put(1, PARIS);
    fleet.kafka.await_committed(1);
    eventually("it is gone", || app.call(["GET", &key]).is_nil());
    assert!(fleet.has(&key));
}

#[test]
fn a_database_that_redis_lacks_deletes_nothing() {
    let fleet = Fleet::start("", &format!("{QUICKLY}\ndb = 99"));
    fleet.cache("place:1");
    fleet.put(1, PARIS);
    eventually("it says why", || fleet.log().contains("out of range"));
    assert!(fleet.has("place:1"));
    assert_eq!(fleet.kafka.committed(), 0);
}

#[test]
fn events_with_no_position_are_counted_and_the_log_names_the_fields() {
    let fleet = Fleet::start("", QUICKLY);
    fleet
        .kafka
        .send("1", Some(r#"{"id":1,"latitude":1,"longitude":2}"#));
    fleet.kafka.await_committed(1);
    assert_eq!(fleet.metric("events_without_position_total"), 1.0);
    assert!(fleet.log().contains("no event so far has had a position"));
}

#[test]
fn a_key_that_redis_refuses_holds_up_no_other() {
    let fleet = Fleet::start("", QUICKLY);
    let mut direct = fleet.redis.client();
    direct.ok("MSET place:1 old place:2 old place:3 old");
    direct.ok("ACL SETUSER admin on >secret ~* +@all");
    direct.ok("AUTH admin secret");
    // With no delete allowed, the events pile up and are retried together.
    direct.ok("ACL SETUSER default resetkeys ~nearside:* ~geo:*");
    (1..=3).for_each(|id| fleet.kafka.send("one partition", Some(&flat(id, PARIS))));
    eventually("all are read", || fleet.metric("events_total") >= 3.0);
    direct.ok("ACL SETUSER default ~place:1 ~place:3");
    eventually("the others go", || {
        direct.call("EXISTS place:1 place:3") == 0
    });
    assert_eq!(direct.call("EXISTS place:2"), 1);
}
