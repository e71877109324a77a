//! An origin that is slow, wrong or down.

use std::thread;
use std::time::{Duration, Instant};

use harness::eventually;

use super::{Rig, assert_all_get, assert_miss, assert_waiting, readers};

const BRIEF: &str = "origin.ttl = '500ms'; origin.refresh_top = 0; early_refresh = false";

#[test]
fn a_failure_is_a_miss_and_is_never_stored() {
    let mut rig = Rig::start("");
    let cut_short = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf";
    let statuses = [500, 503, 403, 206].map(|status| format!("HTTP/1.1 {status} X\r\n\r\nbody"));
    let answers = statuses.iter().map(String::as_str);
    for (n, answer) in answers.chain([cut_short, "", "junk"]).enumerate() {
        let key = format!("item:{n}");
        rig.origin.answer_bytes(answer);
        assert_miss(&mut rig.app, &key);
        rig.assert_not_stored(&key);
        rig.origin.answer_as_usual();
        assert_eq!(rig.app.call(["GET", &key]), "v2", "after {answer:?}");
    }
    assert_eq!(rig.count("origin_failures"), 7);
}

#[test]
fn a_failure_answers_the_whole_fleets_readers_without_a_call_for_each() {
    let rig = Rig::start("");
    let other = rig.another_sidecar();
    rig.origin.answer(500, "");
    rig.origin.hold();
    let mut crowd = readers(&rig.sidecar, 10, "GET item:1");
    crowd.extend(readers(&other, 10, "GET item:1"));
    assert_waiting(&mut crowd);
    rig.origin.release();
    assert!(crowd.iter_mut().all(|reader| reader.reply().is_nil()));
    assert!(rig.origin.count() <= 2, "{} calls", rig.origin.count());
}

#[test]
fn a_slow_call_is_a_miss_and_its_late_answer_is_not_stored() {
    let mut rig = Rig::start("origin.timeout = '500ms'");
    rig.origin.hold();
    assert_miss(&mut rig.app, "item:1");
    eventually("the call fails", || rig.count("origin_failures") == 1);
    rig.origin.release();
    assert_eq!(rig.app.call("GET item:1"), "v2");
    assert_eq!(rig.stored("item:1"), "v2");
}

#[test]
fn a_reply_over_the_size_cap_is_a_miss_with_or_without_a_length() {
    let mut rig = Rig::start("origin.max_size = '64KiB'");
    let most = "x".repeat(65_536);
    rig.origin.answer(200, &format!("{most}x"));
    assert_miss(&mut rig.app, "item:1");
    let without_length = format!("HTTP/1.1 200 OK\r\n\r\n{most}x");
    rig.origin.answer_bytes(&without_length);
    assert_miss(&mut rig.app, "item:1");
    rig.origin.answer(200, &most);
    assert_eq!(rig.app.call("GET item:1"), most);
}

#[test]
fn calls_beyond_the_concurrency_cap_wait_their_turn() {
    let rig = Rig::start("origin.concurrency = 2");
    rig.origin.hold();
    let reader = |n| readers(&rig.sidecar, 1, &format!("GET item:{n}"));
    let mut crowd: Vec<_> = (0..6).flat_map(reader).collect();
    rig.origin.await_calls(2);
    assert_waiting(&mut crowd);
    assert_eq!(rig.origin.count(), 2);
    rig.origin.release();
    assert_all_get(&mut crowd, "v1");
}

