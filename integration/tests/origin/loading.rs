//! One call for all who wait, and where its value goes.

use std::thread;
use std::time::Duration;

use harness::Direction::{FromRedis, ToRedis};
use harness::{Client, Protocol, Sidecar, eventually};

use super::{
    A_MOMENT, Rig, Server, assert_all_get, assert_miss, assert_waiting, readers, with_origin,
};
use crate::support::warm;

#[test]
fn a_miss_is_loaded_into_redis_and_l1() {
    let mut rig = Rig::start("");
    for (protocol, key) in Protocol::BOTH.into_iter().zip(["item:2", "item:3"]) {
        let mut client = rig.sidecar.client().speaking(protocol);
        assert_eq!(client.call(["GET", key]), "v1");
        assert_eq!(rig.stored(key), "v1");
        assert_eq!(warm(&mut client, ["GET", key]), "v1");
    }
    assert_eq!(rig.origin.count(), 2);
    let counts = ["origin_calls", "origin_failures"].map(|name| rig.count(name));
    assert_eq!(counts, [2, 0]);
    assert!(rig.sidecar.metrics().contains("origin_calls"));
}

#[test]
fn an_empty_body_and_one_that_looks_like_resp_are_values() {
    let mut rig = Rig::start("");
    for (key, body) in [("item:1", ""), ("item:2", "$-1\r\n\0é")] {
        rig.origin.answer(200, body);
        assert_eq!(rig.app.call(["GET", key]), body);
        assert_eq!(rig.stored(key), body);
    }
}

#[test]
fn what_redis_has_and_other_keys_and_commands_cause_no_call() {
    let mut rig = Rig::start("");
    rig.direct.ok("SET item:1 own");
    assert_eq!(rig.direct.call("RPUSH item:list a"), 1);
    assert_eq!(rig.app.call("GET item:1"), "own");
    let wrong = rig.app.call("GET item:list");
    assert!(wrong.error().starts_with("WRONGTYPE"));
    assert!(rig.app.call("MGET item:list").items()[0].is_nil());
    assert_miss(&mut rig.app, "other:1");
    assert!(rig.app.call("HGETALL item:2").items().is_empty());
    let replies = rig.app.pipeline(["MULTI", "GET item:3", "EXEC"]);
    assert!(replies[2].items()[0].is_nil());
    assert_eq!(rig.direct.call("TYPE item:list"), "list");
    assert_eq!(rig.origin.count(), 0);
}

#[test]
fn an_exists_does_not_keep_the_next_get_from_the_origin() {
    let mut rig = Rig::start("");
    rig.app.call("EXISTS item:1");
    assert_eq!(rig.sidecar.client().call("GET item:1"), "v1");
}