#[test]
fn a_redirect_is_not_followed() {
    let mut rig = Rig::start("");
    let moved = "HTTP/1.1 302 Found\r\nLocation: /moved\r\nContent-Length: 0\r\n\r\n";
    rig.origin.answer_bytes(moved);
    assert_miss(&mut rig.app, "item:1");
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn a_404_is_a_remembered_nil_until_a_delete() {
    let mut rig = Rig::start("origin.not_found_ttl = '10m'");
    rig.origin.answer(404, "no such item");
    for key in ["item:1", "item:2"].repeat(5) {
        assert_miss(&mut rig.app, key);
        rig.assert_not_stored(key);
    }
    assert_eq!((rig.origin.count(), rig.count("origin_failures")), (2, 0));
    rig.origin.answer_as_usual();
    rig.app.call("DEL item:1");
    assert_eq!(rig.app.call("GET item:1"), "v2");
}

#[test]
fn a_write_after_a_404_is_kept() {
    let mut rig = Rig::start("origin.not_found_ttl = '10m'");
    rig.origin.answer(404, "");
    assert_miss(&mut rig.app, "item:1");
    rig.app.ok("SET item:1 own");
    assert_eq!(rig.app.call("GET item:1"), "own");
}

#[test]
fn calls_that_never_get_a_turn_do_not_keep_the_breaker_closed() {
    let mut rig = Rig::start("origin.timeout = '200ms'; origin.concurrency = 1");
    rig.origin.hold();
    for round in 0..6 {
        rig.app
            .pipeline((0..30).map(|n| format!("GET item:{round}-{n}")));
    }
    assert_eq!(rig.count("origin_breaker_opens"), 1);
}

#[test]
fn a_delete_through_another_sidecar_ends_a_remembered_404() {
    let mut rig = Rig::start("origin.not_found_ttl = '10m'");
    rig.origin.answer(404, "");
    (0..4).for_each(|_| assert_miss(&mut rig.app, "item:1"));
    rig.origin.answer_as_usual();
    rig.another_sidecar().client().call("DEL item:1");
    eventually("it is loaded", || rig.app.call("GET item:1") == "v2");
}

#[test]
fn a_404_is_soon_forgotten() {
    let mut rig = Rig::start("origin.not_found_ttl = '300ms'");
    rig.origin.answer(404, "");
    (0..4).for_each(|_| assert_miss(&mut rig.app, "item:1"));
    rig.origin.answer(200, "found");
    eventually("it is loaded", || rig.app.call("GET item:1") == "found");
}

#[test]
fn a_failure_gives_the_stale_value_only_where_the_rule_allows() {
    for (stale, expected) in [("stale = '10m'", r#""v1""#), ("", "$-1")] {
        let mut rig = Rig::start(&format!("{BRIEF}; {stale}"));
        assert_eq!(rig.app.call("GET item:1"), "v1");
        rig.origin.answer(500, "");
        thread::sleep(Duration::from_millis(700));
        assert_eq!(format!("{:?}", rig.app.call("GET item:1")), expected);
        rig.origin.await_calls(2);
        rig.assert_not_stored("item:1");
    }
}

#[test]
fn a_value_that_was_deleted_or_is_not_found_is_not_served_stale() {
    let mut rig = Rig::start(&format!("{BRIEF}; stale = '10m'"));
    assert_eq!(rig.app.pipeline(["GET item:1", "GET item:2"]), ["v1"; 2]);
    rig.app.call("DEL item:1");
    rig.origin.answer(500, "");
    assert_miss(&mut rig.app, "item:1");
    rig.origin.answer(404, "");
    eventually("it is gone", || rig.app.call("GET item:2").is_nil());
    assert_miss(&mut rig.app, "item:2");
}

#[test]
fn five_failures_open_the_breaker_and_a_probe_closes_it() {
    let mut rig = Rig::start("");
    rig.direct.ok("SET item:own own");
    rig.origin.answer(503, "");
    let start = Instant::now();
    for n in 0..5 {
        assert_eq!(rig.count("origin_breaker_opens"), 0);
        assert_miss(&mut rig.app, &format!("item:{n}"));
    }
    assert_eq!(rig.count("origin_breaker_opens"), 1);
    (5..100).for_each(|n| assert_miss(&mut rig.app, &format!("item:{n}")));
    let probes = rig.origin.count() as u64 - 5;
    assert!(probes <= start.elapsed().as_secs() + 1, "{probes} probes");
    assert_eq!(rig.app.call("GET item:own"), "own");

    rig.origin.answer(200, "back");
    eventually("a probe succeeds", || rig.app.call("GET item:1") == "back");
    assert_eq!(rig.app.pipeline(["GET item:2", "GET item:3"]), ["back"; 2]);
}

#[test]
fn answers_that_a_key_can_cause_do_not_open_the_breaker() {
    let mut rig = Rig::start("");
    for status in [400, 404] {
        rig.origin.answer(status, "");
        (0..10).for_each(|n| assert_miss(&mut rig.app, &format!("item:{status}-{n}")));
    }
    assert_eq!(rig.origin.count(), 20);
}

#[test]
fn a_failure_is_logged_without_its_key_or_secrets() {
    let mut rig = Rig::start(
        "origin.url = 'ORIGIN/{id}?token=hunter2'; origin.headers = ['Authorization: hunter2']",
    );
    rig.origin.answer_bytes("");
    assert_miss(&mut rig.app, "item:private");
    assert_miss(&mut rig.app, "item:private/path");
    rig.origin.answer(500, "private");
    (0..6).for_each(|n| assert_miss(&mut rig.app, &format!("item:private{n}")));
    eventually("it is logged", || rig.sidecar.log().contains("origin"));
    let status = rig.sidecar.http_get("/").1;
    for text in [rig.sidecar.log(), rig.sidecar.metrics(), status] {
        assert!(
            !text.contains("hunter2") && !text.contains("private"),
            "{text}"
        );
    }
}