#[test]
fn a_fleet_with_many_clients_makes_one_call() {
    let rig = Rig::start("");
    let others = [rig.another_sidecar(), rig.another_sidecar()];
    rig.origin.hold();
    let fleet = others.iter().chain([&rig.sidecar]);
    let crowd = |sidecar| readers(sidecar, 20, "GET item:1");
    let mut crowd: Vec<_> = fleet.flat_map(crowd).collect();
    rig.origin.await_calls(1);
    assert_waiting(&mut crowd);
    rig.origin.release();
    assert_all_get(&mut crowd, "v1");
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn a_call_that_outlasts_the_rules_wait_and_lease_is_still_the_only_one() {
    let mut rig = Rig::start("wait = '50ms'; lease = '200ms'");
    let other = rig.another_sidecar();
    rig.origin.hold();
    let mut crowd = readers(&rig.sidecar, 2, "GET item:1");
    rig.origin.await_calls(1);
    crowd.extend(readers(&other, 2, "GET item:1"));
    thread::sleep(Duration::from_secs(1));
    assert_waiting(&mut crowd);
    rig.origin.release();
    assert_all_get(&mut crowd, "v1");
    assert_eq!(rig.stored("item:1"), "v1");
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn a_pipeline_waits_and_its_keys_load_side_by_side() {
    let mut rig = Rig::start("");
    rig.origin.hold();
    let pipeline = ["GET item:1", "INCR n", "GET item:2", "GET item:1", "PING"];
    rig.app.send_all(pipeline);
    rig.origin.await_calls(2);
    rig.origin.release();
    let replies = pipeline.map(|_| format!("{:?}", rig.app.reply()));
    assert_eq!(replies.join(" "), r#""v1" :1 "v1" "v1" +PONG"#);
    assert_eq!(rig.origin.count(), 2);
}

#[test]
fn a_shared_connection_waits_though_more_commands_follow() {
    let rig = Rig::start("");
    let other = rig.another_sidecar();
    rig.origin.hold();
    let mut shared = readers(&rig.sidecar, 1, "GET item:1");
    rig.origin.await_calls(1);
    shared.extend(readers(&other, 1, "GET item:1"));
    for request in ["ECHO behind", "GET item:1"] {
        assert_waiting(&mut shared);
        shared.iter_mut().for_each(|client| client.send(request));
    }
    rig.origin.release();
    for reply in ["v1", "behind", "v1"] {
        assert_all_get(&mut shared, reply);
    }
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn mget_loads_each_missing_key_once() {
    let mut rig = Rig::start("");
    rig.direct.ok("MSET item:1 own plain text");
    let reply = rig.app.call("MGET item:1 item:2 plain item:3 item:2 none");
    let expected = r#"*["own", "v1", "text", "v1", "v1", $-1]"#;
    assert_eq!(format!("{reply:?}"), expected);
    assert_eq!(rig.origin.count(), 2);
}

#[test]
fn the_first_reader_may_leave() {
    let rig = Rig::start("");
    rig.origin.hold();
    let first = readers(&rig.sidecar, 1, "GET item:1");
    rig.origin.await_calls(1);
    let mut rest = readers(&rig.sidecar, 3, "GET item:1");
    drop(first);
    assert_waiting(&mut rest);
    rig.origin.release();
    assert_all_get(&mut rest, "v1");
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn a_value_is_stored_in_the_readers_database() {
    let mut rig = Rig::start("");
    rig.app.ok("SELECT 3");
    assert_eq!(rig.app.call("GET item:1"), "v1");
    rig.assert_not_stored("item:1");
    rig.direct.ok("SELECT 3");
    assert_eq!(rig.stored("item:1"), "v1");
}

#[test]
fn large_cells_live_an_hour_and_small_ones_ten_minutes() {
    let mut rig = Rig::start("keys = 'geo:{geohash}:{id}'");
    for (key, seconds) in [("geo:dr5re:1", 3600), ("geo:dr5reg:2", 600)] {
        assert_eq!(rig.app.call(["GET", key]), "v1");
        rig.stored(key);
        let ttl = rig.direct.call(["TTL", key]).int();
        assert!((seconds * 8 / 10..=seconds).contains(&ttl), "{key}: {ttl}");
    }
}

#[test]
fn a_value_is_loaded_again_after_its_ttl_or_a_delete() {
    let mut rig = Rig::start("origin.ttl = '2s'; origin.refresh_top = 0; early_refresh = false");
    assert_eq!(warm(&mut rig.app, "GET item:1"), "v1");
    eventually("it expires", || rig.direct.call("EXISTS item:1") == 0);
    assert_eq!(rig.app.call("GET item:1"), "v2");
    rig.app.call("DEL item:1");
    assert_eq!(rig.app.call("GET item:1"), "v3");
}

/// Sends `write` to where `writer` says, while the call that answers `v1` is under way.
fn overtaken(writer: fn(&Rig, &Sidecar) -> Client, write: &str, expected: &str) {
    let mut rig = Rig::start("");
    let other = rig.another_sidecar();
    rig.origin.hold();
    rig.app.send("GET item:1");
    rig.origin.await_calls(1);
    let mut writer = writer(&rig, &other);
    assert!(!writer.call(write).is_error());
    writer.send("GET item:1");
    thread::sleep(A_MOMENT);
    rig.origin.release();
    assert!(!rig.app.reply().is_nil());
    assert_eq!(writer.reply(), expected, "a read that followed the write");
    assert_eq!(rig.app.call("GET item:1"), expected);
    assert_eq!(rig.stored("item:1"), expected);
}

#[test]
fn a_delete_during_the_call_is_not_undone() {
    overtaken(|rig, _| rig.sidecar.client(), "DEL item:1", "v2");
}

#[test]
fn nor_is_a_delete_through_another_sidecar() {
    overtaken(|_, other| other.client(), "DEL item:1", "v2");
}

#[test]
fn nor_is_a_flush() {
    overtaken(|rig, _| rig.sidecar.client(), "FLUSHALL", "v2");
}

#[test]
fn a_write_during_the_call_is_not_overwritten() {
    overtaken(|rig, _| rig.sidecar.client(), "SET item:1 own", "own");
    overtaken(|rig, _| rig.redis.client(), "SET item:1 own", "own");
}

#[test]
fn a_pipelined_read_behind_a_delete_gets_a_newer_value() {
    let mut rig = Rig::start("");
    rig.origin.hold();
    rig.app.send("GET item:1");
    rig.origin.await_calls(1);
    rig.app.send_all(["DEL item:1", "GET item:1"]);
    thread::sleep(A_MOMENT);
    rig.origin.release();
    let [_, _, after] = [(); 3].map(|()| rig.app.reply());
    assert_eq!(after, "v2");
}

#[test]
fn a_full_redis_does_not_keep_the_value_from_its_readers() {
    let mut rig = Rig::start("");
    rig.direct.ok("CONFIG SET maxmemory 1");
    rig.origin.hold();
    let mut crowd = readers(&rig.sidecar, 5, "GET item:1");
    assert_waiting(&mut crowd);
    rig.origin.release();
    assert_two_calls_at_most_serve(&rig, &mut crowd);
    rig.assert_not_stored("item:1");
}

/// With no marker to show a delete, readers who came during a call share the next one.
fn assert_two_calls_at_most_serve(rig: &Rig, crowd: &mut [harness::Client]) {
    for reader in crowd {
        let value = reader.reply();
        assert!(value == "v1" || value == "v2", "{value:?}");
    }
    assert!(rig.origin.count() <= 2);
}

fn shedding() -> Rig {
    let mut rig = Rig::start("");
    rig.direct.call("SETRANGE ballast 40000000 x");
    let used = rig.direct.info("memory").number("used_memory");
    let limit = used / 95 * 100;
    rig.direct.ok(format!("CONFIG SET maxmemory {limit}"));
    eventually("every fill is shed", || rig.count("memory_pressure") == 100);
    rig
}

#[test]
fn a_shed_value_does_not_reach_a_read_that_follows_a_delete() {
    let mut rig = shedding();
    let other = rig.another_sidecar();
    rig.origin.hold();
    rig.app.send("GET item:1");
    rig.origin.await_calls(1);
    other.client().call("DEL item:1");
    let mut later = readers(&rig.sidecar, 1, "GET item:1");
    assert_waiting(&mut later);
    rig.origin.release();
    assert_all_get(&mut later, "v2");
}

#[test]
fn a_value_that_admission_sheds_still_reaches_its_readers() {
    let mut rig = shedding();
    rig.origin.hold();
    let mut crowd = readers(&rig.sidecar, 5, "GET item:1");
    assert_waiting(&mut crowd);
    rig.origin.release();
    assert_two_calls_at_most_serve(&rig, &mut crowd);
    thread::sleep(A_MOMENT);
    rig.assert_not_stored("item:1");
}

#[test]
fn standalone_mode_reads_through_too() {
    let origin = Server::start();
    let sidecar = with_origin(&origin, "").args(["--standalone"]).start();
    origin.hold();
    let mut crowd = readers(&sidecar, 10, "GET item:1");
    assert_waiting(&mut crowd);
    origin.release();
    assert_all_get(&mut crowd, "v1");
    let client = &mut crowd[0];
    assert_eq!(warm(client, "GET item:1"), "v1");
    assert!((480..=600).contains(&client.call("TTL item:1").int()));
    assert_eq!(client.call("DEL item:1"), 1);
    assert_eq!(client.call("GET item:1"), "v2");
}

#[test]
fn a_delete_just_after_the_value_is_stored_is_not_undone() {
    let mut rig = Rig::start("");
    assert_eq!(rig.app.call("GET item:before"), "v1");
    rig.origin.hold();
    rig.app.send("GET item:1");
    rig.origin.await_calls(2);
    // Only the sidecar's own connections hear late from Redis.
    for link in rig.relay.links() {
        if link.has_seen(ToRedis, "EVALSHA") {
            link.hold(FromRedis);
        }
    }
    rig.origin.release();
    assert_eq!(rig.stored("item:1"), "v1");
    let mut writer = rig.sidecar.client();
    assert_eq!(writer.call("DEL item:1"), 1);
    writer.send("GET item:1");
    thread::sleep(A_MOMENT);
    rig.relay.heal();
    assert_eq!(writer.reply(), "v2");
}
